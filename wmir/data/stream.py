"""The training data as one sequence of batches over all epochs.

A batch is a function of the seed and its index alone, so a run can resume from any step.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from wmir.data.training_set import Preprocess, TrainingSet


@dataclass
class TrainingBatch:
    """Preprocessed images, the target of each one's prompts, their number of rows, and a seed for dropout."""

    pixels: list[Any]
    targets: list[dict[str, Any]]
    row_count: int
    seed: int


@dataclass(frozen=True)
class TrainingStream:
    """Batch `n` has the next `batch_size` examples of an endless series of shuffled epochs."""

    training_set: TrainingSet[Any]
    preprocess: Preprocess
    batch_size: int
    seed: int

    def load_batch(self, batch_index: int, progress: float = 1.0) -> TrainingBatch:
        """`progress` is the fraction of the stage that precedes the batch."""
        random = np.random.default_rng([self.seed, 0, batch_index])
        batch = TrainingBatch([], [], 0, int(random.integers(2**63)))
        epoch_size = self.training_set.count_available_examples(progress)
        for position in range(batch_index * self.batch_size, (batch_index + 1) * self.batch_size):
            epoch, offset = divmod(position, epoch_size)
            example_index = _shuffle_epoch(self.seed, epoch, epoch_size)[offset]
            example = self.training_set.prepare_example(example_index, random, self.preprocess)
            batch.pixels.append(example.inputs)
            batch.targets.append(example.targets)
            batch.row_count += example.row_count
        return batch


@lru_cache(maxsize=2)
def _shuffle_epoch(seed: int, epoch: int, size: int) -> np.ndarray:
    return np.random.default_rng([seed, 1, epoch]).permutation(size)
