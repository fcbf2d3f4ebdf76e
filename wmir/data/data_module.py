"""The LightningDataModule: batches of images, each with all its prompts."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import lightning
import torch

from wmir.data.dataset import Dataset
from wmir.data.stream import TrainingBatch
from wmir.data.training_set import Preprocess
from wmir.threads import map_in_threads

type QueryBatch = Mapping[str, Sequence[str]]  # each image's prompts


@dataclass
class LoadedBatch:
    """A `QueryBatch` with its images read and preprocessed."""

    images: list[str]
    prompts: list[Sequence[str]]
    pixels: list[Any]


@dataclass(frozen=True)
class BatchLoader[K, B]:
    """Yields `load_batch` of each of `keys` in order. `thread_count` threads prefetch the next ones."""

    load_batch: Callable[[K], B]
    keys: Sequence[K]
    thread_count: int

    def __len__(self) -> int:
        return len(self.keys)

    def __iter__(self) -> Iterator[B]:
        return map_in_threads(self.load_batch, self.keys, self.thread_count)


class TaskDataModule(lightning.LightningDataModule):
    """Serves one process's batches.

    Args:
        dataset: The data to predict or validate on.
        query_batches: The batches of `dataset`.
        preprocess: The model's.
        thread_count: The number of loader threads.
        load_training_batch: Returns the training batch with an index.
        segments: For each of the Trainer's epochs, the indices of its training batches.
    """

    def __init__(
        self,
        dataset: Dataset,
        query_batches: Sequence[QueryBatch],
        preprocess: Preprocess,
        thread_count: int,
        load_training_batch: Callable[[int], TrainingBatch] | None = None,
        segments: Sequence[range] = (),
    ) -> None:
        super().__init__()
        self.allow_zero_length_dataloader_with_multiple_devices = True
        self._dataset = dataset
        self._query_batches = query_batches
        self._preprocess = preprocess
        self._thread_count = thread_count
        self._load_training_batch = load_training_batch
        self._segments = segments

    def predict_dataloader(self) -> BatchLoader[QueryBatch, LoadedBatch]:
        return BatchLoader(self._load_batch, self._query_batches, self._thread_count)

    def val_dataloader(self) -> BatchLoader[QueryBatch, LoadedBatch]:
        return self.predict_dataloader()

    def train_dataloader(self) -> BatchLoader[int, TrainingBatch]:
        assert self._load_training_batch
        assert self.trainer
        batch_indices = self._segments[self.trainer.current_epoch]
        return BatchLoader(self._load_training_batch, batch_indices, self._thread_count)

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        """Leave `batch` on the CPU: a model moves its inputs to the device of its weights."""
        return batch

    def _load_batch(self, batch: QueryBatch) -> LoadedBatch:
        pixels = [self._preprocess(self._dataset.load_inputs(image)) for image in batch]
        return LoadedBatch(list(batch), list(batch.values()), pixels)
