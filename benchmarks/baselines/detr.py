"""DETR through transformers' object-detection pipeline, once for each image."""

import torch
import transformers

from benchmarks.baselines.batch_loop import DEVICE, process_batches, read_rows, split_batches


def run_pipeline(table_path: str, time_limit: float, batch_size: int, dtype: str) -> float:
    detector = transformers.pipeline(
        "object-detection", "facebook/detr-resnet-50", device=DEVICE, dtype=getattr(torch, dtype)
    )
    images = list(dict.fromkeys(row["image"] for row in read_rows(table_path)))
    return process_batches(
        split_batches(images, batch_size), lambda batch: detector(batch, batch_size=batch_size), time_limit
    )
