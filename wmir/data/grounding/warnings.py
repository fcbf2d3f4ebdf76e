"""Rows that can be scored, but whose annotations may be wrong."""

import pandas as pd

from wmir.boxes import EDGES
from wmir.data.names import fold_name

_FULL_IMAGE_AREA = 0.98
_MIN_PIXEL_THICKNESS = 1.5


def find_annotation_warnings(objects: pd.DataFrame, images: pd.DataFrame) -> pd.DataFrame:
    """Return one row per object and warning, with the object's index and the columns of `Benchmark.skipped`."""
    digests = objects["image"].map(images["digest"])
    widths = (objects["x2"] - objects["x1"]) * objects["image"].map(images["width"])
    heights = (objects["y2"] - objects["y1"]) * objects["image"].map(images["height"])
    entity_types = objects["entity"].mask(objects["entity"] == objects["phrase"])
    types_by_box = entity_types.groupby([objects[column] for column in ("image", *EDGES)])
    spellings = objects["entity"].groupby(objects["entity"].map(fold_name))
    training_entities = objects.loc[objects["split"] == "train", "entity"]
    is_duplicate = objects.duplicated(["image", "entity", *EDGES]) & (objects["phrase"] == "")
    masks = {
        "box is listed twice for one entity": is_duplicate,
        "one box has two entity types": types_by_box.transform("nunique") > 1,
        "box is at most one pixel thick": (widths < _MIN_PIXEL_THICKNESS) | (heights < _MIN_PIXEL_THICKNESS),
        "box covers the whole image": objects["area"] > _FULL_IMAGE_AREA,
        "the same image is in two splits": objects["split"].groupby(digests).transform("nunique") > 1,
        "entity is spelt in two ways": spellings.transform("nunique") > 1,
        "entity is not in the train split": ~objects["entity"].isin(training_entities) & (len(training_entities) > 0),
    }
    columns = ["environment", "image", "entity"]
    return pd.concat([objects.loc[mask, columns].assign(problem=warning) for warning, mask in masks.items()])
