"""The table that every grounding reader produces: one row per annotated object per image."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import batched
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from wmir.boxes import DECIMALS, EDGES, NO_BOX, Box
from wmir.data.dataset import Source
from wmir.settings import BoxFormat

ROWS_PER_TABLE = 10_000

# Rounding lets a box exceed the frame by this fraction of a side. Beyond it, its coordinates are on another scale,
# and clipping would invent a target.
_FRAME_TOLERANCE = 0.02


class Annotation(NamedTuple):
    """One object in one image. Texts that a source lacks are empty."""

    environment: str
    room: str
    image: str  # the frame without drawn boxes, relative to the image directory
    drawn_image: str  # the same frame with boxes; reported, never opened
    entity: str
    parent: str
    words: list[str]
    x1: float
    y1: float
    x2: float
    y2: float
    width: int  # the frame's size as the source states it, or 0
    height: int
    problem: str  # why this cannot be scored
    phrase: str = ""  # its prompt, if that is not its entity type
    in_pixels: bool = False  # its edges are still to be divided by the size of the image on disk
    split: str = ""  # if the source assigns one
    is_crowd: bool = False  # an area with many objects that are not annotated singly


_ARROW_TYPES = {
    str: pa.string(),
    list[str]: pa.list_(pa.string()),
    float: pa.float64(),
    int: pa.int64(),
    bool: pa.bool_(),
}
SCHEMA = pa.schema([(name, _ARROW_TYPES[annotation]) for name, annotation in Annotation.__annotations__.items()])


@dataclass(frozen=True, kw_only=True)
class GroundingSource(Source):
    """A source of `Annotation`s.

    Attributes:
        lists_every_object: Whether an image's annotations are complete, and not a sample of them.
        is_federated: Returns whether each image was checked for only some of the entity types.
        flattened: The same source with only the file name of each image, for when no path leads to an image.
        coco_path: The COCO file, if the source is one.
    """

    lists_every_object: bool = True
    is_federated: Callable[[], bool] = lambda: False
    flattened: GroundingSource | None = None
    coco_path: Path | None = None


def build_table(annotations: Sequence[Annotation]) -> pa.Table:
    columns = list(zip(*annotations, strict=True)) or [()] * len(SCHEMA)
    return pa.table([list(column) for column in columns], schema=SCHEMA)


def build_tables(annotations: Iterable[Annotation]) -> Iterator[pa.Table]:
    """Yield `annotations` as tables of at most `ROWS_PER_TABLE` rows."""
    return map(build_table, batched(annotations, ROWS_PER_TABLE, strict=False))


def build_annotation(
    environment: str,
    image: str,
    entity: str,
    numbers: Box | None,
    box_format: BoxFormat,
    size: tuple[int, int] | None,
    problem: str,
) -> Annotation:
    """Return the object whose box is `numbers` in `box_format`. `size` is the image's, if the source states it."""
    box, box_problem = _convert_box(numbers, box_format, size)
    problem = problem or box_problem
    if problem:
        box = NO_BOX
    width, height = size or (0, 0)
    in_pixels = box_format.endswith("pixels") and not size
    return Annotation(environment, "", image, "", entity, "", [], *box, width, height, problem, "", in_pixels)


def _convert_box(numbers: Box | None, box_format: BoxFormat, size: tuple[int, int] | None) -> tuple[Box, str]:
    """Return the edges and their problem or "". Pixels stay pixels without a `size`."""
    if not numbers:
        return NO_BOX, "box is missing or not four numbers"
    layout, _, unit = box_format.partition("_")
    a, b, c, d = box = numbers
    if layout == "xywh":
        box = a, b, a + c, b + d
    elif layout == "cxcywh":
        box = a - c / 2, b - d / 2, a + c / 2, b + d / 2
    if unit == "pixels" and max(box[2:]) <= 1 and min(box) >= 0 and any(edge % 1 for edge in box):
        return NO_BOX, "box is in fractions of the image, not in pixels"
    if layout != "xyxy" and min(c, d) < 0:
        return NO_BOX, "box is reversed"
    if box[0] == box[2] or box[1] == box[3]:
        return NO_BOX, "box has no area"
    if unit == "fractions":
        return validate_box(*box)
    return validate_pixel_box(box, *size) if size else (box, "")


def validate_box(x1: float, y1: float, x2: float, y2: float) -> tuple[Box, str]:
    """Return the box clipped to the frame and "", or `NO_BOX` and its problem."""
    if 0 <= x1 <= x2 <= 1 and 0 <= y1 <= y2 <= 1:
        return (x1, y1, x2, y2), ""
    edges = (x1, y1, x2, y2)
    if not all(map(math.isfinite, edges)):
        return NO_BOX, "box is not finite"
    if x1 > x2 or y1 > y2:
        return NO_BOX, "box is reversed"
    exceeds_frame = min(edges) < -_FRAME_TOLERANCE or max(edges) > 1 + _FRAME_TOLERANCE
    if exceeds_frame or min(x2, y2) <= 0 or max(x1, y1) >= 1:
        return NO_BOX, "box is outside the frame"
    return (max(x1, 0.0), max(y1, 0.0), min(x2, 1.0), min(y2, 1.0)), ""


def validate_pixel_box(box: Box, width: int, height: int) -> tuple[Box, str]:
    """Return `validate_box` of `box`, converted from pixels to fractions."""
    return validate_box(box[0] / width, box[1] / height, box[2] / width, box[3] / height)


def find_first_occurrences(targets: pd.DataFrame) -> np.ndarray:
    """Return each target's index or, if it repeats a row of a phrase table, the index of that row.

    Two people who describe one object with the same phrase make two rows, but not two objects.
    """
    indices = np.arange(len(targets))
    if "phrase" in targets and (has_phrase := (targets["phrase"] != "").to_numpy()).any():
        key_columns = ["image", "prompt", *EDGES]
        phrase_targets = targets[key_columns].assign(index=indices)[has_phrase]
        indices[has_phrase] = phrase_targets.groupby(key_columns)["index"].transform("first")
    return indices


def compute_areas(objects: pd.DataFrame) -> pd.Series:
    """Return each object's area as a fraction of its image."""
    return ((objects["x2"] - objects["x1"]) * (objects["y2"] - objects["y1"])).round(DECIMALS)
