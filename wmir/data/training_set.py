"""The examples that a run trains on."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from wmir.data.dataset import Dataset

type Preprocess = Callable[[Any], Any]

_MAX_CACHED_BYTES = 3 * 2**30


class TrainingExample[TargetT](NamedTuple):
    """The input of a model's `preprocess`, the target of each of its prompts, and the number of rows among them."""

    inputs: Any
    targets: dict[str, TargetT]
    row_count: int


class TrainingSet[TargetT]:
    """One example per image and epoch. A task subclasses it to add augmentation or further examples.

    Args:
        datasets: The data that the targets come from. All have the same source.
        targets_by_image: For each image, one or more alternative mappings from prompt to target.
        labels: The classes among the targets, for a model with a classification head.

    Attributes:
        has_empty_targets: Whether a target may be empty, so that the model learns to answer with nothing.
        has_repeating_inputs: Whether the same pixels recur in later epochs, so that caching their features helps.
        further_examples: What summaries call the examples that follow those of the images.
        notes: Messages for the user, about options that do not apply to this data.
    """

    has_empty_targets = False
    has_repeating_inputs = True
    further_examples = "crops of them"
    notes: Sequence[str] = ()

    def __init__(
        self,
        datasets: Sequence[Dataset],
        targets_by_image: Mapping[str, Sequence[dict[str, TargetT]]],
        labels: Sequence[str] = (),
    ) -> None:
        self.datasets = datasets
        self.targets_by_image = targets_by_image
        self.labels = list(labels)
        self._images = list(targets_by_image)
        self._dataset_by_image = {image: dataset for dataset in datasets for image in dataset.images.index}

    def __len__(self) -> int:
        """Return the number of examples in an epoch."""
        return len(self._images)

    def count_available_examples(self, progress: float) -> int:
        """Return how many of the first examples are drawn at `progress`, from 0 to 1, of the stage. By default all."""
        return len(self)

    def prepare_example(
        self, index: int, random: np.random.Generator, preprocess: Preprocess
    ) -> TrainingExample[TargetT]:
        """Return `load_example` with its inputs preprocessed."""
        example = self.load_example(index, random)
        return example._replace(inputs=preprocess(example.inputs))

    def load_example(self, index: int, random: np.random.Generator) -> TrainingExample[TargetT]:
        """Return the example at `index`. All randomness comes from `random`, and loader threads call concurrently."""
        return self.draw_example(self._images[index], random)

    def sample_images(self, count: int, seed: int) -> list[str]:
        """Return up to `count` of the images, in random order."""
        indices = np.random.default_rng([seed, 2]).permutation(len(self._images))[:count]
        return [self._images[index] for index in indices]

    def iterate_inputs(self, images: Iterable[str]) -> Iterator[tuple[str, Any]]:
        """Yield the environment and the unaugmented inputs of each of `images`."""
        environment_by_image = self._map_environments()
        for image in images:
            yield environment_by_image[image], self._dataset_by_image[image].load_inputs(image)

    def draw_example(self, image: str, random: np.random.Generator) -> TrainingExample[TargetT]:
        """Return the unaugmented `image`, with a random one of its alternative mappings."""
        targets = self._draw_targets(image, random)
        return TrainingExample(self._dataset_by_image[image].load_inputs(image), targets, len(targets))

    def list_prompts(self) -> list[str]:
        """Return the distinct training prompts."""
        return sorted({prompt for prompt, _ in self.iterate_targets()})

    def iterate_targets(self) -> Iterator[tuple[str, TargetT]]:
        """Yield each prompt of each image with its target, once for each alternative mapping."""
        for alternatives in self.targets_by_image.values():
            for targets in alternatives:
                yield from targets.items()

    def remove_prompts(self, prompts: Collection[str]) -> None:
        """Remove `prompts`, and the images that have no other."""
        targets_by_image = {}
        for image, alternatives in self.targets_by_image.items():
            filtered = [
                {key: value for key, value in targets.items() if key not in prompts} for targets in alternatives
            ]
            if any(filtered):
                targets_by_image[image] = list(filter(None, filtered))
        self.targets_by_image = targets_by_image
        self._images = list(targets_by_image)

    def _draw_targets(self, image: str, random: np.random.Generator) -> dict[str, TargetT]:
        alternatives = self.targets_by_image[image]
        return alternatives[int(random.integers(len(alternatives)))]

    def _map_environments(self) -> dict[str, str]:
        environments = pd.concat(dataset.annotations[["image", "environment"]] for dataset in self.datasets)
        return dict(environments.drop_duplicates("image").itertuples(index=False))


class CachedTrainingSet[TargetT](TrainingSet[TargetT]):
    """Keeps preprocessed inputs with `nbytes` in memory, since decoding would be much of a small network's step."""

    def __init__(
        self, datasets: Sequence[Dataset], targets_by_image: Mapping[str, Sequence[dict[str, TargetT]]]
    ) -> None:
        super().__init__(datasets, targets_by_image)
        self._cached_inputs: dict[str, Any] = {}
        self._free_bytes: float = _MAX_CACHED_BYTES

    def prepare_example(
        self, index: int, random: np.random.Generator, preprocess: Preprocess
    ) -> TrainingExample[TargetT]:
        if not self.has_repeating_inputs:
            return super().prepare_example(index, random, preprocess)
        image = self._images[index]
        if (inputs := self._cached_inputs.get(image)) is None:
            inputs = preprocess(self._dataset_by_image[image].load_inputs(image))
            if (byte_count := getattr(inputs, "nbytes", math.inf)) <= self._free_bytes:
                self._free_bytes -= byte_count
                self._cached_inputs[image] = inputs
        targets = self._draw_targets(image, random)
        return TrainingExample(inputs, targets, len(targets))


@dataclass(frozen=True)
class Stage[TargetT]:
    """A part of a training run, with a separate warm-up and decay of the learning rate.

    Attributes:
        steps: Its length, if `epochs` does not give that.
        rate_factor: Multiplies the peak learning rates.
    """

    training_set: TrainingSet[TargetT]
    epochs: float
    steps: int | None = None
    rate_factor: float = 1.0
