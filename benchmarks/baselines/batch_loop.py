"""Batching, timing and optimization for the baselines that run a model."""

import json
import random
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

DEVICE = torch.device("cuda:0" if torch.cuda.is_available() else "cpu")

Row = dict[str, Any]  # image, prompt and box


def read_rows(table_path: str) -> list[Row]:
    return json.loads(Path(table_path).read_bytes())


def split_batches[T](items: Sequence[T], batch_size: int) -> list[Sequence[T]]:
    return [items[start : start + batch_size] for start in range(0, len(items), batch_size)]


def process_batches[T](
    batches: list[Sequence[T]], process_batch: Callable[[Sequence[T]], object], time_limit: float
) -> float:
    """Process `batches` in random order for `time_limit` seconds. Return the extrapolated seconds of the remainder.

    A baseline has no state across batches. The first batch is a warm-up, and is excluded from the rate.
    """
    warmup_batch, *timed_batches = random.Random(0).sample(batches, len(batches))
    process_batch(warmup_batch)
    processed_count, remaining_count, start_time = 0, sum(map(len, timed_batches)), _read_clock()
    for batch in timed_batches:
        process_batch(batch)
        processed_count, remaining_count = processed_count + len(batch), remaining_count - len(batch)
        if (elapsed_seconds := _read_clock() - start_time) >= time_limit:
            return elapsed_seconds / processed_count * remaining_count
    return 0.0


def create_step_function(model: torch.nn.Module) -> Callable[[Callable[[], torch.Tensor]], None]:
    """Return a function that runs one step of AdamW on a loss, in bf16 mixed precision and with wmir's clipping."""
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(weights, lr=2e-4, foreach=True)

    def run_step(compute_loss: Callable[[], torch.Tensor]) -> None:
        with torch.autocast(DEVICE.type, torch.bfloat16):
            loss = compute_loss()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(weights, 1.0)
        optimizer.step()
        optimizer.zero_grad()

    return run_step


def _read_clock() -> float:
    torch.get_device_module(DEVICE).synchronize()
    return time.perf_counter()
