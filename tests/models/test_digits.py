import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import stock
from wmir.boxes import compute_area
from wmir.models.stock.digits import DigitCodec

TOKENIZER = stock.create_tokenizer()
CODEC = DigitCodec(TOKENIZER)

INTERVALS = st.lists(st.sampled_from([0, 1, 599, 600]) | st.integers(0, 600), min_size=2, max_size=2, unique=True)
BOXES = st.builds(lambda x, y: (min(x) / 600, min(y) / 600, max(x) / 600, max(y) / 600), INTERVALS, INTERVALS)


@given(st.lists(BOXES, max_size=3))
def test_encoded_boxes_follow_the_grammar_and_decode_to_nearby_boxes(boxes):
    tokens = [*CODEC.encode_boxes(boxes), stock.END]
    grammar = CODEC.create_grammar([stock.END], max_boxes=3, min_boxes=0)
    assert all(token in grammar.get_allowed_tokens(tokens[:index]) for index, token in enumerate(tokens))
    assert grammar.get_allowed_tokens(tokens) == ()
    text = TOKENIZER.decode(tokens)
    assert TOKENIZER.encode(text, add_special_tokens=False) == tokens
    for box, (decoded_box, _) in zip(boxes, CODEC.read_boxes(text), strict=True):
        assert decoded_box == pytest.approx(box, abs=1 / 99)
        assert compute_area(decoded_box) > 0


@given(st.data(), st.booleans())
def test_grammar_allows_exactly_the_valid_continuations(data, prefers_high_digits):
    grammar = CODEC.create_grammar([stock.END, stock.STOP], max_boxes=2, min_boxes=1)
    tokens = []
    while allowed_tokens := grammar.get_allowed_tokens(tokens):
        pieces = [TOKENIZER.decode(token) for token in allowed_tokens if token not in (stock.END, stock.STOP)]
        assert pieces == stock.list_continuations(TOKENIZER.decode(tokens), max_boxes=2)
        tokens.append(data.draw(st.sampled_from(allowed_tokens[-2:] if prefers_high_digits else allowed_tokens)))
    assert len(CODEC.read_boxes(TOKENIZER.decode(tokens))) == len(tokens) // 13 >= 1
    assert len(tokens) <= grammar.max_tokens


@pytest.mark.parametrize(
    ("text", "expected_boxes"),
    [
        ("It is at [0, 33, 66, 99].", [(0, 1 / 3, 2 / 3, 1)]),
        ("[00,00,33,33] [33,33,99,9", [(0, 0, 1 / 3, 1 / 3)]),
        ("[0.03, 0.03, 0.5, 0.5]", []),
        ("[100,100,400,400]", []),
        ("[10,20,30]", []),
    ],
)
def test_read_boxes_requires_four_bracketed_coordinates(text, expected_boxes):
    assert [box for box, _ in CODEC.read_boxes(text)] == [pytest.approx(box) for box in expected_boxes]
