"""A destination's obstacles, from a frozen detector."""

from collections.abc import Sequence

import torch
from torchvision.transforms.functional import to_pil_image

import wmir
from wmir.hashing import hash_json
from wmir.models.detector.grounder import Detector
from wmir.models.placement.inputs import DETECTOR_SIDE
from wmir.models.pretrained import find_pretrained
from wmir.settings import ModelSettings

BOX_WIDTH = 5  # of an obstacle's values: its box's centre and size, and its probability. Its features follow

_OBSTACLE_COUNT = 6


class ObstacleDetector:
    """The detector `settings.pretrained`, as a `vision_encoder`.

    Attributes:
        feature_width: The number of an obstacle's features.
        version: A hash of all that its output depends on.
    """

    def __init__(self, settings: ModelSettings, devices: Sequence[torch.device]) -> None:
        weights = {"pretrained": settings.pretrained, "revision": settings.revision}
        detector_settings = ModelSettings(**weights, precision=settings.precision, image_size=DETECTOR_SIDE)  # type: ignore[arg-type]
        self._detector = Detector(detector_settings, devices, "instance")
        self.feature_width: int = self._detector.network.config.hidden_size
        weights_version = find_pretrained(str(settings.pretrained), settings.revision).compute_version()
        self.version = hash_json([weights_version, settings.precision, _OBSTACLE_COUNT, wmir.__version__])

    def __call__(self, pixels: torch.Tensor) -> torch.Tensor:
        """Return [images, obstacles, values] for uint8 `pixels`."""
        inputs = [self._detector.preprocess(to_pil_image(image)) for image in pixels.cpu()]
        return self._detector.describe_regions(inputs, _OBSTACLE_COUNT)
