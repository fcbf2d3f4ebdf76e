"""CogVLM row by row. The published code no longer runs, so this is wmir's implementation, with its key-value cache."""

from collections.abc import Sequence
from pathlib import Path

import torch

from benchmarks.baselines.batch_loop import DEVICE, Row, create_step_function, process_batches, read_rows, split_batches
from wmir.answers import Target
from wmir.data.images import open_image
from wmir.models.language import LanguageGrounder
from wmir.models.registry import resolve_model
from wmir.settings import LoraSettings, ModelSettings
lazy from wmir.models.lora import Adapter

TOKENS_PER_BOX = 17  # twelve digits, three commas, and two pairs of brackets


def generate_answers(table_path: str, time_limit: float, batch_size: int, model_directory: str) -> float:
    grounder = _load_grounder(model_directory)

    def answer_batch(batch: Sequence[Row]) -> None:
        answers = grounder.generate_tokens(
            _preprocess_images(grounder, batch), [[grounder.encode_prompt(row["prompt"])] for row in batch]
        )
        assert all(len(answer.tokens) == TOKENS_PER_BOX for answer in answers)

    return process_batches(split_batches(read_rows(table_path), batch_size), answer_batch, time_limit)


def train_adapter(table_path: str, time_limit: float, batch_size: int, model_directory: str) -> float:
    """Train for one epoch."""
    grounder = _load_grounder(model_directory)
    run_step = create_step_function(Adapter.create(grounder, LoraSettings(dropout=0), []).peft_model)

    def train_batch(batch: Sequence[Row]) -> None:
        targets_by_prompt = [{row["prompt"]: [Target(tuple(row["box"]), "")]} for row in batch]
        run_step(lambda: grounder.loss(_preprocess_images(grounder, batch), targets_by_prompt))

    return process_batches(split_batches(read_rows(table_path), batch_size), train_batch, time_limit)


def _load_grounder(model_directory: str) -> LanguageGrounder:
    grounder = resolve_model(
        ModelSettings(pretrained=model_directory, precision="bf16", max_tokens=TOKENS_PER_BOX)
    ).load(DEVICE)
    assert isinstance(grounder, LanguageGrounder)
    return grounder


def _preprocess_images(grounder: LanguageGrounder, batch: Sequence[Row]) -> list[torch.Tensor]:
    return [grounder.preprocess(open_image(Path(row["image"]))) for row in batch]
