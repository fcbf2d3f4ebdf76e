"""The wrappers between the harness and any model: its template, answer validation, and out-of-memory recovery."""

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from wmir.answers import Answer
from wmir.errors import WmirError
from wmir.hardware import is_out_of_memory, release_memory
from wmir.models.model import Model

_MAX_REPR_LENGTH = 160


class ModelWrapper(Model[Any]):
    """Delegates to `inner`. A subclass overrides what it changes."""

    def __init__(self, inner: Model[Any]) -> None:
        super().__init__(inner.settings, [inner.device], inner.protocol)
        self.inner = inner
        self.preprocess = inner.preprocess
        self.batch_budget = inner.batch_budget

    def loss(self, pixels: Sequence[Any], targets: Sequence[Mapping[str, Any]]) -> torch.Tensor:
        return self.inner.loss(pixels, targets)

    def estimate_cost(self, prompts: Sequence[str]) -> int:
        return self.inner.estimate_cost(prompts)


class TemplateWrapper(ModelWrapper):
    """Applies `model.template` for a model that does not apply it itself."""

    def answer(self, pixels: Sequence[Any], prompts: Sequence[Sequence[str]]) -> list[list[Answer]]:
        return self.inner.answer(pixels, [list(map(self.apply_template, image_prompts)) for image_prompts in prompts])

    def loss(self, pixels: Sequence[Any], targets: Sequence[Mapping[str, Any]]) -> torch.Tensor:
        templated_targets = [
            {self.apply_template(prompt): target for prompt, target in image_targets.items()}
            for image_targets in targets
        ]
        return self.inner.loss(pixels, templated_targets)

    def estimate_cost(self, prompts: Sequence[str]) -> int:
        return self.inner.estimate_cost(list(map(self.apply_template, prompts)))


class GuardWrapper(ModelWrapper):
    """Validates every answer, and recovers from out-of-memory errors.

    After such an error it halves the images per call, and at one image the prompts. The smaller size is permanent.

    Args:
        inner: The model.
        validate_answer: Returns an answer in canonical form, or raises `ValueError` with the expected form.
    """

    def __init__(self, inner: Model[Any], validate_answer: Callable[[Answer], Answer]) -> None:
        super().__init__(inner)
        self._validate_answer = validate_answer
        self._max_image_count = sys.maxsize
        self._max_prompt_count = sys.maxsize

    def answer(self, pixels: Sequence[Any], prompts: Sequence[Sequence[str]]) -> list[list[Answer]]:
        answers: list[list[Answer]] = [[] for _ in pixels]
        while batch := self._select_pending_prompts(prompts, answers):
            batch_prompts = list(batch.values())
            batch_answers = self._try_answer([pixels[index] for index in batch], batch_prompts)
            if batch_answers is None:  # only outside the `except` block has the error released its tensors
                self._shrink_batches(batch_prompts)
                continue
            for index, image_answers in zip(batch, batch_answers, strict=True):
                answers[index] += map(self._require_valid_answer, image_answers)
        return answers

    def _select_pending_prompts(
        self, prompts: Sequence[Sequence[str]], answers: Sequence[Sequence[Answer]]
    ) -> dict[int, Sequence[str]]:
        """Return the prompts of the next call, by image index."""
        batch: dict[int, Sequence[str]] = {}
        for index, image_prompts in enumerate(prompts):
            pending_prompts = image_prompts[len(answers[index]) :]
            if pending_prompts and len(batch) < self._max_image_count:
                batch[index] = pending_prompts[: self._max_prompt_count]
        return batch

    def _try_answer(self, pixels: Sequence[Any], prompts: Sequence[Sequence[str]]) -> list[list[Answer]] | None:
        """Return None after an out-of-memory error that a smaller batch could avoid."""
        prompt_counts = list(map(len, prompts))
        try:
            answers = self.inner.answer(pixels, prompts)
        except (RuntimeError, MemoryError) as error:
            if is_out_of_memory(error) and sum(prompt_counts) > 1:
                return None
            raise
        if list(map(len, answers)) != prompt_counts:
            raise WmirError(f"the {self.settings.family} model must return one answer per prompt of each image")
        return answers

    def _require_valid_answer(self, answer: Answer) -> Answer:
        try:
            return self._validate_answer(answer)
        except ValueError as error:
            actual = " ".join(repr(answer).split())[:_MAX_REPR_LENGTH]
            raise WmirError(f"the {self.settings.family} model must return {error}, not {actual}") from None

    def _shrink_batches(self, failed_prompts: Sequence[Sequence[str]]) -> None:
        if len(failed_prompts) > 1:
            self._max_image_count = len(failed_prompts) // 2
            size = f"{self._max_image_count} image(s)"
        else:
            self._max_image_count = 1
            self._max_prompt_count = len(failed_prompts[0]) // 2
            size = f"{self._max_prompt_count} prompt(s)"
        release_memory()
        print(f"\n{self.device} ran out of memory; continuing with {size} per batch", file=sys.stderr)


def guard_model(model: Model[Any], validate_answer: Callable[[Answer], Answer]) -> Model[Any]:
    """Return `model` in the wrappers that every task needs."""
    applies_template = model.generates_text or "template" in model.defaults
    if model.settings.template and not applies_template:
        model = TemplateWrapper(model)
    return GuardWrapper(model, validate_answer)
