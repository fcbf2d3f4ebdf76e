"""The `wmir` command with a stub model, so that only wmir's overhead is measured."""

from collections.abc import Sequence
from itertools import cycle
from typing import Any

import numpy as np

from wmir.answers import Answer
from wmir.cli import main
from wmir.models.grounder import Grounder
from wmir.models.registry import register


class StubGrounder(Grounder):
    """Returns `model.max_boxes` random boxes for every phrase."""

    batch_budget = 64

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        box_count = self.max_boxes
        corners = np.sort(np.random.default_rng(box_count).random((101, box_count, 2, 2)), axis=2).reshape(
            -1, box_count, 4
        )
        self._answers = cycle(
            Answer("boxes", tuple((x1, y1, x2, y2) for x1, y1, x2, y2 in edges)) for edges in corners.tolist()
        )

    def answer(self, pixels: Sequence[Any], phrases: Sequence[Sequence[str]]) -> list[list[Answer]]:
        return [[next(self._answers) for _ in image_phrases] for image_phrases in phrases]


def run_evaluation(*arguments: str) -> None:
    register("stub", StubGrounder)
    main(["evaluate", "--model.family=stub", *arguments])
