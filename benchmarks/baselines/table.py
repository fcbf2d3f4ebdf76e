"""The object table of a directory of homes, built by wmir and by a baseline script that validates nothing."""

import json
import os
import re
import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from wmir.data.benchmark import load_benchmark
from wmir.data.grounding.objects import load_objects
from wmir.data.sources import find_source
from wmir.settings import DataSettings

_REPEAT_COUNT = 5


def build_baseline_table(root: Path) -> pd.DataFrame:
    rows = []

    def collect_rows(objects: list[dict[str, Any]], parent: str, directory: str, home: str) -> None:
        for annotated_object in objects:
            entity = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", annotated_object["assetType"])
            for view in annotated_object.get("images", []):
                box, size, drawn_image = view["bounding_box"], view["resolution"], f"{directory}/{view['image']}"
                rows.append(
                    {
                        "environment": home,
                        "room": view["image"].split("/")[1],
                        "image": drawn_image.replace("/bounding_box/", "/normal/").replace(
                            "_bounding_box_pos_", "_pos_"
                        ),
                        "drawn_image": drawn_image,
                        "entity": entity,
                        "parent": parent,
                        "words": annotated_object.get("lexical_reference", []),
                        "x1": box["x1"] / size["width"],
                        "y1": box["y1"] / size["height"],
                        "x2": (box["x2"] + 1) / size["width"],
                        "y2": (box["y2"] + 1) / size["height"],
                    }
                )
            collect_rows(annotated_object.get("children", []), entity, directory, home)

    for path in sorted(root.glob("*/*/gen_*.json"), key=str):
        collect_rows(
            json.loads(path.read_bytes())["objects"], "", path.parent.relative_to(root).as_posix(), path.stem[4:]
        )
    table = pd.DataFrame(rows)
    homes = table["environment"].unique()
    splits = np.random.default_rng(0).choice(["train", "validation", "test"], len(homes), p=[0.7, 0.15, 0.15])
    area = (table["x2"] - table["x1"]) * (table["y2"] - table["y1"])
    return table.assign(area=area, split=table["environment"].map(dict(zip(homes, splits, strict=True))))


def compare_builders(root: str) -> tuple[int, dict[str, float]]:
    """Return the row count and each method's median seconds. The two tables must be equal."""
    settings, times = DataSettings(root=root), dict[str, list[float]]()

    def time_builder(name: str, build_table: Callable[[], pd.DataFrame]) -> pd.DataFrame:
        start_time = time.perf_counter()
        table = build_table()
        times.setdefault(name, []).append(time.perf_counter() - start_time)
        return table

    for _ in range(_REPEAT_COUNT):
        shutil.rmtree(os.environ["HF_DATASETS_CACHE"])
        for name in ("Building the table", "The same, cached"):
            actual = time_builder(name, lambda: load_objects(find_source(settings), 0).objects)
        expected = time_builder("baseline", lambda: build_baseline_table(Path(root))).drop(columns=["words", "split"])
    pd.testing.assert_frame_equal(actual[expected.columns], expected)
    time_builder("benchmark", lambda: load_benchmark(settings).rows)
    return len(actual), {name: float(np.median(durations)) for name, durations in times.items()}
