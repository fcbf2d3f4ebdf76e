"""Loading any task's training and validation data, with no image in both."""

from collections.abc import Callable, Collection, Sequence, Set
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from wmir.data.dataset import Dataset
from wmir.data.leakage import compute_image_hashes, merge_seen_hashes, select_trained_hashes
from wmir.data.selection import AllExcludedError, EmptySplitError
from wmir.data.training_set import Stage, TrainingSet
from wmir.errors import WmirError
from wmir.hashing import hash_json
from wmir.settings import DataSettings, FitSettings, WebSettings, Zoom
from wmir.tasks.task import Task


@dataclass(frozen=True)
class TrainingData:
    """What a run trains and validates on.

    Attributes:
        training_set: The examples of `data.root`.
        stages: That of `training_set`, unless it has no epochs, and then the task's further ones.
        validation: The fixed rows of every validation.
        validation_settings: Those that select them, other than by leaving out copies of training images.
        load_validation_examples: Returns them as training examples, without augmentation or crops.
        seen_hashes: The hashes of all the images of every environment that either uses, and the inherited ones.
        fingerprint: A hash of both.
    """

    training_set: TrainingSet[Any]
    stages: Sequence[Stage[Any]]
    validation: Dataset
    validation_settings: DataSettings
    load_validation_examples: Callable[[], TrainingSet[Any]]
    seen_hashes: set[str]
    fingerprint: str

    def list_targets(self) -> list[tuple[str, Any]]:
        """Return each prompt of each stage's images, with its target."""
        return [target for stage in self.stages for target in stage.training_set.iterate_targets()]


def load_training_data(
    task: Task[Any, Any],
    data: DataSettings,
    fit: FitSettings,
    zoom: Zoom | None,
    web: WebSettings | None = None,
    inherited_hashes: Set[str] = frozenset(),
) -> TrainingData:
    """Return the train and validation splits or, with the split "all", the same rows for both.

    `inherited_hashes` are the `seen_hashes` of the model that training starts from.
    """
    data = replace(data, absent=None)  # that option is for the test
    training_set = task.load_training_set(replace(data, split=data.split or "train"), fit, zoom)
    source = training_set.datasets[0].source
    annotations = training_set.datasets[0].load_source_annotations()

    def hash_environments(environments: Collection[str]) -> set[str]:
        return compute_image_hashes(annotations[annotations["environment"].isin(environments)], source.image_directory)

    training_environments = _collect_environments(training_set.datasets)
    training_hashes = hash_environments(training_environments)
    row_limit = min(fit.validation_rows, data.limit or fit.validation_rows)
    validation_settings = replace(data, split=data.split or "validation", limit=row_limit)
    excluded_hashes = training_hashes | select_trained_hashes(inherited_hashes)
    validation = _load_validation(task, validation_settings, () if data.split else excluded_hashes)
    validation_hashes = hash_environments(_collect_environments([validation]) - training_environments)
    datasets = [*training_set.datasets, validation]
    stages = [Stage(training_set, fit.epochs, fit.steps)] if fit.epochs else []
    if web and web.root:
        if data.limit:
            unlimited = task.load_dataset(replace(data, split=data.split or "train", limit=None), (), "instance")
            training_environments = _collect_environments([unlimited])
        held_out_hashes = hash_environments(set(annotations["environment"]) - training_environments)
        stages.append(task.load_web_stage(web, training_set, held_out_hashes, fit.seed))
        for dataset in stages[-1].training_set.datasets:
            training_hashes |= compute_image_hashes(dataset.annotations, dataset.source.image_directory)
            datasets.append(dataset)
    seen_hashes = merge_seen_hashes(inherited_hashes, training_hashes, validation_hashes)
    fingerprint = hash_json([dataset.fingerprint for dataset in datasets])
    load_examples = partial(task.load_training_set, validation_settings, FitSettings(flip=False), None)
    return TrainingData(training_set, stages, validation, validation_settings, load_examples, seen_hashes, fingerprint)


def _collect_environments(datasets: Sequence[Dataset]) -> set[str]:
    return {environment for dataset in datasets for environment in dataset.annotations["environment"].unique()}


def _load_validation(task: Task[Any, Any], settings: DataSettings, training_hashes: Collection[str]) -> Dataset:
    try:
        return task.load_dataset(settings, training_hashes, "instance")
    except EmptySplitError as error:
        raise WmirError(f"{error}. --data.split all trains and validates on the same rows") from error
    except AllExcludedError as error:
        raise WmirError(
            "every validation home has a copy of a training image; try another --data.split_seed"
        ) from error
