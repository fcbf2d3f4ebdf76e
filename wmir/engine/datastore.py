"""The end of training for a model with a datastore: building it, and tuning its parameters on the validation data."""

import math
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save
from tqdm import tqdm

from wmir.answers import Answer, Query
from wmir.engine.predict import list_queries
from wmir.metrics.scorer import Scorer
from wmir.metrics.summary import compute_main_metric
from wmir.models.scratch import Example, FittingData, FullWeights, ScratchModel
from wmir.runs.checkpoint import NETWORK_FILES, has_tensors, update_checkpoint_record
from wmir.runs.files import replace_atomically, write_bytes
from wmir.runs.trained import DATASTORE
from wmir.tasks.training_data import TrainingData


def write_tuned_datastore(
    model: ScratchModel[Any], data: TrainingData, scorer: Scorer, directory: Path, seed: int
) -> None:
    """Write the datastore for the best weights in `directory`, unless it exists. It completes the checkpoint."""
    if not model.has_gradient_steps:
        _write_initial_weights(model, data, directory)
    if has_tensors(directory / DATASTORE):
        return
    FullWeights.load(model, directory / NETWORK_FILES.weights, ())
    queries = list_queries(data.validation.queries())

    def compute_score(answers: Sequence[Answer]) -> float:
        return compute_main_metric(scorer, dict(zip(queries, answers, strict=True)))

    fitting_data = FittingData(
        _iterate_examples(model, data, seed), _iterate_queries(model, data, queries), compute_score, seed
    )
    with torch.no_grad():
        datastore = model.fit_datastore(fitting_data)
    update_checkpoint_record(directory, {"tuning": {"parameters": datastore.parameters, "score": datastore.score}})
    write_bytes(
        directory / DATASTORE, save({name: value.cpu().contiguous() for name, value in datastore.tensors.items()})
    )


def _write_initial_weights(model: ScratchModel[Any], data: TrainingData, directory: Path) -> None:
    weights = FullWeights.create(model, data.list_targets())
    with replace_atomically(directory / NETWORK_FILES.config) as temporary_path:
        weights.save_config(temporary_path)
    with replace_atomically(directory / NETWORK_FILES.weights) as temporary_path:
        weights.save_weights(temporary_path)


def _iterate_examples(model: ScratchModel[Any], data: TrainingData, seed: int) -> Iterator[Example[Any]]:
    training_set, limit = data.training_set, model.max_datastore_examples
    images = list(training_set.targets_by_image)
    if limit and len(targets := data.list_targets()) > limit:
        images = training_set.sample_images(math.ceil(len(images) * limit / len(targets)), seed)
    progress_bar = tqdm(images, "Reading", unit=" images", mininterval=5)
    for image, (environment, inputs) in zip(progress_bar, training_set.iterate_inputs(images), strict=True):
        alternatives = training_set.targets_by_image[image]
        pixels = model.preprocess(inputs)
        # An alternative repeats the targets of the prompts that have no further one.
        for prompt, target in dict.fromkeys(pair for targets in alternatives for pair in targets.items()):
            yield Example(environment, pixels, prompt, target)


def _iterate_queries(
    model: ScratchModel[Any], data: TrainingData, queries: Sequence[Query]
) -> Iterator[tuple[Any, str]]:
    for image, image_queries in groupby(queries, lambda query: query.image):
        pixels = model.preprocess(data.validation.load_inputs(image))
        yield from ((pixels, query.prompt) for query in image_queries)
