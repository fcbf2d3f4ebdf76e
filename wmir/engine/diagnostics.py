"""The callback that logs what only W&B gets: the loss terms, the gradient norm and the validation loss."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import lightning
import torch

from wmir.data.stream import TrainingStream
from wmir.engine.module import TaskModule
from wmir.engine.tracking import Tracker, report_logging_errors
from wmir.models.model import Model
from wmir.runs.state import State

_LOG_INTERVAL = 10  # steps
_MAX_VALIDATION_EXAMPLES = 64


class Diagnostics(lightning.Callback):
    """Changes no weight and no random state that training uses, so a run is the same with and without it.

    Args:
        model: Without its wrappers.
        load_validation_stream: Returns the validation data as training examples.
    """

    def __init__(
        self, model: Model[Any], state: State, tracker: Tracker, load_validation_stream: Callable[[], TrainingStream]
    ) -> None:
        self._model = model
        self._state = state
        self._tracker = tracker
        self._load_validation_stream = load_validation_stream

    def on_before_optimizer_step(self, trainer: lightning.Trainer, module: lightning.LightningModule, *_: Any) -> None:
        """Log the first step and every tenth. The norm is from before clipping."""
        step = self._state.step + 1
        if step == 1 or step % _LOG_INTERVAL == 0:
            gradients = [parameter.grad for parameter in module.parameters() if parameter.grad is not None]
            values = {f"train/loss/{name}": float(term) for name, term in self._model.loss_terms.items()}
            values["train/gradient_norm"] = float(torch.nn.utils.get_total_norm(gradients))
            self._tracker.log_values(values, step)

    def on_validation_end(self, trainer: lightning.Trainer, module: lightning.LightningModule) -> None:
        """Log the mean loss of a fixed sample of the validation images."""
        assert isinstance(module, TaskModule)
        with report_logging_errors(), torch.no_grad(), trainer.precision_plugin.forward_context():
            stream = self._validation_stream
            example_count = min(len(stream.training_set), _MAX_VALIDATION_EXAMPLES)
            batches = map(stream.load_batch, range(max(example_count // stream.batch_size, 1)))
            losses = [module.model.loss(batch.pixels, batch.targets) for batch in batches]
            self._tracker.log_values({"validation/loss": float(torch.stack(losses).mean())}, self._state.step)

    @cached_property
    def _validation_stream(self) -> TrainingStream:
        return self._load_validation_stream()
