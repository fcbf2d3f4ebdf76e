"""Kosmos-2 through transformers and peft, with one sequence for each row."""

from collections.abc import Sequence
from typing import Any

import torch
from PIL import Image
from transformers import AutoProcessor, Kosmos2ForConditionalGeneration
lazy import peft

from benchmarks.baselines.batch_loop import DEVICE, Row, create_step_function, process_batches, read_rows, split_batches


def generate_answers(
    table_path: str, time_limit: float, batch_size: int, model_directory: str, dtype: str, token_count: int
) -> float:
    """Batch prompts of equal length: padding would cost time and change the boxes."""
    processor, network = _load_model(model_directory, dtype)

    def answer_batch(batch: Sequence[Row]) -> None:
        inputs = _encode_batch(processor, batch)
        ids = network.generate(**inputs, min_new_tokens=token_count, max_new_tokens=token_count, use_cache=True)
        assert ids.shape[1] - inputs["input_ids"].shape[1] == token_count
        processor.batch_decode(ids)

    return process_batches(_batch_by_length(processor, table_path, batch_size), answer_batch, time_limit)


def train_with_peft(
    table_path: str, time_limit: float, batch_size: int, model_directory: str, target_modules: str
) -> float:
    """Train for one epoch, with wmir's adapters."""
    processor, network = _load_model(model_directory, "bfloat16")
    network = peft.get_peft_model(network, peft.LoraConfig(r=16, lora_alpha=32, target_modules=target_modules)).eval()
    run_step, object_token_id = create_step_function(network), processor.tokenizer.convert_tokens_to_ids("<object>")

    def train_batch(batch: Sequence[Row]) -> None:
        inputs = _encode_batch(processor, batch, bboxes=[[tuple(row["box"])] for row in batch])
        labels = inputs["input_ids"].masked_fill((inputs["input_ids"] == object_token_id).cumsum(1) == 0, -100)
        run_step(lambda: network(**inputs, labels=labels, use_cache=False).loss)

    return process_batches(_batch_by_length(processor, table_path, batch_size), train_batch, time_limit)


def _load_model(model_directory: str, dtype: str) -> tuple[Any, Any]:
    network = Kosmos2ForConditionalGeneration.from_pretrained(
        model_directory, dtype=getattr(torch, dtype), device_map=DEVICE
    )
    return AutoProcessor.from_pretrained(model_directory), network


def _batch_by_length(processor: Any, table_path: str, batch_size: int) -> list[Sequence[Row]]:
    rows_by_length: dict[int, list[Row]] = {}
    for row in read_rows(table_path):
        rows_by_length.setdefault(len(processor.tokenizer.encode(_format_prompt(row))), []).append(row)
    return [batch for rows in rows_by_length.values() for batch in split_batches(rows, batch_size)]


def _encode_batch(processor: Any, batch: Sequence[Row], **options: Any) -> Any:
    images = [Image.open(row["image"]) for row in batch]
    return processor(text=list(map(_format_prompt, batch)), images=images, return_tensors="pt", **options).to(DEVICE)


def _format_prompt(row: Row) -> str:
    return f"<grounding><phrase>{row['prompt']}</phrase>"
