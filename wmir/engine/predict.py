"""Querying a model through `trainer.predict`, with every batch's answers written to the journal."""

import os
import sys
import time
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import lightning
from tqdm import tqdm

from wmir.answers import Answer, Query
from wmir.data.data_module import QueryBatch, TaskDataModule
from wmir.data.dataset import Dataset
from wmir.engine.interrupts import SigtermCheck, restore_keyboard_interrupt
from wmir.engine.module import TaskModule
from wmir.engine.trainers import create_progress_bar, report_out_of_memory
from wmir.models.batching import plan_batches
from wmir.models.model import Model
from wmir.runs.directory import RunDirectory

type RowCounts = Mapping[str, Mapping[str, int]]  # as in `Dataset.queries`

_MEMORY_ADVICE = (
    ", even with one image and one prompt. The answers so far are kept: free the device and repeat the command"
)


def predict_answers(
    trainer: lightning.Trainer,
    model: Model[Any],
    dataset: Dataset,
    queries: RowCounts,
    directory: RunDirectory,
    batch_size: int | None,
    thread_count: int,
) -> None:
    """Answer those of `queries` that `directory` has no answer for. Return when every process has finished."""
    # Estimating the cost of every prompt also refuses an invalid one before the model runs.
    batches = plan_batches(queries, model.estimate_cost, model.batch_budget)
    if batch_size:
        batches = plan_batches(queries, lambda _: 1, batch_size)
    # Batches are planned over the entire run, and are never split. In bf16 an answer can depend on its batch's shape,
    # and this way the shapes are the same after an interruption and on any number of devices.
    shard = batches[trainer.global_rank :: trainer.world_size]
    answered = directory.read_answered_queries()
    pending = [batch for batch in shard if not answered.issuperset(list_queries(batch))]

    def count_rows(batch: QueryBatch) -> int:
        return sum(sum(queries[image].values()) for image in batch)

    total_rows, pending_rows = sum(map(count_rows, shard)), list(map(count_rows, pending))
    description = "Querying" if trainer.world_size == 1 else f"Querying (device 1 of {trainer.world_size})"
    with (
        create_progress_bar(trainer, description, "rows", total_rows - sum(pending_rows), total_rows) as progress_bar,
        report_out_of_memory(model.device, _MEMORY_ADVICE),
        restore_keyboard_interrupt(),
    ):
        callbacks = [_JournalWriter(directory, answered, progress_bar, pending_rows), SigtermCheck()]
        data_module = TaskDataModule(dataset, pending, model.preprocess, thread_count)
        start_time = time.perf_counter()
        trainer.predict(TaskModule(model, callbacks), datamodule=data_module, return_predictions=False)
    if trainer.is_global_zero and pending:
        seconds = time.perf_counter() - start_time
        directory.update_record({"seconds_per_image": seconds / sum(map(len, pending))})
    trainer.strategy.barrier()


def list_queries(prompts_by_image: Mapping[str, Collection[str]]) -> list[Query]:
    return [Query(image, prompt) for image, prompts in prompts_by_image.items() for prompt in prompts]


class _JournalWriter(lightning.Callback):
    """It is no `BasePredictionWriter`, which warns about any loader other than a `DataLoader` with a batch sampler."""

    def __init__(
        self, directory: RunDirectory, answered: Collection[Query], progress_bar: tqdm, row_counts: Sequence[int]
    ) -> None:
        self._directory = directory
        self._answered = answered
        self._progress_bar = progress_bar
        self._row_counts = row_counts
        self._parent_pid = os.getppid()

    def on_predict_batch_end(
        self,
        trainer: lightning.Trainer,
        pl_module: lightning.LightningModule,
        outputs: Mapping[Query, Answer],
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        new_answers = {query: answer for query, answer in outputs.items() if query not in self._answered}
        self._directory.append_answers(new_answers)
        self._progress_bar.update(self._row_counts[batch_idx])
        if not trainer.is_global_zero and os.getppid() != self._parent_pid:
            sys.exit(1)  # the first process was killed, and this one would occupy its device
