"""The `digits` dialect: ` [12,40,35,99] [50,41,72,98]`, where 00 and 99 are the image's edges.

It adds no token to the vocabulary, so an adapter for it loads onto the unchanged base model.
"""

import re
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from wmir.boxes import Box, BoxSpan
from wmir.errors import WmirError
from wmir.models.stock.codec import BoxCodec, Grammar

MAX_COORDINATE = 99

_BOX_LAYOUT = "[dd,dd,dd,dd]"  # one token per character
_COORDINATE_STRIDE = len("dd,")
_BOX_PATTERN = re.compile(r"\[" + ",".join([r"\s*([0-9]{1,2})\s*"] * 4) + r"\]")


def quantize_box(box: Box) -> tuple[int, int, int, int]:
    """Return the nearest coordinates that leave the box a width and a height.

    >>> quantize_box((0.0, 0.25, 1.0, 0.251))
    (0, 24, 99, 25)
    """
    x1, x2 = _quantize_interval(box[0], box[2])
    y1, y2 = _quantize_interval(box[1], box[3])
    return x1, y1, x2, y2


def _quantize_interval(start: float, end: float) -> tuple[int, int]:
    low, high = (min(max(round(edge * MAX_COORDINATE), 0), MAX_COORDINATE) for edge in (start, end))
    if low < high:
        return low, high
    center_cell = int((start + end) / 2 * MAX_COORDINATE)
    low = min(max(center_cell, 0), MAX_COORDINATE - 1)
    return low, low + 1


class DigitCodec(BoxCodec):
    """Two digits per coordinate, and one token per character.

    Attributes:
        token_ids: The token of each character. That of "[" includes the space before it, if the vocabulary has one.
    """

    template = "Give the boxes [x1,y1,x2,y2], from 00 to 99, of: {phrase}"
    tokens_per_box = len(_BOX_LAYOUT)

    def __init__(self, tokenizer: Any) -> None:
        super().__init__(tokenizer)
        texts = {character: character for character in "0123456789,]"} | {"[": " ["}
        self.token_ids = {character: self._find_token(text) for character, text in texts.items()}

    def _find_token(self, text: str) -> int:
        # After a letter, so that a SentencePiece tokenizer adds no leading space.
        token = self.tokenizer.encode(f"a{text}", add_special_tokens=False)[-1]
        if self.tokenizer.decode([token]).strip() != text.strip():
            raise WmirError(f"model.dialect digits needs a token for {text!r}, which the model's tokenizer lacks")
        return token

    def encode_boxes(self, boxes: Sequence[Box]) -> list[int]:
        text = "".join("[{:02},{:02},{:02},{:02}]".format(*quantize_box(box)) for box in boxes)
        return [self.token_ids[character] for character in text]

    @classmethod
    def read_boxes(cls, text: str) -> list[BoxSpan]:
        boxes = []
        for match in _BOX_PATTERN.finditer(text):
            x1, y1, x2, y2 = (int(coordinate) / MAX_COORDINATE for coordinate in match.groups())
            boxes.append(((x1, y1, x2, y2), match.span()))
        return boxes

    def create_grammar(self, end_tokens: Sequence[int], max_boxes: int, min_boxes: int) -> Grammar:
        return DigitGrammar(self.token_ids, end_tokens, max_boxes, min_boxes)


class DigitGrammar(Grammar):
    """From `min_boxes` to `max_boxes` boxes with x1 < x2 and y1 < y2, then one of `end_tokens`."""

    def __init__(self, token_ids: dict[str, int], end_tokens: Sequence[int], max_boxes: int, min_boxes: int) -> None:
        self.vocabulary = [*token_ids.values(), *end_tokens]
        self.max_tokens = max_boxes * len(_BOX_LAYOUT) + 1
        self._token_ids = token_ids
        self._digit_tokens = tuple(token_ids[str(digit)] for digit in range(10))
        self._end_tokens = tuple(end_tokens)
        self._max_boxes, self._min_boxes = max_boxes, min_boxes

    def get_allowed_tokens(self, tokens: Sequence[int]) -> tuple[int, ...]:
        if tokens and tokens[-1] in self._end_tokens:
            return ()
        box_count, offset = divmod(len(tokens), len(_BOX_LAYOUT))
        symbol = _BOX_LAYOUT[offset]
        if symbol == "d":
            return self._get_allowed_digits(tokens[-offset:])
        if symbol != "[" or box_count < self._min_boxes:
            return (self._token_ids[symbol],)
        if box_count == self._max_boxes:
            return self._end_tokens[:1]
        return (self._token_ids[symbol], *self._end_tokens)

    def _get_allowed_digits(self, box_tokens: Sequence[int]) -> tuple[int, ...]:
        coordinate_index, digit_index = divmod(len(box_tokens) - 1, _COORDINATE_STRIDE)
        minimum, maximum = 0, MAX_COORDINATE - 1
        if coordinate_index >= 2:
            start = 1 + (coordinate_index - 2) * _COORDINATE_STRIDE
            tens, units = map(self._digit_tokens.index, box_tokens[start : start + 2])
            minimum, maximum = 10 * tens + units + 1, MAX_COORDINATE
        if digit_index == 0:
            return self._digit_tokens[minimum // 10 :]
        tens_value = 10 * self._digit_tokens.index(box_tokens[-1])
        return self._digit_tokens[max(minimum - tens_value, 0) : maximum - tens_value + 1]

    def compute_box_scores(self, log_probs: Sequence[float]) -> list[float]:
        """The probability of starting this box and each earlier one, instead of ending the answer.

        The digits are left out. Their entropy rises with a crop's resolution, so zoom would prefer its coarsest box.
        """
        return list(accumulate(log_probs[: -1 : len(_BOX_LAYOUT)]))
