"""The callback that saves the best weights, the curves, and the state from which a run resumes."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import lightning
import torch
from lightning.pytorch.utilities.exceptions import SIGTERMException

from wmir.engine.curves import write_curves
from wmir.engine.interrupts import defer_keyboard_interrupt
from wmir.engine.schedule import Schedule
from wmir.metrics.scorer import MetricSpec
from wmir.models.weights import TrainedWeights
from wmir.runs.checkpoint import CURVES, HISTORY, update_checkpoint_record
from wmir.runs.files import replace_atomically
from wmir.runs.history import History
from wmir.runs.state import State
from wmir.runs.tables import write_csv


class CheckpointWriter(lightning.Callback):
    """Runs after the callbacks that update `state` and `history`. Only the first process writes files."""

    def __init__(
        self,
        weights_path: Path,
        weights: TrainedWeights,
        state: State,
        history: History,
        schedule: Schedule,
        spec: MetricSpec,
    ) -> None:
        self._weights_path = weights_path
        self._directory = weights_path.parent
        self._weights = weights
        self._state = state
        self._history = history
        self._schedule = schedule
        self._spec = spec
        self._saved_step = state.step
        self._weight_update = ExitStack()

    def on_before_optimizer_step(self, *_: Any) -> None:
        """Until the end of the batch, the weights are one step ahead of `state.step`."""
        self._weight_update.enter_context(defer_keyboard_interrupt())

    def on_train_batch_end(self, trainer: lightning.Trainer, *_: Any) -> None:
        step = self._state.step
        is_due = step % self._schedule.settings.save_every == 0 or self._schedule.is_validation_step(step)
        if is_due and step > self._saved_step:
            self._save_state(trainer)
        self._weight_update.close()

    def on_validation_start(self, *_: Any) -> None:
        self._get_finite_weights()

    def on_validation_end(self, trainer: lightning.Trainer, *_: Any) -> None:
        if trainer.is_global_zero and self._history.find_best_step() == self._state.step:
            with replace_atomically(self._weights_path) as temporary_path:
                self._weights.save_weights(temporary_path)
            update_checkpoint_record(self._directory, {"validation": self._history.summarize_validation()})
        self._save_state(trainer)
        if trainer.is_global_zero:
            write_curves(self._directory / CURVES, self._history.build_table(), self._spec)

    def on_exception(self, trainer: lightning.Trainer, _: lightning.LightningModule, exception: BaseException) -> None:
        """On Ctrl-C or SIGTERM, save the last complete step."""
        self._weight_update.close()
        if isinstance(exception, KeyboardInterrupt | SIGTERMException) and self._state.step > self._saved_step:
            self._save_state(trainer)

    def _save_state(self, trainer: lightning.Trainer) -> None:
        state = self._state
        state.adapter = self._get_finite_weights()
        if trainer.optimizers:  # there is none while an interrupted validation is repeated
            state.optimizer = trainer.optimizers[0].state_dict()
        state.loss_scale = trainer.precision_plugin.state_dict()
        if trainer.is_global_zero:
            state.write_to(self._directory)
            write_csv(self._directory / HISTORY, self._history.build_table().reset_index())
        self._saved_step = state.step

    def _get_finite_weights(self) -> dict[str, torch.Tensor]:
        weights = self._weights.get_weights()
        if not all(weight.isfinite().all() for weight in weights.values()):
            raise FloatingPointError("the trained weights are not finite")
        return weights
