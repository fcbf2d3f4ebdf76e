"""The interface of models that answer with boxes."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from PIL import Image

from wmir.answers import Target
from wmir.models.model import Model
from wmir.models.pretrained import Pretrained
from wmir.settings import ModelSettings, ScoringProtocol

DEFAULT_MAX_BOXES = 20


class Grounder(Model[list[Target]]):
    """A model of the grounding task. A prompt's target is the list of the objects that it denotes.

    Attributes:
        max_boxes: The maximum number of boxes in an answer under the instance protocol.
        presence_threshold: The score above which a box means that the object is present.
    """

    tasks = ("grounding",)
    shared_options = (*Model.shared_options, "max_boxes")
    presence_threshold: float = math.log(0.5)

    def __init__(self, settings: ModelSettings, devices: Sequence[torch.device], protocol: ScoringProtocol) -> None:
        super().__init__(settings, devices, protocol)
        self.max_boxes = settings.max_boxes or DEFAULT_MAX_BOXES

    @classmethod
    def get_defaults(cls, pretrained: Pretrained | None, settings: ModelSettings, answer_size: int) -> dict[str, Any]:
        """`max_boxes` rises to `answer_size`, unless each box costs decoding steps."""
        max_boxes = DEFAULT_MAX_BOXES if cls.generates_text else max(DEFAULT_MAX_BOXES, answer_size)
        return {"max_boxes": max_boxes} | super().get_defaults(pretrained, settings, answer_size)

    def preprocess_crop(self, crop: Image.Image, full_input: Any) -> Any:
        """Return `preprocess` of a part of the image whose `preprocess` is `full_input`."""
        return self.preprocess(crop)

    def can_locate(self, phrase: str) -> bool:
        """Return whether any image could get a box for `phrase`. Otherwise zoom takes no crops for it."""
        return True

    def list_labels(self) -> list[str] | None:
        """Return the labels of a closed-set model, or None if it takes any phrase."""
        return None

    def get_threshold(self) -> float:
        """Return the probability above which a box claims an object. Zoom uses `presence_threshold` regardless."""
        return math.exp(self.presence_threshold) if self.calibrated_threshold is None else self.calibrated_threshold
