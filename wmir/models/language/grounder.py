"""The conversion between boxes and a language model's tokens."""

import math
from abc import abstractmethod
from collections.abc import Sequence

from wmir.answers import Answer, Target
from wmir.boxes import Box, BoxSpan
from wmir.models.decoding import Continuation
from wmir.models.grounder import Grounder
from wmir.models.language.model import LanguageModel
from wmir.settings import ModelSettings, ScoringProtocol

STUDY_MAX_TOKENS = 64
_MAX_PROSE_TOKENS = 64  # in a freely decoded answer, in addition to its boxes


class GenerativeGrounder(LanguageModel[list[Target]], Grounder):
    """A language model that writes boxes. Every box that it writes means that the object is present."""

    presence_threshold = -math.inf

    @abstractmethod
    def read_boxes(self, text: str) -> list[BoxSpan]:
        """Return every box in the answer `text`."""

    @abstractmethod
    def answer_ids(self, boxes: Sequence[Box]) -> list[int]:
        """Return the tokens of the answer that has one or more `boxes`."""

    def encode_empty_answer(self) -> list[int]:
        """Return the tokens of the answer for an absent object."""
        return [self.tokenizer.eos_token_id]

    def encode_target(self, target: list[Target]) -> list[int]:
        boxes = [box for box, _ in target[: self.max_boxes]]
        return self.answer_ids(boxes) if boxes else self.encode_empty_answer()

    def build_answer(self, query: Continuation) -> Answer:
        """A box's score sums the log-probabilities of its tokens, and that of a non-empty answer."""
        token_prefixes = [query.tokens[: count + 1] for count in range(len(query.tokens))]
        texts = self.tokenizer.batch_decode(token_prefixes, clean_up_tokenization_spaces=False)
        token_ends = [len(text) for text in texts]
        token_spans = list(zip([0, *token_ends], token_ends, query.log_probs, strict=False))
        presence_log_prob = query.log_probs[0] if self._allows_empty_answers else 0.0
        boxes, scores = [], []
        for box, (box_start, box_end) in self.read_boxes(texts[-1]):
            log_probs = (log_prob for start, end, log_prob in token_spans if start < box_end and end > box_start)
            boxes.append(box)
            scores.append(presence_log_prob + sum(log_probs))
        return Answer(texts[-1], tuple(boxes), tuple(scores))

    def get_max_free_tokens(self, tokens_per_box: int) -> int:
        """Return the length limit of a freely decoded answer."""
        return compute_token_limit(self.settings, self.protocol, tokens_per_box * self.max_boxes)


def compute_token_limit(settings: ModelSettings, protocol: ScoringProtocol, box_token_count: int) -> int:
    """Return the length limit of a freely decoded answer whose boxes may take `box_token_count` tokens."""
    if settings.max_tokens:
        return settings.max_tokens
    return STUDY_MAX_TOKENS if protocol == "study" else _MAX_PROSE_TOKENS + box_token_count
