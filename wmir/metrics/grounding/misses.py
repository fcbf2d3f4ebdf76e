"""Classifying the rows that did not match."""

from collections.abc import Mapping, Sequence
from typing import TypedDict, get_args

import pandas as pd

from wmir.boxes import EDGES, Box, compute_iou
from wmir.settings import Outcome

MISS_TYPES: tuple[Outcome, ...] = tuple(outcome for outcome in get_args(Outcome) if outcome != "match")

_MIN_LOOSE_IOU = 0.1
_MIN_OTHER_OBJECT_IOU = 0.5  # or the threshold, if that is lower
_MAX_CONFUSIONS = 20

type ImageObjects = Sequence[tuple[str, Box]]  # each annotated object's entity type and box


class MissCounts(TypedDict):
    """`misses` in `metrics.json`."""

    by_kind: dict[str, int]
    confusions: list[dict[str, str | int]]


def classify_box(box: Box | None, target: Box, objects: ImageObjects, threshold: float) -> tuple[Outcome, str]:
    """Return a row's outcome and, for "another_object", that object's entity type.

    >>> table, chair = (0.0, 0.0, 0.5, 0.5), (0.5, 0.5, 1.0, 1.0)
    >>> classify_box(chair, table, [("Table", table), ("Chair", chair)], 0.5)
    ('another_object', 'Chair')
    """
    if box is None:
        return "no_answer", ""
    target_iou = compute_iou(box, target)
    if target_iou > threshold:
        return "match", ""
    other_iou, entity = max(((compute_iou(box, other), entity) for entity, other in objects), default=(0.0, ""))
    if other_iou > max(target_iou, min(threshold, _MIN_OTHER_OBJECT_IOU)):
        return "another_object", entity
    # A box of one grid cell around a pen has almost no IoU with it, but contains its centre.
    center_x, center_y = (target[0] + target[2]) / 2, (target[1] + target[3]) / 2
    contains_center = box[0] <= center_x <= box[2] and box[1] <= center_y <= box[3]
    return "loose_box" if target_iou > _MIN_LOOSE_IOU or contains_center else "elsewhere", ""


def add_outcomes(rows: pd.DataFrame, objects: pd.DataFrame | None, threshold: float) -> pd.DataFrame:
    """Return scored `rows` with `outcome` and `mistaken_for`. Without `objects`, no outcome is "another_object"."""
    indices_by_image: Mapping[str, Sequence[int]] = {}
    if objects is not None:
        indices_by_image = objects.groupby("image").indices
        entities, boxes = objects["entity"].to_numpy(object), objects[EDGES].to_numpy(float)
    outcomes, other_entities = ["match"] * len(rows), [""] * len(rows)
    misses = rows.reset_index(drop=True).query("~match")
    current_image, image_objects = None, []
    for index, image, box, *target in misses[["image", "box", *EDGES]].itertuples(name=None):
        if image != current_image and image in indices_by_image:
            current_image, indices = image, indices_by_image[image]
            image_objects = list(zip(entities[indices], boxes[indices].tolist(), strict=True))
        outcomes[index], other_entities[index] = classify_box(box, tuple(target), image_objects, threshold)
    return rows.assign(outcome=outcomes, mistaken_for=other_entities)


def count_misses(rows: pd.DataFrame, lists_every_object: bool) -> MissCounts:
    """Return the number of misses of each type, and the most frequent confusions."""
    counts = rows["outcome"].value_counts()
    miss_types = [name for name in MISS_TYPES if lists_every_object or name != "another_object"]
    confusions = rows[rows["outcome"] == "another_object"].groupby(["entity", "mistaken_for"]).size()
    confusions = confusions.sort_values(ascending=False, kind="stable").head(_MAX_CONFUSIONS)
    return {
        "by_kind": {name: int(counts.get(name, 0)) for name in miss_types},
        "confusions": [
            {"asked": expected, "given": predicted, "rows": int(count)}
            for (expected, predicted), count in confusions.items()
        ],
    }
