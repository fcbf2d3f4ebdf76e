"""The callbacks of a training run, which run in the order of this file. Saving is in `checkpointing`.

They count steps in `State.step`, because a resumed run's Trainer starts again at 0.
"""

import math
import sys
import time
from typing import Any

import lightning
from tqdm import tqdm

from wmir.engine.module import TaskModule
from wmir.engine.schedule import Schedule
from wmir.engine.tracking import Tracker
from wmir.metrics.scorer import MetricSpec
from wmir.runs.history import VALIDATION_PREFIX, History
from wmir.runs.state import State

_LOG_INTERVAL = 10  # steps


class HistoryRecorder(lightning.Callback):
    """Advances `state.step`, and copies the module's logged values to `history` and to `tracker`."""

    def __init__(self, state: State, history: History, schedule: Schedule, tracker: Tracker) -> None:
        self._state = state
        self._history = history
        self._schedule = schedule
        self._tracker = tracker
        self._step_batches: list[tuple[float, int, float]] = []  # of the step in progress, as in `State.unlogged`
        self._last_batch_time = 0.0

    def on_train_epoch_start(self, *_: Any) -> None:
        self._last_batch_time = time.perf_counter()

    def on_train_batch_end(self, trainer: lightning.Trainer, *_: Any) -> None:
        logged = trainer.callback_metrics
        loss = logged["train/loss"].item()  # the mean over all processes, so that they stop together
        if not math.isfinite(loss):
            raise FloatingPointError(f"the loss is {loss}")
        start_time, self._last_batch_time = self._last_batch_time, time.perf_counter()
        self._step_batches.append((loss, round(logged["train/rows"].item()), self._last_batch_time - start_time))
        if len(self._step_batches) < self._schedule.settings.accumulate:
            return

        self._state.step += 1
        self._state.unlogged += self._step_batches
        self._step_batches.clear()
        if self._state.step % _LOG_INTERVAL == 0 or self._schedule.is_validation_step(self._state.step):
            self._record_training_values(logged["train/learning_rate"].item())

    def on_validation_end(self, trainer: lightning.Trainer, module: lightning.LightningModule) -> None:
        assert isinstance(module, TaskModule)
        logged = trainer.callback_metrics
        values = {name: value.item() for name, value in logged.items() if name.startswith(VALIDATION_PREFIX)}
        self._history.add_values(self._state.step, values)
        self._tracker.log_scores(VALIDATION_PREFIX, module.validation_scores, self._state.step)

    def _record_training_values(self, learning_rate: float) -> None:
        losses, row_counts, durations = zip(*self._state.unlogged, strict=True)
        self._state.unlogged.clear()
        values = {
            "train/epoch": self._schedule.count_epochs(self._state.step),
            "train/loss": sum(losses) / len(losses),
            "train/learning_rate": learning_rate,
            "train/rows_per_second": sum(row_counts) / sum(durations),
        }
        self._history.add_values(self._state.step, values)
        self._tracker.log_values(values, self._state.step)


class StopCondition(lightning.Callback):
    """Finishes the run after its last step, or after `train.patience` validations without a better one.

    Only those of the last stage count, so that every stage starts.
    """

    def __init__(self, state: State, history: History, schedule: Schedule) -> None:
        self._state = state
        self._history = history
        self._schedule = schedule

    def on_validation_end(self, trainer: lightning.Trainer, *_: Any) -> None:
        if self._state.step:
            max_count = self._schedule.settings.patience
            start_step = max(self._history.find_best_step(), self._schedule.last_stage_start)
            has_stalled = max_count is not None and self._history.count_validations_after(start_step) >= max_count
            self._state.finished = has_stalled or self._state.step == self._schedule.step_count
            trainer.should_stop = self._state.finished


class TrainingProgress(lightning.Callback):
    """Updates `progress_bar`, and prints the metric `spec` after each validation."""

    def __init__(self, state: State, history: History, spec: MetricSpec, progress_bar: tqdm) -> None:
        self._state = state
        self._history = history
        self._spec = spec
        self._progress_bar = progress_bar
        self._displayed_step = state.step

    def on_train_batch_end(self, *_: Any) -> None:
        step = self._state.step
        if step > self._displayed_step:
            self._displayed_step = step
            if step in self._history.steps:
                self._progress_bar.set_postfix_str(f"loss {self._history.steps[step]['train/loss']:.3f}", refresh=False)
            self._progress_bar.update()

    def on_validation_start(self, *_: Any) -> None:
        self._progress_bar.set_postfix_str("validating", refresh=sys.stderr.isatty())

    def on_validation_end(self, trainer: lightning.Trainer, *_: Any) -> None:
        self._progress_bar.set_postfix_str("", refresh=False)
        if not trainer.is_global_zero:
            return
        step = self._state.step
        value = self._history.get_main_metric(step)
        note = ""
        if step == 0:
            note = " (base model)"
        elif self._history.is_validated(0) and value <= self._history.get_main_metric(0):
            note = " (no better than the base model)"
        elif step == self._history.find_best_step():
            note = " (best so far)"
        message = f"Step {step:,}: validation {self._spec.label.lower()} {self._spec.format_value(value)}{note}"
        self._progress_bar.write(message, file=self._progress_bar.fp)
