"""Time and peak memory of a full evaluation at the study's size and at ten times that, without a real model."""

import json
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.inputs import Inputs
from benchmarks.measurement import measure_call
from benchmarks.table import print_row

FRAMES_PER_HOME, OBJECTS_PER_FRAME, ENTITY_COUNT = 25, 8, 60


def write_homes(root: Path, row_count: int) -> None:
    """Write homes in the study's layout, with random boxes. A home's frames are links to one small image."""
    rng = np.random.default_rng(0)
    for home in range(max(1, row_count // (FRAMES_PER_HOME * OBJECTS_PER_FRAME))):
        directory = root / f"group{home % 10}/{home}"
        names = [f"images/Hall/normal/position_0/{home}_Hall_pos_0_{frame}.jpg" for frame in range(FRAMES_PER_HOME)]
        (directory / names[0]).parent.mkdir(parents=True)
        Image.new("RGB", (60, 60), (home % 256, home // 256, 0)).save(directory / names[0])
        for name in names[1:]:
            (directory / name).hardlink_to(directory / names[0])
        objects = []
        for entity in rng.integers(ENTITY_COUNT, size=OBJECTS_PER_FRAME).tolist():
            corners = (
                np.sort(rng.integers(600, size=(FRAMES_PER_HOME, 2, 2)), axis=1).reshape(FRAMES_PER_HOME, 4).tolist()
            )
            views = [
                {
                    "image": name.replace("/normal/", "/bounding_box/").replace("_pos_", "_bounding_box_pos_"),
                    "resolution": {"width": 600, "height": 600},
                    "bounding_box": dict(zip(("x1", "y1", "x2", "y2"), box, strict=True)),
                }
                for name, box in zip(names, corners, strict=True)
            ]
            objects.append({"assetType": f"Entity{entity}", "lexical_reference": ["object", "item"], "images": views})
        (directory / f"gen_{home}.json").write_text(json.dumps({"objects": objects}))


def benchmark_scale(inputs: Inputs) -> None:
    for row_count in map(inputs.scale_count, (80_000, 800_000)):
        directory = inputs.create_directory()
        write_homes(directory / "homes", row_count)
        evaluate_call = [
            "benchmarks.stub_model:run_evaluation",
            "--model.max_boxes=2",
            f"--data.root={directory / 'homes'}",
        ]
        commands = {
            "`evaluate`: build, check, ask, score and report": [*evaluate_call, f"--out={directory / 'all'}"],
            "`evaluate --data.limit 10000`, cached": [
                *evaluate_call,
                "--data.limit=10000",
                f"--out={directory / 'subset'}",
            ],
            "`report --threshold 0.25`": [
                "benchmarks.wmir_command:run_command",
                "report",
                str(directory / "all"),
                "--threshold=0.25",
            ],
        }
        for benchmark_name, (function, *arguments) in commands.items():
            print_row(
                benchmark_name,
                f"{row_count:,} rows",
                measure_call(function, *arguments, cache_directory=directory / "cache"),
            )
