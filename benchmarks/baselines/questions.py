"""Plain PyTorch loops of the question network. A backbone's features are computed beforehand, and are not timed."""

import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import batched
from pathlib import Path
from statistics import median
from typing import Any

import pandas as pd
import torch
from PIL import Image
from torch.nn.utils.rnn import pad_sequence

from wmir.cli import parse_settings
from wmir.data.questions.words import Label
from wmir.models.questions.model import QuestionModel
from wmir.models.questions.network import QuestionBatch
from wmir.models.questions.vocabulary import Vocabulary
from wmir.models.registry import resolve_model
from wmir.terminal import quiet_libraries
from wmir.training import train

type Batch = tuple[torch.Tensor, QuestionBatch, torch.Tensor]

_EPOCH_COUNT = 5  # the first is a warm-up


def compare_epochs(config: str, table: str, image_directory: str, output_directory: str) -> dict[str, float]:
    """Return the median seconds of an epoch's training steps, in wmir and in each loop."""
    quiet_libraries()
    flags = [f"--config={config}", f"--data.root={table}", f"--data.images={image_directory}", "--data.split=all"]
    settings = parse_settings(
        "train", [*flags, f"--out={output_directory}", "--model.precision=fp32", "--accelerator=cpu"]
    )
    fit = replace(
        settings.train,
        epochs=_EPOCH_COUNT,
        validation_rows=1,
        patience=None,
        recolor=None,
        synthetic=None,
        optimizer=None,
    )
    result = train(replace(settings, train=fit))
    assert result
    rows = pd.read_json(table, dtype=False).astype({"answer": str})
    history = result.history.build_table()
    seconds = {"wmir": len(rows) / history.loc[history["train/epoch"] > 1.5, "train/rows_per_second"].median()}

    model = resolve_model(settings.model, task="questions").load(torch.device("cpu"))
    assert isinstance(model, QuestionModel)
    network_config = model.create_config(list(zip(rows["question"], map(Label, rows["answer"]), strict=True)), None)
    vocabulary = Vocabulary(**network_config)

    def compute_features(image: str) -> torch.Tensor:
        pixels = model.preprocess(Image.open(Path(image_directory, image)).convert("RGB"))
        return model.vision_encoder(pixels[None])[0] if settings.model.pretrained else (pixels.float() - 128) / 128

    features = {image: compute_features(image) for image in rows["image"].unique()}
    records = list(rows[["image", "question", "answer"]].itertuples(index=False))

    def build_batch(batch_records: Any, load_features: Callable[[str], torch.Tensor], shares_images: bool) -> Batch:
        images, questions, answers = zip(*batch_records, strict=True)
        indices = torch.arange(len(images))
        if shares_images:
            codes, images = pd.factorize(pd.Series(images))
            indices = torch.tensor(codes)
        ids = list(map(vocabulary.encode_question, questions))
        batch = QuestionBatch(pad_sequence(ids, batch_first=True), torch.tensor(list(map(len, ids))), indices)
        return (
            torch.stack(list(map(load_features, images))),
            batch,
            torch.tensor(list(map(vocabulary.get_answer_id, answers))),
        )

    load_features = features.__getitem__ if settings.model.pretrained else compute_features
    loader: Any = torch.utils.data.DataLoader(
        records,  # type: ignore[arg-type]
        round(fit.batch_size * len(rows) / len(features)),
        shuffle=True,
        collate_fn=lambda batch_records: build_batch(batch_records, load_features, shares_images=False),
    )
    seconds["a DataLoader of questions"] = _time_epoch(model.build_network(network_config), loader)
    prepared_batches = [
        build_batch([record for record in records if record.image in images], features.__getitem__, shares_images=True)
        for images in batched(pd.Series(list(features)).sample(frac=1, random_state=0), fit.batch_size, strict=False)
    ]
    seconds["wmir's batches, prepared"] = _time_epoch(model.build_network(network_config), prepared_batches)
    return seconds


def _time_epoch(network: torch.nn.Module, batches: Iterable[Batch]) -> float:
    optimizer = torch.optim.AdamW(network.parameters())
    durations = []
    for _ in range(_EPOCH_COUNT):
        start_time = time.perf_counter()
        for features, batch, labels in batches:
            logits, _ = network(features, batch)
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(logits, labels).backward()
            torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
            optimizer.step()
        durations.append(time.perf_counter() - start_time)
    return median(durations[1:])
