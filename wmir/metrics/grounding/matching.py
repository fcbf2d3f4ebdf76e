"""The two protocols: which of an answer's boxes each target is scored against."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from wmir.boxes import Box, compute_area, compute_intersection, compute_iou


class Pairing(NamedTuple):
    """One target's result.

    Attributes:
        box: The box that it is scored against, if any.
        iou: Their IoU, or 0.
        best_iou: The target matches at exactly the thresholds below this. It is `iou`, except under the
            study's protocol, whose choice of box depends on the threshold.
    """

    box: Box | None = None
    iou: float = 0.0
    best_iou: float = 0.0


def pair_instances(
    boxes: Sequence[Box],
    targets: Sequence[Box],
    crowds: Sequence[Box] = (),
    skipped_count: int = 0,
    threshold: float = 0.5,
) -> list[Pairing]:
    """Pair n targets one to one with the first n boxes, highest IoU first.

    Ties go to the earlier box, then to the earlier target. Boxes on `crowds` are not among the first n. Each of
    `skipped_count` objects, whose boxes are unknown, admits one more box.

    >>> left, right = (0.0, 0.0, 0.5, 1.0), (0.5, 0.0, 1.0, 1.0)
    >>> [pairing.iou for pairing in pair_instances([right, right, left], [left, right])]
    [0.0, 1.0]
    """
    if len(crowds):
        boxes = _drop_crowd_boxes(boxes, targets, crowds, threshold)
    candidates = sorted(
        (-compute_iou(box, target), box_index, target_index)
        for box_index, box in enumerate(boxes[: len(targets) + skipped_count])
        for target_index, target in enumerate(targets)
    )
    pairings = [Pairing()] * len(targets)
    paired_indices = set()
    for negative_iou, box_index, target_index in candidates:
        if box_index not in paired_indices and pairings[target_index].box is None:
            paired_indices.add(box_index)
            pairings[target_index] = Pairing(boxes[box_index], abs(negative_iou), abs(negative_iou))
    return pairings


def _drop_crowd_boxes(
    boxes: Sequence[Box], targets: Sequence[Box], crowds: Sequence[Box], threshold: float
) -> list[Box]:
    """Drop the boxes that COCO's evaluation ignores: those that match no free target, and lie mostly in a crowd."""
    free_targets, remaining_boxes = list(targets), []
    for box in boxes:
        best_target = max(free_targets, key=partial(compute_iou, box), default=None)
        area = compute_area(box)
        if best_target is not None and compute_iou(box, best_target) > threshold:
            free_targets.remove(best_target)
        elif area and any(compute_intersection(box, crowd) / area > threshold for crowd in crowds):
            continue
        remaining_boxes.append(box)
    return remaining_boxes


def pair_as_study(boxes: Sequence[Box], target: Box, threshold: float) -> Pairing:
    """Pair `target` with the first of `boxes` that matches it, or else with the last."""
    if not boxes:
        return Pairing()
    ious = [compute_iou(box, target) for box in boxes]
    index = next((index for index, iou in enumerate(ious) if iou > threshold), -1)
    return Pairing(boxes[index], ious[index], max(ious))
