"""From RGB-D views to the tensors that a placement network reads."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from PIL import Image
from scipy.ndimage import distance_transform_edt
from torchvision.transforms.functional import pil_to_tensor

from wmir.data.placement.views import PlacementInputs, RgbdView

DETECTOR_SIDE = 224

_SLOPE_STRIDE = 4  # pixels; over fewer, the rounding of depth to millimetres dominates a slope
_HEIGHT_SCALES = (0.03, 0.25)  # as fractions of the camera's height above the surface
_CENTER_FRACTION = 0.12


class ViewTensors(NamedTuple):
    """A view's uint8 `colour` [3, side, side], and its float32 `heights` [1, side, side] from `compute_heights`."""

    colour: torch.Tensor
    heights: torch.Tensor


@dataclass(frozen=True, eq=False)
class SceneTensors:
    """`PlacementInputs`, preprocessed. `depth_kinds` has the `has_precise_depth` of its views."""

    destination: ViewTensors
    objects: Mapping[str, ViewTensors]
    detector_pixels: torch.Tensor
    depth_kinds: frozenset[bool]

    @property
    def nbytes(self) -> int:
        views = self.destination, *self.objects.values()
        return self.detector_pixels.nbytes + sum(tensor.nbytes for view in views for tensor in view)


def preprocess_scene(inputs: PlacementInputs, side: int) -> SceneTensors:
    """A destination's surface is at its centre. An object's view is mostly background, which is its surface."""

    def convert_view(view: RgbdView, surface_fraction: float) -> ViewTensors:
        heights = compute_heights(_resize_depth(view.depth, side), surface_fraction)
        return ViewTensors(_resize_colour(view.image, side), torch.tensor(heights[None], dtype=torch.float32))

    return SceneTensors(
        convert_view(inputs.destination, _CENTER_FRACTION),
        {prompt: convert_view(view, 1) for prompt, view in inputs.objects.items()},
        _resize_colour(inputs.destination.image, DETECTOR_SIDE),
        frozenset(view.has_precise_depth for view in (inputs.destination, *inputs.objects.values())),
    )


def compute_heights(depth: np.ndarray, surface_fraction: float) -> np.ndarray:
    """Return each pixel's height above the surface, as a fraction of the camera's.

    The height needs neither the camera's parameters nor the unit of `depth`. On a plane, 1 / depth is ax + by + c,
    and parallel planes share a / c and b / c. Their medians so give the direction of most of the view's surfaces.
    The surface's level is the median within the central `surface_fraction` of both sides.
    """
    side, stride = len(depth), _SLOPE_STRIDE
    y, x = np.meshgrid(*[np.arange(side, dtype=np.float32) - side / 2] * 2, indexing="ij")
    samples = 1 / depth[::stride, ::stride]
    y_slopes, x_slopes = np.gradient(samples, stride)
    offsets = samples - x_slopes * x[::stride, ::stride] - y_slopes * y[::stride, ::stride]
    offsets = np.maximum(offsets, 1e-3 * samples)
    distances = depth * (1 + np.median(x_slopes / offsets) * x + np.median(y_slopes / offsets) * y)
    margin = int(side * (1 - surface_fraction) / 2)
    center = slice(margin, side - margin)
    return 1 - distances / max(np.median(distances[center, center]), 1e-3 * depth.min())


class ViewBatch(NamedTuple):
    """Network inputs: `colour` from -1 to 1, and `relief` with the heights at a fine and a coarse scale."""

    colour: torch.Tensor
    relief: torch.Tensor

    @classmethod
    def stack_views(cls, views: Sequence[ViewTensors], device: torch.device) -> Self:
        colour, heights = (torch.stack(tensors).to(device) for tensors in zip(*views, strict=True))
        relief = torch.cat([heights / scale for scale in _HEIGHT_SCALES], 1).tanh_()
        colour = colour.contiguous(memory_format=torch.channels_last).float().div_(128).sub_(1)
        return cls(colour, relief.contiguous(memory_format=torch.channels_last))


class PlacementBatch(NamedTuple):
    """Each of `objects` is a placement at the one of `destinations` and `obstacles` that `scene_indices` gives."""

    destinations: ViewBatch
    objects: ViewBatch
    scene_indices: torch.Tensor
    obstacles: torch.Tensor | None

    @classmethod
    def stack_scenes(
        cls,
        scenes: Sequence[SceneTensors],
        prompts: Sequence[Collection[str]],
        obstacles: torch.Tensor | None,
        device: torch.device,
    ) -> Self:
        pairs = [(index, prompt) for index, scene_prompts in enumerate(prompts) for prompt in scene_prompts]
        return cls(
            ViewBatch.stack_views([scene.destination for scene in scenes], device),
            ViewBatch.stack_views([scenes[index].objects[prompt] for index, prompt in pairs], device),
            torch.tensor([index for index, _ in pairs], device=device),
            obstacles,
        )


def _resize_colour(image: Image.Image, side: int) -> torch.Tensor:
    return pil_to_tensor(image.resize((side, side), Image.Resampling.BOX))


def _resize_depth(depth: np.ndarray, side: int) -> np.ndarray:
    """Unknown pixels take the nearest known value."""
    if not depth.all():
        depth = depth[*distance_transform_edt(depth == 0, return_distances=False, return_indices=True)]
    return np.asarray(Image.fromarray(depth).resize((side, side), Image.Resampling.BOX))
