"""The values that pass between data, models and metrics."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from wmir.boxes import Box


class Query(NamedTuple):
    """One model input. `image` is a path relative to the dataset's image directory."""

    image: str
    prompt: str


@dataclass(frozen=True)
class Answer:
    """A model's output for one query.

    Attributes:
        text: The raw output. For a detector, the label that the phrase selected.
        boxes: Zero or more boxes, best first.
        scores: The log-probability of each box, or of the text.
        crops: The windows of the image that zoom passed to the model, in addition to the full image.
        ignored: The words of the prompt that a detector's label does not cover, or that a network does not know.
        threshold: The probability above which these boxes claim that the object is present, if not the model's.
        attention: For each reasoning step of a question network, the weight of each of the prompt's words. For a
            placement, the rows of a map of the destination.
        neighbors: The training captions that a placement's was retrieved from, each with its fraction of the weight.
    """

    text: str
    boxes: tuple[Box, ...] = ()
    scores: tuple[float, ...] = ()
    crops: tuple[Box, ...] = ()
    ignored: str = ""
    threshold: float | None = None
    attention: tuple[tuple[float, ...], ...] = ()
    neighbors: tuple[tuple[str, float], ...] = ()

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> Self:
        """Return the answer whose fields JSON stored as `values`."""
        boxes = tuple((x1, y1, x2, y2) for x1, y1, x2, y2 in values["boxes"])
        crops = tuple((x1, y1, x2, y2) for x1, y1, x2, y2 in values["crops"])
        scores = tuple(values["scores"])
        attention = tuple(map(tuple, values.get("attention", ())))
        neighbors = tuple((caption, weight) for caption, weight in values.get("neighbors", ()))
        ignored, threshold = values.get("ignored", ""), values.get("threshold")
        return cls(values["text"], boxes, scores, crops, ignored, threshold, attention, neighbors)

    def to_json(self) -> dict[str, Any]:
        """Return the fields, without empty `attention` and `neighbors`."""
        return {name: value for name, value in vars(self).items() if value or name not in ("attention", "neighbors")}


class Target(NamedTuple):
    """An object that a phrase denotes. Targets sort from left to right."""

    box: Box
    entity: str


type TargetsByPrompt = dict[str, list[Target]]  # of one image; the list is empty for an absent object
