"""A placement's inputs: pairs of a colour image and a depth image."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from wmir.data.images import ImageCheck, check_images, open_image, read_image
from wmir.data.pixels import has_high_depth, rotate_upright
from wmir.errors import WmirError


class RgbdView(NamedTuple):
    """A colour `image`, and a float32 `depth` of the same size, in the file's unit and with 0 where it is unknown.

    Attributes:
        has_precise_depth: Whether the file has 16 bits or more. An 8-bit one is only a picture of depth.
    """

    image: Image.Image
    depth: np.ndarray
    has_precise_depth: bool


class PlacementInputs(NamedTuple):
    """The view of a destination, and by prompt that of each object that is to be put there."""

    destination: RgbdView
    objects: Mapping[str, RgbdView]


def load_view(
    image_path: Path, depth_path: Path, image_digest: str | None = None, depth_digest: str | None = None
) -> RgbdView:
    """The digests are as for `open_image`."""
    depth_image = read_image(depth_path, depth_digest, rotate_upright)
    is_precise = has_high_depth(depth_image)
    depth = np.asarray(depth_image if is_precise else depth_image.convert("L"), np.float32)
    depth = np.where(np.isfinite(depth) & (depth > 0), depth, np.float32(0))
    if not depth.any():
        raise WmirError(f"the depth image {depth_path} has no value above 0")
    return RgbdView(open_image(image_path, image_digest), depth, is_precise)


def load_checked_view(image_path: Path, depth_path: Path) -> RgbdView:
    """Return `load_view`. Raise `WmirError` for a pair with a `find_view_problem`."""
    checks = check_images(Path(), [str(image_path), str(depth_path)])
    if problem := find_view_problem(*checks.itertuples(index=False)):
        raise WmirError(f"cannot use {image_path} with the depth image {depth_path}: the {problem}")
    return load_view(image_path, depth_path)


def find_view_problem(image: ImageCheck, depth: ImageCheck) -> str:
    """Return why these files are not a view, or ""."""
    if image.problem or depth.problem:
        return image.problem or f"depth {depth.problem}"
    if image.has_high_depth:
        return "colour image has one channel of 16 bits or more, like a depth image"
    if (image.width, image.height) != (depth.width, depth.height):
        return "depth image has another size than its colour image"
    return ""
