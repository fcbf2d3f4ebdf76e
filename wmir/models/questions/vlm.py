"""The `question_vlm` family: a stock vision-language model that writes a short answer."""

from collections.abc import Sequence
from typing import Any, ClassVar

import torch

from wmir.answers import Answer
from wmir.data.questions.words import Label
from wmir.models.decoding import Continuation, FreeDecoder
from wmir.models.stock.model import StockModel
from wmir.settings import ModelSettings, ScoringProtocol


class QuestionVlm(StockModel[Label]):
    """It decodes freely, and trains with cross-entropy alone."""

    tasks = ("questions",)
    defaults: ClassVar[dict[str, Any]] = StockModel.defaults | {
        "template": "{phrase}\nGive a very brief answer.",
        "max_tokens": 12,
    }

    def __init__(self, settings: ModelSettings, devices: Sequence[torch.device], protocol: ScoringProtocol) -> None:
        super().__init__(settings, devices, protocol)
        assert settings.max_tokens
        compute_logits = self.create_logit_function()
        self.decoder = FreeDecoder(compute_logits, settings.max_tokens, lambda tokens: tokens[-1] in self.end_tokens)
        # Some templates end their prompt with a colon, after which an answer starts with a space.
        self._answer_prefix = " " if self.tokenizer.decode(self.encode_suffix("a")).endswith(":") else ""

    def encode_target(self, target: Label) -> list[int]:
        """A sentence's form, such as "Yes.", is what a chat model writes before it is trained."""
        text = f"{self._answer_prefix}{target.answer[:1].upper()}{target.answer[1:]}."
        return [*self.tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True), self.end_tokens[0]]

    def build_answer(self, query: Continuation) -> Answer:
        text = self.tokenizer.decode(query.tokens, skip_special_tokens=True)
        return Answer(text.strip(), scores=(sum(query.log_probs),))
