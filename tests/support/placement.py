"""Small placements: an obstacle on one side of the destination is hit by an object that extends to that side."""

from itertools import product

import numpy as np
from PIL import Image

from tests.support.questions import write_rows
from wmir.settings import DataSettings, FitSettings, ModelSettings, TrainSettings

OBSTACLES = ("vase", "mug", "book")  # red, green and blue
SIDE = 32


def write_view(directory, name, seed, side_index, channel):
    random = np.random.default_rng(seed)
    pixels = random.integers(0, 100, (SIDE, SIDE, 3), np.uint8)
    depth = np.full((SIDE, SIDE), 800, np.uint16) + random.integers(0, 2, (SIDE, SIDE), np.uint16)
    block = slice(8, 24), slice(2 + 18 * side_index, 12 + 18 * side_index)
    pixels[*block, channel] += 150
    depth[block] -= 100
    directory.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(directory / f"{name}.png")
    Image.fromarray(depth).save(directory / f"{name}-depth.png")


def build_rows(directory, home_count=12):
    rows = []
    for home in range(home_count):
        for side in (0, 1):
            write_view(directory / str(home), f"object{side}", [home, side, 0], side, 0)
            write_view(directory / str(home), f"table{side}", [home, side, 1], side, (home + side) % 3)
        for side, object_side in product((0, 1), repeat=2):
            obstacle = OBSTACLES[(home + side) % 3] if side == object_side else ""
            row = {"image": f"{home}/table{side}.png", "depth": f"{home}/table{side}-depth.png"}
            row |= {
                "object_image": f"{home}/object{object_side}.png",
                "object_depth": f"{home}/object{object_side}-depth.png",
            }
            row |= {"collision": bool(obstacle), "obstacle": obstacle, "environment": home}
            event = f"hit the {obstacle}" if obstacle else "land safely"
            rows += [row | {"caption": f"{subject} will {event}."} for subject in ("It", "The plate")]
    return rows


def write_placements(directory, home_count=12):
    return write_rows(directory / "placements.jsonl", build_rows(directory, home_count))


def build_model_settings(detector, **options):
    return ModelSettings(
        "placement_network", detector.pretrained, precision="fp32", image_size=SIDE, channels=32, **options
    )


def build_train_settings(root, output_directory, model, steps):
    fit = FitSettings(steps=steps, validate_every=steps, batch_size=8, learning_rate=1e-2, optimizer="muon")
    return TrainSettings(
        model, DataSettings(str(root)), accelerator="cpu", out=str(output_directory), train=fit, task="placement"
    )
