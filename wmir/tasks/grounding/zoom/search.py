"""The crops that each strategy queries for one phrase in one image. A strategy sees no target and no other query."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

from wmir.answers import Answer
from wmir.boxes import Box, compute_area
from wmir.phrases import find_parent
from wmir.settings import Zoom
from wmir.tasks.grounding.windows import (
    FULL_IMAGE,
    MAX_SIDE_IN_CROP,
    ImageSize,
    compute_longer_side,
    find_parent_window,
    find_refinement_window,
    list_tiles,
)
from wmir.tasks.grounding.zoom.fusion import Detection, fuse_answers

# These two save `auto` a fifth of its passes, at almost no loss on the rendered homes' validation split.
_LARGE_BOX_SCORE_MARGIN = math.log(5)
_AUTO_MAX_REFINED_AREA = 0.0025


class CropQuery(NamedTuple):
    window: Box
    phrase: str


@dataclass
class Search:
    """One phrase in one image.

    Attributes:
        presence_threshold: The grounder's.
        answers: The answer of each query so far, with boxes as fractions of its window.
    """

    phrase: str
    size: ImageSize
    presence_threshold: float
    answers: dict[CropQuery, Answer] = field(default_factory=dict)

    def list_detections(self) -> list[Detection]:
        """Return the phrase's boxes so far, best first."""
        answers = {query.window: answer for query, answer in self.answers.items() if query.phrase == self.phrase}
        return fuse_answers(answers, self.size)

    def build_answer(self, max_boxes: int) -> Answer:
        """Return the fused answer, with the text of the query that gave its first box."""
        detections = self.list_detections()[:max_boxes]
        first_window = detections[0].window if detections else FULL_IMAGE
        return replace(
            self.answers[CropQuery(first_window, self.phrase)],
            boxes=tuple(detection.box for detection in detections),
            scores=tuple(detection.score for detection in detections),
            crops=tuple(query.window for query in self.answers if query.window != FULL_IMAGE),
        )


def _query_full_image(search: Search) -> list[CropQuery]:
    return [CropQuery(FULL_IMAGE, search.phrase)]


def _query_full_image_with_parent(search: Search) -> list[CropQuery]:
    return [CropQuery(FULL_IMAGE, phrase) for phrase in (search.phrase, find_parent(search.phrase)) if phrase]


def _query_parent_windows(search: Search) -> list[CropQuery]:
    """Crop around the first box of the phrase's parent, and around each further one above the presence threshold."""
    answer = search.answers.get(CropQuery(FULL_IMAGE, find_parent(search.phrase) or ""), Answer(""))
    boxes = [
        box for rank, box in enumerate(answer.boxes) if rank == 0 or answer.scores[rank] > search.presence_threshold
    ]
    return [CropQuery(window, search.phrase) for box in boxes if (window := find_parent_window(box, search.size))]


def _query_tiles(search: Search) -> list[CropQuery]:
    return [CropQuery(window, search.phrase) for window in list_tiles(search.size)]


def _query_if_not_found(search: Search) -> list[CropQuery]:
    """Unless the object has been found, crop around its parent or, without one, every tile.

    Crops do not improve a large box, so it counts as found at a lower score.
    """
    if detections := search.list_detections():
        is_large = compute_longer_side(detections[0].box, search.size) > MAX_SIDE_IN_CROP
        min_score = search.presence_threshold - (_LARGE_BOX_SCORE_MARGIN if is_large else 0)
        if detections[0].score > min_score:
            return []
    return _query_parent_windows(search) or _query_tiles(search)


def _query_refinement_windows(search: Search, max_area: float = 1.0) -> list[CropQuery]:
    """Crop around small boxes: those above the presence threshold and below `max_area`, or else the first."""
    queries = []
    for rank, (box, score, _) in enumerate(search.list_detections()):
        needs_refinement = compute_area(box) < max_area if score > search.presence_threshold else rank == 0
        if needs_refinement and (window := find_refinement_window(box, search.size)):
            queries.append(CropQuery(window, search.phrase))
    return queries


# Each round's queries follow from the answers of the earlier rounds.
ROUNDS: dict[Zoom, tuple[Callable[[Search], list[CropQuery]], ...]] = {
    "refine": (_query_full_image, _query_refinement_windows),
    "parent": (_query_full_image_with_parent, _query_parent_windows),
    "tiles": (_query_full_image, _query_tiles),
    "auto": (
        _query_full_image_with_parent,
        _query_if_not_found,
        partial(_query_refinement_windows, max_area=_AUTO_MAX_REFINED_AREA),
    ),
}
