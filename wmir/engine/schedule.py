"""The steps of a training run: their batches, learning rates and validations. A step is one update of the weights."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from wmir.data.training_set import Stage
from wmir.settings import FitSettings


class BatchLocation(NamedTuple):
    """A batch's stage, its index within that, and the fraction of the stage that precedes it."""

    stage_index: int
    batch_index: int
    progress: float


class _StageSteps(NamedTuple):
    start: int  # the number of steps in earlier stages
    length: int
    per_epoch: float
    rate_factor: float


class Schedule:
    """The schedule of `settings`, for `stages` in turn on `process_count` devices."""

    def __init__(self, settings: FitSettings, stages: Sequence[Stage[Any]], process_count: int) -> None:
        self.settings = settings
        self.step_count = 0
        self._process_count = process_count
        self._batches_per_step = settings.accumulate * process_count
        self._stages: list[_StageSteps] = []
        for stage in stages:
            steps_per_epoch = len(stage.training_set) / (settings.batch_size * self._batches_per_step)
            length = stage.steps or math.ceil(stage.epochs * steps_per_epoch)
            self._stages.append(_StageSteps(self.step_count, length, steps_per_epoch, stage.rate_factor))
            self.step_count += length

    @property
    def last_stage_start(self) -> int:
        """The number of steps before the last stage."""
        return self._stages[-1].start

    def count_epochs(self, completed_steps: int) -> float:
        """Return the number of epochs in `completed_steps`, summed over the stages."""
        started_stages = (stage for stage in self._stages if stage.start < completed_steps)
        return sum(min(completed_steps - stage.start, stage.length) / stage.per_epoch for stage in started_stages)

    def compute_rate_factor(self, completed_steps: int) -> float:
        """Return the factor of the peak learning rates: in each stage a linear warm-up, then half a cosine.

        Unlike transformers' schedule, the warm-up starts above 0, so that the first step is not wasted.
        """
        stage = self._stages[self._find_stage_index(completed_steps)]
        offset = completed_steps - stage.start
        warmup_steps = round(self.settings.warmup * stage.length)
        if offset < warmup_steps:
            return stage.rate_factor * (offset + 1) / warmup_steps
        decay_steps = max(stage.length - warmup_steps, 1)
        return stage.rate_factor * (1 + math.cos(math.pi * (offset - warmup_steps) / decay_steps)) / 2

    def is_validation_step(self, step: int) -> bool:
        stage = self._stages[self._find_stage_index(max(step - 1, 0))]
        offset = step - stage.start
        if offset == stage.length:
            return True
        if self.settings.validate_every:
            return offset % self.settings.validate_every == 0
        return offset // stage.per_epoch > (offset - 1) // stage.per_epoch

    def locate_batch(self, batch_index: int) -> BatchLocation:
        """Return the location of one of the indices from `list_segments`."""
        completed_steps = batch_index // self._batches_per_step
        stage_index = self._find_stage_index(completed_steps)
        stage = self._stages[stage_index]
        progress = (completed_steps - stage.start) / stage.length
        return BatchLocation(stage_index, batch_index - stage.start * self._batches_per_step, progress)

    def list_segments(self, completed_steps: int, rank: int) -> list[range]:
        """Return the remaining batch indices of the process `rank`, split at each validation."""
        validation_steps = filter(self.is_validation_step, range(completed_steps + 1, self.step_count + 1))
        return [
            range(start * self._batches_per_step + rank, end * self._batches_per_step, self._process_count)
            for start, end in pairwise([completed_steps, *validation_steps])
        ]

    def _find_stage_index(self, completed_steps: int) -> int:
        """Return the index of the stage of the next step."""
        return sum(stage.start <= completed_steps for stage in self._stages) - 1
