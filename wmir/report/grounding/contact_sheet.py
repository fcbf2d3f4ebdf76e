"""A dataset's annotated boxes on its images."""

import math
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from wmir.boxes import EDGES
from wmir.data.images import open_image
from wmir.hashing import hash_keys
from wmir.report.grounding.drawing import PALETTE, TARGET_STYLE, Overlay, add_caption, draw_close_up, draw_overlays

_FRAME_COUNT = 24
_FRAME_SIDE = 480
_COLUMN_COUNT = 4
_CELL_PADDING = 3
_MAX_ENTITIES = 100
_CLOSE_UP_COUNT = 5
_CLOSE_UP_SIDE = 128


def draw_frames(objects: pd.DataFrame, image_directory: Path) -> dict[str, Image.Image]:
    """Return images with all their boxes. Each is the one that adds the most entities that no earlier one has."""
    candidates = objects[["image", "entity"]].drop_duplicates()
    candidates = candidates.iloc[hash_keys(candidates["image"].tolist(), "contact sheet", 0).argsort(kind="stable")]
    styles = dict(zip(objects["entity"].value_counts().index, cycle(PALETTE)))
    frames: dict[str, Image.Image] = {}
    uncovered = candidates
    while len(frames) < _FRAME_COUNT and len(candidates):
        image = (uncovered if len(uncovered) else candidates)["image"].value_counts(sort=False).idxmax()
        image_objects = objects[objects["image"] == image].sort_values("area", ascending=False)
        overlays = [
            Overlay(tuple(box), styles[entity], entity)
            for entity, *box in image_objects[["entity", *EDGES]].to_numpy().tolist()
        ]
        frames[image] = draw_overlays(open_image(image_directory / image), overlays, _FRAME_SIDE)
        candidates = candidates[candidates["image"] != image]
        uncovered = uncovered[~uncovered["entity"].isin(image_objects["entity"])]
    return frames


def build_contact_sheet(frames: Mapping[str, Image.Image]) -> Image.Image:
    """Return `frames` in a grid, each above its file name."""
    cells = [add_caption(frame, [Path(image).name]) for image, frame in frames.items()]
    cell_width = max(cell.width for cell in cells) + 2 * _CELL_PADDING
    cell_height = max(cell.height for cell in cells) + 2 * _CELL_PADDING
    size = cell_width * min(len(cells), _COLUMN_COUNT), cell_height * math.ceil(len(cells) / _COLUMN_COUNT)
    sheet = Image.new("RGB", size, "white")
    for index, cell in enumerate(cells):
        row, column = divmod(index, _COLUMN_COUNT)
        sheet.paste(cell, (column * cell_width + _CELL_PADDING, row * cell_height + _CELL_PADDING))
    return sheet


def draw_close_ups(objects: pd.DataFrame, image_directory: Path) -> dict[str, list[tuple[str, Image.Image]]]:
    """Return, for each frequent entity, some of its objects from the smallest to the largest, with their images."""

    def draw_entity(entity_objects: pd.DataFrame) -> list[tuple[str, Image.Image]]:
        indices = np.unique(np.linspace(0, len(entity_objects) - 1, _CLOSE_UP_COUNT).round().astype(int))
        selected = entity_objects.sort_values("area", kind="stable").iloc[indices]
        close_ups = []
        for name, x1, y1, x2, y2 in selected[["image", *EDGES]].to_numpy().tolist():
            image, box = open_image(image_directory / name), (x1, y1, x2, y2)
            close_ups.append((name, draw_close_up(image, box, [Overlay(box, TARGET_STYLE)], _CLOSE_UP_SIDE, 1.6)))
        return close_ups

    entities = objects["entity"].value_counts().index[:_MAX_ENTITIES]
    groups = map(objects.groupby("entity").get_group, entities)
    with ThreadPoolExecutor() as executor:
        return dict(zip(entities, executor.map(draw_entity, groups), strict=True))
