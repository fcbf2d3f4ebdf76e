import json
import pickle
from pathlib import Path

import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from transformers.models.kosmos2.processing_kosmos2 import clean_text_and_extract_entities_with_bboxes

from tests.support import tiny
from tests.support.homes import create_image
from tests.support.kosmos2 import ReferenceKosmos2, assert_packed_equals_reference
from tests.support.language import generate_tokens
from wmir.errors import WmirError
from wmir.models.kosmos2.codec import DELIMITER, convert_cells_to_box, format_cell_token, read_boxes
from wmir.models.language import Stretch, normalize_for_clip

VECTORS = json.loads((Path(__file__).parents[1] / "vectors/kosmos2.json").read_text())
IMAGES = [create_image(0), create_image(1, (131, 57)), create_image(2, (40, 300))]
PHRASES = [["Mug", "Mug on the Dining Table", "Chair", "a"], ["Television"], ["Chair", "Pen on the Desk"]]


def parse_boxes(text):
    return [list(box) for box, _ in read_boxes(text)]


def parse_reference_boxes(text):
    return [list(box) for *_, boxes in clean_text_and_extract_entities_with_bboxes(text)[1] for box in boxes]


def test_codec_matches_reference_vectors():
    assert [list(convert_cells_to_box(*case["cells"])) for case in VECTORS["cells_to_box"]] == [
        case["box"] for case in VECTORS["cells_to_box"]
    ]
    assert [parse_boxes(case["text"]) for case in VECTORS["answers"]] == [case["boxes"] for case in VECTORS["answers"]]


CELLS = st.integers(0, 1023).map(format_cell_token)
PAIRS = st.tuples(CELLS, CELLS).map("".join)
GROUPS = st.lists(PAIRS, min_size=1, max_size=3).map(lambda pairs: f"<object>{DELIMITER.join(pairs)}</object>")
TAGS = st.sampled_from(["<object>", "</object>", DELIMITER, "<phrase>a</phrase>", "word", "</s>"])


@given(st.lists(st.one_of(CELLS, PAIRS, GROUPS, TAGS), max_size=12).map("".join))
def test_read_boxes_matches_transformers_for_any_text(text):
    assert parse_boxes(text) == parse_reference_boxes(text)


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
def test_packed_decoding_matches_transformers(tiny_kosmos2, attention):
    network = tiny.create_kosmos2_network()
    network.set_attn_implementation(attention)
    grounder = tiny.load_grounder(tiny_kosmos2, max_boxes=3)
    answers = assert_packed_equals_reference(
        grounder, ReferenceKosmos2(tiny_kosmos2, network, attention), IMAGES, PHRASES, 1e-5
    )
    flat_answers = [answer for image_answers in answers for answer in image_answers]
    # The comparison is meaningful only if the answers vary in content and length.
    assert len({answer.boxes for answer in flat_answers}) >= 5
    assert len({len(answer.boxes) for answer in flat_answers}) > 1
    assert all(parse_reference_boxes(answer.text) == [list(box) for box in answer.boxes] for answer in flat_answers)


def test_free_decoding_equals_generate_and_blocks_trigrams(tiny_kosmos2):
    grounder, reference = (
        tiny.load_grounder(tiny_kosmos2, "study"),
        ReferenceKosmos2(tiny_kosmos2, tiny.create_kosmos2_network()),
    )
    packed = [query.tokens for query in generate_tokens(grounder, IMAGES, PHRASES)]
    queries = [(image, phrase) for image, phrases in zip(IMAGES, PHRASES, strict=True) for phrase in phrases]
    assert packed == [reference.generate_tokens(*query) for query in queries]
    assert packed != [reference.generate_tokens(*query, ngram=0) for query in queries]
    assert max(map(len, packed)) == 64


def test_free_decoding_stops_at_end_token_and_keeps_boxes_of_all_phrases(tiny_kosmos2):
    grounder = tiny.load_grounder(tiny_kosmos2, "study")
    text = "<object><patch_index_0000><patch_index_0033></object> on<phrase> Mug</phrase>"
    text += "<object><patch_index_0002><patch_index_0001></object></s>"
    scripted_tokens = iter(grounder.tokenizer(text + " the", add_special_tokens=False)["input_ids"])
    grounder.decoder.head = lambda _: torch.eye(len(grounder.tokenizer))[[next(scripted_tokens)]] * 8
    [[answer]] = grounder.answer([grounder.preprocess(IMAGES[0])], [["Chair"]])
    assert answer.text == text
    assert answer.boxes == (convert_cells_to_box(0, 33), convert_cells_to_box(2, 1))
    token_log_probability = (torch.eye(len(grounder.tokenizer))[0] * 8).log_softmax(0)[0].item()
    assert answer.scores == pytest.approx([2 * token_log_probability] * 2)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_half_precision_yields_valid_boxes(tiny_kosmos2, precision):
    grounder = tiny.load_grounder(tiny_kosmos2, precision=precision)
    assert grounder.network.dtype == {"bf16": torch.bfloat16, "fp16": torch.float16}[precision]
    for image_answers in grounder.answer([grounder.preprocess(image) for image in IMAGES], PHRASES):
        assert all(
            0 <= x1 < x2 <= 1 and 0 <= y1 < y2 <= 1 for answer in image_answers for x1, y1, x2, y2 in answer.boxes
        )
        assert all(1 <= len(answer.boxes) <= 20 for answer in image_answers)


