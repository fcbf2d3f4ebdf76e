"""The FLOPS of Kosmos-2's evaluation, and the hardware's peak FLOPS in matrix multiplication."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.baselines.batch_loop import DEVICE, read_rows
from wmir.data.images import open_image
from wmir.models.batching import plan_batches
from wmir.models.onednn import prepack_linear_layers
from wmir.models.registry import resolve_model
from wmir.settings import ModelSettings


def measure_kosmos2(table_path: str, model_directory: str) -> tuple[float, int, float]:
    """Return the inference time in seconds, the FLOP count of its matrix products, and the peak FLOPS."""
    queries: dict[str, dict[str, int]] = {}
    for row in read_rows(table_path):
        queries.setdefault(row["image"], {})[row["prompt"]] = 1
    grounder = resolve_model(ModelSettings(pretrained=model_directory, precision="bf16")).load(DEVICE)

    def answer_queries() -> None:
        for batch in plan_batches(queries, grounder.estimate_cost, grounder.batch_budget):
            grounder.answer([grounder.preprocess(open_image(Path(image))) for image in batch], list(batch.values()))

    grounder.network.requires_grad_(False)  # required by FlopCounterMode
    with FlopCounterMode(display=False) as counter:
        answer_queries()
    grounder.prepare_for_inference()
    return _measure_seconds(answer_queries), counter.get_total_flops(), _measure_peak_flops()


@torch.no_grad()
def _measure_peak_flops() -> float:
    """Return the highest FLOPS among several bf16 matrix products, with and without prepacked weights."""
    rates = []
    for width in (2048, 8192):
        layer = torch.nn.Sequential(torch.nn.Linear(width, width // 4 + 2048, False, DEVICE, torch.bfloat16))
        flop_count = 2 * next(layer.parameters()).numel()
        for _ in range(2):
            for token_count in (128, 512, 2048) if DEVICE.type == "cpu" else (4096, 16384):
                compute_product = partial(layer, torch.randn(token_count, width, device=DEVICE, dtype=torch.bfloat16))
                rates.append(token_count * flop_count / min(_measure_seconds(compute_product) for _ in range(5)))
            prepack_linear_layers(layer)
    return max(rates)


def _measure_seconds(function: Callable[[], object]) -> float:
    start_time = time.perf_counter()
    function()
    torch.get_device_module(DEVICE).synchronize()
    return time.perf_counter() - start_time
