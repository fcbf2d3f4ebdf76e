"""A grounder as every command queries it: with validated boxes, and optionally with zoom."""

import math
from contextlib import suppress
from functools import partial
from typing import Any

from wmir.answers import Answer
from wmir.boxes import is_in_fractions
from wmir.models.grounder import Grounder
from wmir.models.model import Model
from wmir.models.wrappers import guard_model
from wmir.settings import Zoom
from wmir.tasks.grounding.zoom.wrapper import ZoomWrapper

_MAX_SCORE = 1e-4  # a log-probability of 0, with rounding error


def wrap_grounder(
    grounder: Grounder, zoom: Zoom | None, batch_size: int | None = None, thread_count: int = 0
) -> Model[Any]:
    """For `batch_size` and `thread_count`, see `ZoomWrapper`."""
    max_boxes = None if grounder.protocol == "study" else grounder.max_boxes
    guarded_model = guard_model(grounder, partial(_validate_answer, max_boxes=max_boxes))
    if zoom in (None, "none"):
        return guarded_model
    return ZoomWrapper(guarded_model, grounder, zoom, batch_size, thread_count)


def _validate_answer(answer: Answer, max_boxes: int | None) -> Answer:
    """Return `answer` with float boxes and scores, at most `max_boxes`. Raise `ValueError` if either is invalid."""
    with suppress(AttributeError, TypeError, ValueError):
        boxes = tuple((float(x1), float(y1), float(x2), float(y2)) for x1, y1, x2, y2 in answer.boxes)
        scores = tuple(map(float, answer.scores)) or (0.0,) * len(boxes)
        has_valid_scores = len(scores) == len(boxes) and all(-math.inf < score <= _MAX_SCORE for score in scores)
        if has_valid_scores and all(map(is_in_fractions, boxes)):
            threshold = None if answer.threshold is None else float(answer.threshold)
            return Answer(str(answer.text), boxes[:max_boxes], scores[:max_boxes], (), str(answer.ignored), threshold)
    raise ValueError("an Answer with a sequence of boxes in fractions of the image and their log-probabilities")