def test_vision_encoder_runs_once_per_image(tiny_kosmos2):
    grounder, batch_sizes = tiny.load_grounder(tiny_kosmos2), []
    grounder.network.vision_model.register_forward_hook(lambda _, __, output: batch_sizes.append(len(output[0])))
    preprocess = pickle.loads(pickle.dumps(grounder.preprocess))
    grounder.answer([preprocess(image) for image in IMAGES], PHRASES)
    assert batch_sizes == [3]


@pytest.mark.parametrize(
    "phrase", ["a </phrase> b", "<pad>", "\uff1cpad\uff1e", "</s>", "<patch_index_0001>", "", "x" * 300]
)
def test_empty_oversized_or_control_token_phrase_is_rejected(tiny_kosmos2, phrase):
    with pytest.raises(WmirError, match="the prompt"):
        tiny.load_grounder(tiny_kosmos2).estimate_cost([phrase])


def test_custom_template_is_applied_and_validated(tiny_kosmos2):
    grounder = tiny.load_grounder(tiny_kosmos2, template="<grounding>Find {it}:<phrase>{phrase}</phrase>")
    assert grounder.tokenizer.decode(grounder.encode_prompt("{Mug}")) == "<grounding> Find {it}:<phrase> {Mug}</phrase>"
    with pytest.raises(WmirError, match="must end with </phrase>"):
        tiny.load_grounder(tiny_kosmos2, template="Where is {phrase}?")


def test_non_finite_output_raises(tiny_kosmos2):
    grounder = tiny.load_grounder(tiny_kosmos2)
    grounder.network.text_model.model.layer_norm.weight.data[0] = torch.nan
    with pytest.raises(WmirError, match="non-finite"):
        grounder.answer([grounder.preprocess(IMAGES[0])], [["Mug"]])


@pytest.fixture(scope="module")
def real_tokenizer(shared, tmp_path_factory):
    """A tiny model with the published vocabulary."""
    directory = tmp_path_factory.mktemp("real-tokenizer")
    tiny.create_kosmos2_network(65037).save_pretrained(directory)
    transformers.AutoProcessor.from_pretrained(shared / "reference/kosmos2/processor").save_pretrained(directory)
    return directory


def test_token_ids_match_published_tokenizer(shared, real_tokenizer):
    vectors = json.loads((shared / "reference/kosmos2/vectors.json").read_text())
    grounder = tiny.load_grounder(real_tokenizer)
    assert grounder.prefix_ids == vectors["image_prefix"]["input_ids"]
    assert grounder.prefix_positions[-1] + 1 == 69
    for case in vectors["prompts"]:
        before, tag, rest = (
            case["text"].partition("<phrase>") if "<phrase>" in case["text"] else case["text"].partition("<grounding>")
        )
        phrase = rest.removesuffix("</phrase>")
        grounder = tiny.load_grounder(real_tokenizer, "study", template=before + tag + "{phrase}" + rest[len(phrase) :])
        if "<" in phrase or "\uff1c" in phrase:
            with pytest.raises(WmirError, match="control token"):
                grounder.encode_prompt(phrase)
        else:
            assert grounder.encode_prompt(phrase) == case["ids_after_image_prefix"]
    for case in vectors["real_outputs"]["cases"]:
        scripted_tokens = iter(case["generated_ids"])
        grounder.decoder.max_tokens, grounder.decoder.trigram_prefix_ids = 100, None
        grounder.decoder.head = lambda _, scripted_tokens=scripted_tokens: torch.nn.functional.one_hot(
            torch.tensor([next(scripted_tokens)]), 65037
        )
        [[answer]] = grounder.answer([grounder.preprocess(IMAGES[0])], [["snowman"]])
        assert [list(box) for box in answer.boxes] == [box for entity in case["entities"] for box in entity["boxes"]]


def test_read_boxes_parses_real_answers(shared):
    cases = [json.loads(line) for line in (shared / "reference/answers.jsonl").read_text().splitlines()]
    cases = [case for case in cases if case["model"] == "kosmos-2"]
    assert len(cases) == 17
    for case in cases:
        expected = [box for _, boxes in case.get("boxes_in_source", []) for box in boxes]
        assert parse_boxes(case["raw"]) == (expected or parse_reference_boxes(case["raw"].replace("> <", "><")))


def test_resizing_matches_published_processor(shared):
    processor = transformers.AutoImageProcessor.from_pretrained(shared / "reference/kosmos2/processor", backend="pil")
    for image in IMAGES:
        expected = processor(images=image, return_tensors="pt")["pixel_values"][0]
        torch.testing.assert_close(normalize_for_clip(Stretch(224)(image)), expected)
