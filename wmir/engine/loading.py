"""Resolving a run's settings and model, together with what a checkpoint or a merged model stores."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

lazy import huggingface_hub
lazy import torch

from wmir.data.dataset import Dataset
from wmir.errors import WmirError, get_first_line
from wmir.hashing import hash_file, hash_json
from wmir.runs.checkpoint import (
    ADAPTER,
    ADAPTER_CONFIG,
    RECORD,
    Checkpoint,
    get_weight_files,
    list_evaluation_files,
    read_checkpoint_record,
)
from wmir.runs.trained import DATASTORE, PREVIOUS_MODEL, TrainedModel
from wmir.settings import Accelerator, ModelSettings, RunSettings, ScoringProtocol
from wmir.settings.options import find_overrides
from wmir.tasks.registry import TASKS, get_task
from wmir.tasks.task import Task
lazy from wmir.hardware import release_memory
lazy from wmir.models.model import Model
lazy from wmir.models.registry import ResolvedModel, resolve_model

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")


class ModelCache:
    """Keeps the latest model loaded, so that consecutive evaluations of it load it once."""

    def __init__(self) -> None:
        self._key: object = None
        self._model: Model[Any] | None = None
        self._default_batch_budget = 0
        self._is_prepared = False

    def load_model(
        self, resolved: ResolvedModel, devices: Sequence[torch.device], protocol: ScoringProtocol, is_long_run: bool
    ) -> Model[Any]:
        """Return the model with its default `batch_budget`. A long run prepares it for inference."""
        key = resolved, list(devices), protocol
        if self._model is None or key != self._key:
            if self._model is not None:
                self._model = None
                release_memory()  # two networks may not fit
            self._model, self._key, self._is_prepared = resolved.load(*devices, protocol=protocol), key, False
            self._default_batch_budget = self._model.batch_budget
        if is_long_run and not self._is_prepared:
            self._model.prepare_for_inference()
            self._is_prepared = True
        self._model.batch_budget = self._default_batch_budget
        return self._model


def open_checkpoint(name: str) -> Checkpoint:
    """Return the checkpoint in the directory `name` or, if that is a hub name, in the hub's cache."""
    path = Path(name).expanduser()
    if path.exists() or not _HUB_NAME.fullmatch(name) or path.parent.exists() or path.parent.name == "checkpoints":
        return Checkpoint.open_directory(name)
    try:
        try:
            directory = Path(huggingface_hub.hf_hub_download(name, RECORD)).parent
            file_names = list_evaluation_files(read_checkpoint_record(directory))
        except huggingface_hub.errors.RemoteEntryNotFoundError:  # an adapter from plain peft
            directory = Path(huggingface_hub.hf_hub_download(name, ADAPTER_CONFIG)).parent
            file_names = [ADAPTER]
        for file_name in file_names:
            huggingface_hub.hf_hub_download(name, file_name, revision=directory.name)  # the commit
    except WmirError:
        raise
    except Exception as error:
        raise WmirError(
            f"the checkpoint {name} does not exist, and the Hugging Face hub did not serve it ({get_first_line(error)})"
        ) from error
    return Checkpoint.open_directory(str(directory))


def select_task(settings: RunSettings) -> Task[Any, Any]:
    """Return the task of `settings`. Raise `WmirError` if they set an option of another task."""
    task = get_task(settings.task)
    task.require_options(list(find_overrides(settings)))
    return task


@contextmanager
def suggest_task(settings: RunSettings) -> Iterator[None]:
    """If no task is set and the data is another's than the default one's, replace a `WmirError` with that advice."""
    try:
        yield
    except WmirError as error:
        for name in () if settings.task else TASKS:
            if get_task(name).recognizes_data(settings.data):
                raise WmirError(
                    f"{settings.data.root} is data for the task {name}; specify one of its configs or checkpoints"
                ) from error
        raise


def resolve_run_settings[S: RunSettings](settings: S, task: Task[Any, Any], dataset: Dataset) -> S:
    """Return `settings` with the task's defaults, and with paths that are valid in any working directory."""
    data = settings.data
    data = replace(
        data,
        root=dataset.source.root,
        images=data.images and str(dataset.source.image_directory),
        unseen_by=data.unseen_by and str(Path(data.unseen_by).expanduser().absolute()),
    )
    return task.resolve_settings(replace(settings, task=task.name, data=data), dataset)


def resolve_trained_model(
    settings: ModelSettings, accelerator: Accelerator, task: str, checkpoint: Checkpoint | None, answer_size: int = 0
) -> ResolvedModel:
    """Return `resolve_model`, with the options and the adapter of `checkpoint`, and the options of a merged model."""
    if checkpoint:
        checkpoint.require_task(task)
        if settings.endpoint:
            raise WmirError("--checkpoint does not apply to a server; serve the merged model")
        settings = checkpoint.fill_model_settings(settings)
        if checkpoint.is_from_peft and not settings.pretrained:
            raise WmirError(f"{checkpoint.directory} names no base model; specify it as --model.pretrained")
    if merged := TrainedModel.find_merged(settings.pretrained):
        merged.require_task(task)
        settings = merged.fill_model_settings(settings)
    model = resolve_model(settings, accelerator, task, answer_size)
    directory = Path(str(model.settings.pretrained))
    datastore: tuple[Path, ResolvedModel | None] | None = None
    if checkpoint:
        checkpoint.require_base(model.settings.pretrained, model.versions["pretrained"])
        files = get_weight_files(checkpoint.record)
        adapter_path = checkpoint.directory / files.weights
        versions = model.versions | {"adapter": hash_file(adapter_path)}
        if model.trains_all_weights:
            versions["vocabulary"] = hash_file(checkpoint.directory / files.config)
        if DATASTORE in checkpoint.list_evaluation_files():
            previous, previous_versions = None, None
            if not model.trains_all_weights:
                parent = checkpoint.open_parent()
                previous = resolve_trained_model(model.get_previous_settings(), accelerator, task, parent, answer_size)
                previous_versions = previous.versions
            datastore = checkpoint.directory / DATASTORE, previous
            versions["datastore"] = hash_json([hash_file(checkpoint.directory / DATASTORE), previous_versions])
        model = replace(model, adapter=(adapter_path, checkpoint.record["labels"]), versions=versions)
    elif (directory / DATASTORE).is_file():
        previous_settings = replace(model.get_previous_settings(), pretrained=str(directory / PREVIOUS_MODEL))
        datastore = (
            directory / DATASTORE,
            resolve_trained_model(previous_settings, accelerator, task, None, answer_size),
        )
    latest = checkpoint or merged
    return replace(
        model,
        allows_empty_answers=any(trained.allows_empty_answers for trained in (checkpoint, merged) if trained),
        calibrated_threshold=latest.calibrated_threshold if latest else None,
        datastore=datastore,
    )
