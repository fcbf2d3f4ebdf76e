"""The base of the keyword models, which have a datastore and no network."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch

from wmir.answers import Answer
from wmir.data.keywords.words import CUTOFFS
from wmir.models.scratch import NetworkConfig, ScratchModel

ANSWER_SIZE = max(CUTOFFS)


class KeywordModel(ScratchModel[str]):
    """A subclass supplies `fit_datastore`, `set_datastore` and `annotate_images`."""

    tasks = ("keywords",)
    has_gradient_steps = False
    has_datastore = True
    batch_budget = 32

    def annotate_images(self, pixels: Sequence[Any], prompts: Sequence[str]) -> list[Answer]:
        """Return the answer for each preprocessed image and its one prompt."""
        raise NotImplementedError

    @torch.no_grad()
    def answer(self, pixels: Sequence[Any], prompts: Sequence[Sequence[str]]) -> list[list[Answer]]:
        repeated_pixels = [image for image, image_prompts in zip(pixels, prompts, strict=True) for _ in image_prompts]
        answers = iter(self.annotate_images(repeated_pixels, [prompt for texts in prompts for prompt in texts]))
        return [[next(answers) for _ in image_prompts] for image_prompts in prompts]

    def prepare_for_training(self) -> None:
        """It needs no loss."""

    def create_config(self, targets: Sequence[tuple[str, str]], previous: NetworkConfig | None) -> NetworkConfig:
        return {}

    def build_network(self, config: NetworkConfig) -> torch.nn.Module:
        return torch.nn.Module()


def find_best_indices(scores: np.ndarray, count: int) -> np.ndarray:
    """Return the indices of the `count` highest `scores`, best first. Of equal ones, the lowest index is first.

    >>> find_best_indices(np.array([1, 3, 2, 3, 2]), 3).tolist()
    [1, 3, 2]
    """
    indices = np.arange(len(scores))
    if len(scores) > count:
        indices = np.flatnonzero(scores >= np.partition(scores, -count)[-count])
    return indices[np.argsort(-scores[indices], kind="stable")[:count]]


def build_answer(words: Iterable[str]) -> Answer:
    return Answer(", ".join(list(words)[:ANSWER_SIZE]))


def rank_words(words: Sequence[str], scores: np.ndarray) -> Answer:
    """Return the answer with the best of `words`, which are in alphabetical order."""
    return build_answer(words[index] for index in find_best_indices(scores, ANSWER_SIZE))
