"""The windows that zoom crops from an image, in evaluation and in training.

A window is a box along pixel edges, square where the image allows. Windows lie on fixed lattices, so that independent
queries for the same region share a crop.
"""

import math

from PIL import Image

from wmir.boxes import Box

type ImageSize = tuple[int, int]  # width and height in pixels

FULL_IMAGE: Box = (0.0, 0.0, 1.0, 1.0)

# Sides are fractions of the square root of the image's area.
_REFINEMENT_SIDE = 0.25
_TILE_SIDE = 0.58
_PARENT_SIDES = (0.3, 0.45, 0.65)
MAX_SMALL_SIDE = _REFINEMENT_SIDE / 2  # a longer box may not fit into its refinement window
MAX_SIDE_IN_CROP = 0.16  # a longer box is taken from the full image; tiles overlap by this

_TILE_OVERLAP = 0.27
_MAX_TILES_PER_AXIS = 6  # for a panorama
_MARGIN_ABOVE_PARENT = 0.08


def crop_image(image: Image.Image, window: Box) -> Image.Image:
    if window == FULL_IMAGE:
        return image
    left, top, right, bottom = (round(edge * length) for edge, length in zip(window, image.size * 2, strict=True))
    return image.crop((left, top, right, bottom))


def compute_longer_side(box: Box, size: ImageSize) -> float:
    """Return the longer side of `box`, as a fraction of the square root of the image's area."""
    width, height = size
    return max((box[2] - box[0]) * width, (box[3] - box[1]) * height) / math.sqrt(width * height)


def find_refinement_window(box: Box, size: ImageSize) -> Box | None:
    """Return the window around a small `box`, or None for a larger one.

    >>> find_refinement_window((0.49, 0.0, 0.52, 0.02), (600, 600))
    (0.375, 0.0, 0.625, 0.25)
    """
    if compute_longer_side(box, size) >= MAX_SMALL_SIDE:
        return None
    return _find_nearest_window(box, _REFINEMENT_SIDE, 0.5, size)


def find_parent_window(parent: Box, size: ImageSize) -> Box | None:
    """Return the smallest window for `parent` and the objects on it, or None if that would be most of the image."""
    extended_box = (parent[0], max(parent[1] - _MARGIN_ABOVE_PARENT, 0.0), parent[2], parent[3])
    for side in _PARENT_SIDES:
        if compute_longer_side(extended_box, size) <= 0.8 * side:
            return _find_nearest_window(extended_box, side, 0.2, size)
    return None


def list_tiles(size: ImageSize) -> list[Box]:
    """Return overlapping windows that cover the image."""
    lefts, width = _build_lattice(size[0], _TILE_SIDE, 1 - _TILE_OVERLAP, size, _MAX_TILES_PER_AXIS)
    tops, height = _build_lattice(size[1], _TILE_SIDE, 1 - _TILE_OVERLAP, size, _MAX_TILES_PER_AXIS)
    return [_convert_to_fractions(left, top, width, height, size) for top in tops for left in lefts]


def _find_nearest_window(box: Box, side: float, stride: float, size: ImageSize) -> Box:
    lefts, width = _build_lattice(size[0], side, stride, size)
    tops, height = _build_lattice(size[1], side, stride, size)
    left = min(lefts, key=lambda left: abs(2 * left + width - (box[0] + box[2]) * size[0]))
    top = min(tops, key=lambda top: abs(2 * top + height - (box[1] + box[3]) * size[1]))
    return _convert_to_fractions(left, top, width, height, size)


def _build_lattice(
    length: int, side: float, stride: float, size: ImageSize, max_count: int = 1000
) -> tuple[list[int], int]:
    """Return the windows' offsets and their extent along an axis of `length` pixels.

    Consecutive offsets are at most `stride` times the extent apart.
    """
    min_extent = length / (1 + stride * (max_count - 1))
    extent = math.ceil(max(side * math.sqrt(size[0] * size[1]), min_extent))
    extent = min(extent, length)
    step_count = math.ceil((length - extent) / (stride * extent))
    offsets = {round(step * (length - extent) / (step_count or 1)) for step in range(step_count + 1)}
    return sorted(offsets), extent


def _convert_to_fractions(left: int, top: int, width: int, height: int, size: ImageSize) -> Box:
    return left / size[0], top / size[1], (left + width) / size[0], (top + height) / size[1]
