"""Every annotated object of a source, with the properties that depend on its image file."""

import posixpath
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from wmir.boxes import EDGES, NO_BOX
from wmir.data.grounding.discovery import select_image_directory
from wmir.data.images import check_images
from wmir.data.limits import MAX_PHRASE_LENGTH
from wmir.data.schema import GroundingSource, compute_areas, validate_pixel_box
from wmir.data.splits import assign_row_splits
from wmir.errors import WmirError
lazy from wmir.data.builder import load_annotations

_ASPECT_TOLERANCE = 0.02


class SourceObjects(NamedTuple):
    """A source with its image directory selected, its `objects` with `split` and `area`, and its crowd regions."""

    source: GroundingSource
    objects: pd.DataFrame
    crowds: pd.DataFrame


def load_objects(source: GroundingSource, split_seed: int) -> SourceObjects:
    """Read `source`, and convert every box to fractions of its image."""
    objects = load_annotations(source)
    _require_short_texts(objects, source.root)
    is_valid = objects["problem"] == ""
    if source.other_image_directories or source.flattened:
        directories = [source.image_directory, *source.other_image_directories]
        directory = select_image_directory(directories, objects.loc[is_valid, "image"].unique())
        if not directory and source.flattened and _can_flatten(objects["image"].unique(), directories):
            return load_objects(source.flattened, split_seed)
        source = replace(source, image_directory=directory or source.image_directory)
    if (is_in_pixels := is_valid & objects["in_pixels"]).any():
        objects.loc[is_in_pixels, [*EDGES, "problem"]] = _convert_to_fractions(objects[is_in_pixels], source)

    crowds = objects[objects["is_crowd"] & (objects["problem"] == "")].reset_index(drop=True)
    if objects["is_crowd"].any():
        objects = objects[~objects["is_crowd"]].reset_index(drop=True)
    if objects.empty:
        raise WmirError(f"{source.root} lists only crowd regions, and no object")
    objects["split"] = assign_row_splits(objects, source.root, split_seed)
    objects["area"] = compute_areas(objects)
    return SourceObjects(source, objects, crowds)


def _require_short_texts(objects: pd.DataFrame, root: str) -> None:
    for column in ("phrase", "entity", "parent"):
        if (lengths := objects[column].str.len()).max() > MAX_PHRASE_LENGTH:
            text = objects[column][lengths.idxmax()]
            raise WmirError(f"{root}: the {column} {text[:40]!r}... has more than {MAX_PHRASE_LENGTH:,} characters")


def _can_flatten(images: Sequence[str], directories: Sequence[Path]) -> bool:
    """Return whether the file names of `images` are distinct, and are found in one of `directories`."""
    file_names = list(map(posixpath.basename, images))
    return len(set(file_names)) == len(file_names) and select_image_directory(directories, file_names) is not None


def _convert_to_fractions(objects: pd.DataFrame, source: GroundingSource) -> pd.DataFrame:
    """Return the edges and the problem of boxes in pixels of an image whose size the source does not state."""
    checks = check_images(source.image_directory, objects["image"].unique().tolist(), decode=False)
    image_properties = checks.loc[objects["image"], ["width", "height", "problem"]].to_numpy().tolist()
    results = []
    for pixel_box, (width, height, problem) in zip(objects[EDGES].to_numpy().tolist(), image_properties, strict=True):
        box, problem = (NO_BOX, problem) if problem else validate_pixel_box(pixel_box, width, height)
        results.append((*box, problem))
    return pd.DataFrame(results, objects.index, [*EDGES, "problem"])


def check_object_images(objects: pd.DataFrame, source: GroundingSource) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return `objects` with their images' problems and with `cut`, and the result of `check_images`."""
    checks = check_images(source.image_directory, objects.loc[objects["problem"] == "", "image"].unique().tolist())
    actual = checks.reindex(objects["image"]).set_axis(objects.index)
    has_stated_size = objects["width"] > 0
    width = objects["width"].where(has_stated_size, actual["width"]).astype(float)
    height = objects["height"].where(has_stated_size, actual["height"]).astype(float)

    # A frame may have been scaled since it was annotated, but not cropped or rotated.
    has_same_aspect = np.isclose(
        width * actual["height"].astype(float), height * actual["width"].astype(float), rtol=_ASPECT_TOLERANCE
    )
    problems = objects["problem"].where(objects["problem"] != "", actual["problem"])
    has_conflict = (problems == "") & ~has_same_aspect
    problems[has_conflict] = [
        _describe_size_conflict(stated_width, stated_height, checks.loc[image])
        for image, stated_width, stated_height in objects.loc[has_conflict, ["image", "width", "height"]].to_numpy()
    ]

    # The study's boxes end one pixel short of the frame's edge.
    end_margin = 1.5 if source.protocol == "study" else 0.5
    is_cut = (objects["x1"] * width < 0.5) | ((1 - objects["x2"]) * width < end_margin)
    is_cut |= (objects["y1"] * height < 0.5) | ((1 - objects["y2"]) * height < end_margin)
    return objects.assign(problem=problems, cut=is_cut), checks


def _describe_size_conflict(stated_width: int, stated_height: int, check: pd.Series) -> str:
    conflict = (
        f"stated resolution contradicts the image's shape ({stated_width}x{stated_height} stated, "
        f"{check['width']}x{check['height']} upright)"
    )
    if check["is_rotated"]:
        return f"{conflict}: remove its EXIF orientation if the boxes refer to the stored pixels"
    return conflict
