"""One ranked list of boxes from the answers for an image and its crops."""

import math
from collections.abc import Collection, Mapping
from typing import NamedTuple

from wmir.answers import Answer
from wmir.boxes import Box, compute_area, compute_intersection, compute_iou, convert_from_window
from wmir.tasks.grounding.windows import FULL_IMAGE, MAX_SIDE_IN_CROP, MAX_SMALL_SIDE, ImageSize, compute_longer_side

_SAME_OBJECT_IOU = 0.5
_EDGE_MARGIN = 0.02  # of a window's side. Kosmos-2's outermost cell centres lie within it.
_SCORE_TOLERANCE = 2.0  # in log-probability


class Detection(NamedTuple):
    """A box in the full image, its log-probability, and the window that it came from."""

    box: Box
    score: float
    window: Box


def fuse_answers(answers: Mapping[Box, Answer], size: ImageSize) -> list[Detection]:
    """Return one detection per object in `answers`, which are by window, best first.

    An object's probability is the mean over all the windows that cover it, with 0 from those without a box for it.
    So a box from one crop alone scores lower than one that the full image confirms.
    """
    detections = [
        Detection(convert_from_window(box, window), score, window)
        for window, answer in answers.items()
        for box, score in zip(answer.boxes, answer.scores, strict=True)
    ]
    if len(answers) == 1:
        return detections
    detections = [detection for detection in detections if _covers_box(detection.window, detection.box, size)]
    detections.sort(key=lambda detection: -detection.score)
    fused = [_fuse_cluster(cluster, answers.keys(), size) for cluster in _cluster_detections(detections, size)]
    return sorted(fused, key=lambda detection: (-detection.score, compute_area(detection.window)))


def _cluster_detections(detections: list[Detection], size: ImageSize) -> list[list[Detection]]:
    """Group `detections`, which are best first, by object. A cluster has at most one detection per window."""
    clusters: list[list[Detection]] = []
    for detection in detections:
        candidates = (
            cluster
            for cluster in clusters
            if _boxes_overlap(cluster[0].box, detection.box)
            and all(member.window != detection.window for member in cluster)
        )
        nearest = max(candidates, key=lambda cluster: compute_iou(cluster[0].box, detection.box), default=None)
        if nearest and _is_same_object(nearest[0].box, detection.box, size):
            nearest.append(detection)
        else:
            clusters.append([detection])
    return clusters


def _covers_box(window: Box, box: Box, size: ImageSize) -> bool:
    """Return whether `window` counts for `box`. A crop does not if the box is large, or touches an inner edge."""
    if window == FULL_IMAGE:
        return True
    left, top, right, bottom = window
    margin_x, margin_y = _EDGE_MARGIN * (right - left), _EDGE_MARGIN * (bottom - top)
    return (
        (left == 0 or box[0] > left + margin_x)
        and (top == 0 or box[1] > top + margin_y)
        and (right == 1 or box[2] < right - margin_x)
        and (bottom == 1 or box[3] < bottom - margin_y)
        and compute_longer_side(box, size) < MAX_SIDE_IN_CROP
    )


def _boxes_overlap(a: Box, b: Box) -> bool:
    return a[0] < b[2] and b[0] < a[2] and a[1] < b[3] and b[1] < a[3]


def _is_same_object(a: Box, b: Box, size: ImageSize) -> bool:
    """A coarse box around a small object has a low IoU with a precise one, but contains it."""
    if compute_iou(a, b) > _SAME_OBJECT_IOU:
        return True
    are_small = max(compute_longer_side(a, size), compute_longer_side(b, size)) < MAX_SMALL_SIDE
    return are_small and compute_intersection(a, b) > min(compute_area(a), compute_area(b)) / 2


def _fuse_cluster(cluster: list[Detection], windows: Collection[Box], size: ImageSize) -> Detection:
    """The box comes from the smallest window whose score is within `_SCORE_TOLERANCE` of the best."""
    best_score = cluster[0].score
    candidates = (detection for detection in cluster if detection.score >= best_score - _SCORE_TOLERANCE)
    selected = min(candidates, key=lambda detection: compute_area(detection.window))
    covering_windows = {detection.window for detection in cluster}
    covering_windows |= {window for window in windows if _covers_box(window, selected.box, size)}
    relative_probability = sum(math.exp(detection.score - best_score) for detection in cluster)
    return selected._replace(score=best_score + math.log(relative_probability / len(covering_windows)))
