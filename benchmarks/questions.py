"""A training step of the question network, beside plain PyTorch loops of the same network."""

import json
from pathlib import Path
from random import Random

from benchmarks.inputs import Inputs
from benchmarks.table import print_row
from wmir.data.dataset import SAMPLE_ROOT
from wmir.data.questions.shapes import draw_scene
from wmir.data.questions.statements import sample_statements
from wmir.render.home_files import list_home_files
from wmir.render.question_tables import build_question_rows

_SHAPE_IMAGE_COUNT = 480


def benchmark_training(inputs: Inputs) -> None:
    directory = inputs.create_directory()
    home_rows = [row for path in list_home_files(SAMPLE_ROOT) for row in build_question_rows(SAMPLE_ROOT, path)]
    shape_rows = _write_shapes(directory, inputs.scale_count(_SHAPE_IMAGE_COUNT))
    cases = {"homes": ("questions", home_rows, SAMPLE_ROOT), "shapes": ("questions-nlvr", shape_rows, directory)}
    for name, (config, rows, image_directory) in cases.items():
        table = directory / f"{name}.json"
        table.write_text(json.dumps(rows))
        arguments = config, table, image_directory, inputs.create_directory()
        seconds = inputs.measure_call("baselines.questions:compare_epochs", *arguments).result
        wmir_seconds = seconds.pop("wmir")
        label = f"{name}: {len(rows):,} rows, {len({row['image'] for row in rows})} images"
        for baseline_name, baseline_seconds in seconds.items():
            print_row("Question network, an epoch", label, wmir_seconds, len(rows), baseline_name, baseline_seconds)


def _write_shapes(directory: Path, image_count: int) -> list[dict[str, object]]:
    """Return rows with one statement per image, as in NLVR."""
    random = Random(0)
    rows: list[dict[str, object]] = []
    for index in range(image_count):
        scene, truths = sample_statements(random, 1)
        draw_scene(scene).save(directory / f"{index}.png")
        rows += [{"image": f"{index}.png", "question": text, "answer": truth} for text, truth in truths.items()]
    return rows
