"""The one LightningModule."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import lightning
import torch
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch.optim.lr_scheduler import LambdaLR

from wmir.answers import Answer, Query
from wmir.data.data_module import LoadedBatch
from wmir.data.stream import TrainingBatch
from wmir.engine.muon import Muon
from wmir.engine.schedule import Schedule
from wmir.engine.tracking import flatten_summary
from wmir.metrics.metric import ScorerMetric
from wmir.metrics.scorer import Scorer
from wmir.metrics.summary import Scores
from wmir.models.model import Model
from wmir.models.weights import TrainedWeights
from wmir.runs.history import VALIDATION_PREFIX


@dataclass(frozen=True)
class Optimization:
    """The `weights` to train, their `schedule`, and the step and the optimizer's state to resume from."""

    weights: TrainedWeights
    schedule: Schedule
    completed_steps: int
    optimizer_state: dict[str, Any]


class TaskModule(lightning.LightningModule):
    """Runs any task's model under a Trainer. It owns the optimizer, the schedule, the metric and the logged values.

    The model's network is not a submodule. It is already on its device, and Lightning would broadcast it to every
    process at the start and copy it to the CPU at the end. Only the trained parameters are registered, and so only
    they are synchronized between processes.

    Args:
        model: The model in its task's wrappers.
        callbacks: Added to the Trainer's.
        scorer: Needed to validate.
        optimization: Needed to fit.

    Attributes:
        validation_scores: The result of the latest validation, from all processes.
    """

    validation_scores: Scores

    def __init__(
        self,
        model: Model[Any],
        callbacks: Sequence[lightning.Callback],
        scorer: Scorer | None = None,
        optimization: Optimization | None = None,
    ) -> None:
        super().__init__()
        self.model = model
        self.optimization = optimization
        self._callbacks = callbacks
        if scorer:
            self.metric = ScorerMetric(scorer)
        self._parameter_groups = optimization.weights.get_parameter_groups() if optimization else {}
        self.trained_parameters = torch.nn.ParameterList(
            parameter for group in self._parameter_groups.values() for parameter in group
        )

    def configure_callbacks(self) -> Sequence[lightning.Callback]:
        return self._callbacks

    def configure_optimizers(self) -> OptimizerLRScheduler:
        assert self.optimization
        schedule, completed_steps = self.optimization.schedule, self.optimization.completed_steps
        peak_rates = {"body": schedule.settings.learning_rate, "head": schedule.settings.head_learning_rate}
        groups = [
            {"params": self._parameter_groups[name], "lr": rate}
            for name, rate in peak_rates.items()
            if name in self._parameter_groups
        ]
        options: dict[str, Any] = {"weight_decay": schedule.settings.weight_decay, "foreach": True}
        optimizer: torch.optim.Optimizer
        if schedule.settings.optimizer == "muon":
            optimizer = Muon(groups, self.optimization.weights.list_hidden_matrices(), **options)
        else:
            optimizer = torch.optim.AdamW(groups, **options)
        if saved := self.optimization.optimizer_state:  # only the moments: the rates follow from the step
            optimizer.load_state_dict(optimizer.state_dict() | {"state": saved["state"]})
        scheduler = LambdaLR(optimizer, lambda step: schedule.compute_rate_factor(completed_steps + step))
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}

    def training_step(self, batch: TrainingBatch) -> torch.Tensor:
        assert self.optimization
        self.optimization.weights.set_training(True)
        if self.device.type == "cpu":  # for each unused device type, `manual_seed` formats a stack trace
            torch.default_generator.manual_seed(batch.seed)
        else:
            torch.manual_seed(batch.seed)
        loss = self.model.loss(batch.pixels, batch.targets)
        self.log("train/loss", loss, sync_dist=True)
        self.log("train/rows", float(batch.row_count), reduce_fx="sum", sync_dist=True)
        self.log("train/learning_rate", self._convert_to_tensor(self.trainer.optimizers[0].param_groups[0]["lr"]))
        return loss

    def on_validation_start(self) -> None:
        self.metric.reset()
        if self.optimization:
            self.optimization.weights.set_training(False)
            if self.trainer.world_size > 1:  # validate with the normalization statistics that the checkpoint gets
                for buffer in self.optimization.weights.list_buffers():
                    torch.distributed.broadcast(buffer, src=0)

    def validation_step(self, batch: LoadedBatch) -> None:
        with torch.autocast(self.device.type, enabled=False):  # answer exactly as an evaluation would
            self.metric.update(self.predict_step(batch))

    def on_validation_epoch_end(self) -> None:
        self.validation_scores = self.metric.compute()
        values = flatten_summary(self.validation_scores.summary, type(self.metric.scorer), VALIDATION_PREFIX)
        tensors = {name: self._convert_to_tensor(value) for name, value in values.items()}
        # Every process has the same values, which a maximum keeps exact.
        self.log_dict(tensors, reduce_fx="max", sync_dist=True)

    def predict_step(self, batch: LoadedBatch) -> dict[Query, Answer]:
        answers = self.model.answer(batch.pixels, batch.prompts)
        return {
            Query(image, prompt): answer
            for image, prompts, image_answers in zip(batch.images, batch.prompts, answers, strict=True)
            for prompt, answer in zip(prompts, image_answers, strict=True)
        }

    def _convert_to_tensor(self, value: float) -> torch.Tensor:
        """`self.log` would round a float to float32. MPS has no float64."""
        dtype = torch.float32 if self.device.type == "mps" else torch.float64
        return torch.tensor(value, dtype=dtype, device=self.device)
