"""Training through `trainer.fit`."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import lightning
import torch
from torch.utils.data import DistributedSampler

from wmir.data.data_module import TaskDataModule
from wmir.data.stream import TrainingBatch, TrainingStream
from wmir.engine.callbacks import HistoryRecorder, StopCondition, TrainingProgress
from wmir.engine.checkpointing import CheckpointWriter
from wmir.engine.diagnostics import Diagnostics
from wmir.engine.interrupts import SigtermCheck, restore_keyboard_interrupt
from wmir.engine.module import Optimization, TaskModule
from wmir.engine.schedule import Schedule
from wmir.engine.tracking import Tracker
from wmir.engine.trainers import create_progress_bar, create_trainer, report_out_of_memory
from wmir.errors import WmirError
from wmir.hardware import get_free_memory
from wmir.metrics.scorer import Scorer
from wmir.models.batching import plan_batches
from wmir.models.feature_cache import FeatureCache
from wmir.models.model import Model
from wmir.models.scratch import FullWeights, ScratchModel
from wmir.models.weights import TrainedWeights
from wmir.runs.checkpoint import WeightFiles
from wmir.runs.files import replace_atomically
from wmir.runs.history import History
from wmir.runs.state import State
from wmir.settings import Accelerator, FitSettings, LoraSettings, Precision
from wmir.tasks.training_data import TrainingData
lazy from wmir.models.lora import Adapter

_FEATURE_CACHE_FRACTION = 0.4  # of the free main memory
_MEMORY_ADVICE = ": lower --train.batch_size, or use --train.gradient_checkpointing true or --model.quantization"


def create_fit_trainer(
    accelerator: Accelerator, device_count: int, node_count: int, precision: Precision, settings: FitSettings
) -> lightning.Trainer:
    """Each of the Trainer's epochs is one of `Schedule.list_segments`, and so ends with a validation."""
    return create_trainer(
        accelerator,
        device_count,
        node_count,
        precision,
        max_epochs=-1,
        reload_dataloaders_every_n_epochs=1,
        num_sanity_val_steps=0,
        accumulate_grad_batches=settings.accumulate,
        gradient_clip_val=settings.clip,
    )


def fit_model(
    trainer: lightning.Trainer,
    model: Model[Any],
    wrapped_model: Model[Any],
    data: TrainingData,
    scorer: Scorer,
    *,
    settings: FitSettings,
    lora: LoraSettings,
    state: State,
    history: History,
    directory: Path,
    files: WeightFiles,
    tracker: Tracker,
    thread_count: int,
    add_datastore: Callable[[], None],
) -> None:
    """Validate the base model if that is still to do, then train from `state` to the end.

    The weights go into `model`, which is queried through `wrapped_model`. `add_datastore` is called just before.
    """
    schedule = Schedule(settings, data.stages, trainer.world_size)
    streams = [
        TrainingStream(stage.training_set, model.preprocess, settings.batch_size, settings.seed)
        for stage in data.stages
    ]

    def load_training_batch(index: int) -> TrainingBatch:
        location = schedule.locate_batch(index)
        return streams[location.stage_index].load_batch(location.batch_index, location.progress)

    if not lora.vision:
        _freeze_vision_encoder(model, data.training_set.has_repeating_inputs, trainer.num_devices)
    validation_batches = plan_batches(data.validation.queries(), wrapped_model.estimate_cost, model.batch_budget)
    # The sampler repeats some batches so that all processes have as many. The metric counts each row once.
    sampler: DistributedSampler[int] = DistributedSampler(
        validation_batches,  # type: ignore[arg-type]
        trainer.world_size,
        trainer.global_rank,
        shuffle=False,
    )
    data_module = TaskDataModule(
        data.validation,
        [validation_batches[index] for index in sampler],
        wrapped_model.preprocess,
        thread_count,
        load_training_batch,
        schedule.list_segments(state.step, trainer.global_rank),
    )

    spec = scorer.metric_specs[0]
    with (
        create_progress_bar(trainer, "Training", "steps", state.step, schedule.step_count) as progress_bar,
        report_out_of_memory(model.device, _MEMORY_ADVICE),
        restore_keyboard_interrupt(),
    ):
        callbacks = [
            SigtermCheck(),
            HistoryRecorder(state, history, schedule, tracker),
            StopCondition(state, history, schedule),
            TrainingProgress(state, history, spec, progress_bar),
        ]
        has_base_model = model.adapter or not model.trains_all_weights
        if has_base_model and not history.is_validated(0):
            trainer.validate(TaskModule(wrapped_model, callbacks, scorer), datamodule=data_module, verbose=False)

        add_datastore()
        weights = _add_weights(model, data, settings, lora)
        if state.step:
            weights.set_weights(state.adapter)
        if state.loss_scale:
            trainer.precision_plugin.load_state_dict(state.loss_scale)
        if trainer.is_global_zero:
            with replace_atomically(directory / files.config) as temporary_path:
                weights.save_config(temporary_path)

        callbacks.append(CheckpointWriter(directory / files.weights, weights, state, history, schedule, spec))
        if tracker.is_active:
            load_stream = partial(_load_validation_stream, data, model, settings.batch_size)
            callbacks.append(Diagnostics(model, state, tracker, load_stream))
        optimization = Optimization(weights, schedule, state.step, state.optimizer)
        module = TaskModule(wrapped_model, callbacks, scorer, optimization)
        try:
            is_pending = state.step and schedule.is_validation_step(state.step) and not history.is_validated(state.step)
            if is_pending:  # the validation was interrupted
                trainer.validate(module, datamodule=data_module, verbose=False)
            if not state.finished:
                trainer.fit(module, datamodule=data_module)
        except FloatingPointError as error:
            raise WmirError(
                f"training diverged after step {state.step}: {error}. The files in {directory} are from before that. "
                "Start again with another --out, and a lower --train.learning_rate or a wider --model.precision"
            ) from error


def _load_validation_stream(data: TrainingData, model: Model[Any], batch_size: int) -> TrainingStream:
    return TrainingStream(data.load_validation_examples(), model.preprocess, batch_size, seed=0)


def _freeze_vision_encoder(model: Model[Any], has_repeating_inputs: bool, local_process_count: int) -> None:
    model.prepare_frozen_encoder()
    if has_repeating_inputs and hasattr(model, "vision_encoder"):
        max_bytes = _FEATURE_CACHE_FRACTION * get_free_memory(torch.device("cpu")) / local_process_count
        model.vision_encoder = FeatureCache(model.vision_encoder, max_bytes, model.feature_version)


def _add_weights(model: Model[Any], data: TrainingData, settings: FitSettings, lora: LoraSettings) -> TrainedWeights:
    torch.manual_seed(settings.seed)
    weights: TrainedWeights
    if isinstance(model, ScratchModel):
        weights = FullWeights.create(model, data.list_targets())
    else:
        weights = Adapter.create(model, lora, data.training_set.labels)
    if data.training_set.has_empty_targets:
        model.allow_empty_answers()
    if settings.gradient_checkpointing:
        model.enable_gradient_checkpointing()
    return weights
