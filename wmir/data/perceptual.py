"""Perceptual hashes, by which a re-encoded or resized copy of an image is recognized."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.fft import dctn
from scipy.spatial import KDTree

from wmir.data.images import open_undecoded
from wmir.data.pixels import convert_to_upright_rgb

_THUMBNAIL_SIDE = 64
_FREQUENCY_COUNT = 16  # per axis, so a hash has 256 bits
_SIGN_BYTES = _FREQUENCY_COUNT**2 // 8
_COLOR_GRID = 2, 2
_HASH_TYPE = np.dtype([("signs", "u1", _SIGN_BYTES), ("colors", "u1", 12), ("box_sums", "<u2", 4)])
# Over 1,563 rendered views and photographs, 99% of copies differ in at most 7 signs, and other scenes in at least 53.
_MAX_SIGN_DISTANCE = 16
_MAX_COLOR_DISTANCE = 4
_MAX_BOX_DISTANCE = 2  # in 255ths of a side
# The median magnitude of the coefficients. Below it, an image such as a bare wall has signs that are noise, or that
# it shares with other views.
_MIN_DETAIL = 6.0


def compute_perceptual_hash(path: Path, boxes: np.ndarray) -> str | None:
    """Return a `_HASH_TYPE` in hexadecimal, or None for an image with too little detail.

    It holds the signs of the low DCT frequencies, the mean colours of the image's quarters, and the sum of each edge
    over the annotated `boxes`, which are [objects, 4].
    """
    with open_undecoded(path) as image:
        image.draft("RGB", (2 * _THUMBNAIL_SIDE, 2 * _THUMBNAIL_SIDE))
        thumbnail = convert_to_upright_rgb(image).resize((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE), Image.Resampling.LANCZOS)
    coefficients = dctn(np.asarray(thumbnail.convert("L"), float), norm="ortho")[:_FREQUENCY_COUNT, :_FREQUENCY_COUNT]
    if np.median(np.abs(coefficients)) < _MIN_DETAIL:
        return None
    colors = thumbnail.resize(_COLOR_GRID, Image.Resampling.BOX)
    box_sums = (255 * np.nansum(np.unique(boxes, axis=0), axis=0)).round().clip(0, 2**16 - 1).astype("<u2")
    return (np.packbits(coefficients > 0).tobytes() + colors.tobytes() + box_sums.tobytes()).hex()


def find_copies(hashes: Sequence[str], known_hashes: Sequence[str]) -> np.ndarray:
    """Return for each of `hashes` whether it is that of a copy of an image in `known_hashes`.

    Similar known images with different boxes are frames of a fixed camera. Only a frame with the same boxes is then a
    copy.
    """
    images, known_images = _parse_hashes(hashes), _parse_hashes(known_hashes)
    similar_colors = KDTree(known_images["colors"]).query_ball_point(images["colors"], _MAX_COLOR_DISTANCE, p=np.inf)
    is_copy = np.zeros(len(images), bool)
    for index, (image, candidate_indices) in enumerate(zip(images, similar_colors, strict=True)):
        candidates = known_images[candidate_indices]
        sign_distances = np.bitwise_count(candidates["signs"] ^ image["signs"]).sum(axis=1)
        box_sums = candidates["box_sums"][sign_distances <= _MAX_SIGN_DISTANCE].astype(int)
        if len(box_sums):
            is_one_scene = np.ptp(box_sums, axis=0).max() <= _MAX_BOX_DISTANCE
            is_copy[index] = is_one_scene or np.abs(box_sums - image["box_sums"]).max(axis=1).min() <= _MAX_BOX_DISTANCE
    return is_copy


def _parse_hashes(hashes: Sequence[str]) -> np.ndarray:
    return np.frombuffer(bytes.fromhex("".join(hashes)), _HASH_TYPE)
