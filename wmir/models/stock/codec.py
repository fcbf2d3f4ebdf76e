"""The interface between boxes and a stock model's text."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

from wmir.boxes import Box, BoxSpan


class Grammar(ABC):
    """The well-formed answers of a dialect, as token ids.

    Attributes:
        vocabulary: Every token that an answer can contain.
        max_tokens: The length of the longest answer.
    """

    vocabulary: list[int]
    max_tokens: int

    @abstractmethod
    def get_allowed_tokens(self, tokens: Sequence[int]) -> tuple[int, ...]:
        """Return the tokens that may follow the answer `tokens`. A complete answer allows none."""

    @abstractmethod
    def compute_box_scores(self, log_probs: Sequence[float]) -> list[float]:
        """Return each box's log-probability, from those of a complete answer's tokens."""


class BoxCodec(ABC):
    """Encodes and decodes the boxes of one dialect.

    Attributes:
        template: The default `model.template`, which asks for this dialect.
        tokens_per_box: An upper bound, from which the length limit of free decoding follows.
        pixel_multiple: For a dialect whose boxes are in pixels of the resized image, and not in fractions, the number
            that the model needs that image's sides to be multiples of.
    """

    template: ClassVar[str]
    tokens_per_box: ClassVar[int]
    pixel_multiple: ClassVar[int] = 0

    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer

    @abstractmethod
    def encode_boxes(self, boxes: Sequence[Box]) -> list[int]:
        """Return the tokens that write `boxes`, without an end token."""

    @classmethod
    @abstractmethod
    def read_boxes(cls, text: str) -> list[BoxSpan]:
        """Return every box in `text`, with its span."""

    def create_grammar(self, end_tokens: Sequence[int], max_boxes: int, min_boxes: int) -> Grammar | None:
        """Return the constraint on decoding, or None for a dialect that is decoded freely."""
        return None
