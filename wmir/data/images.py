"""Opening images, and checking them before a model is loaded."""

import io
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from PIL import Image, ImageFile

from wmir.data.limits import MAX_PIXELS
from wmir.data.pixels import MIN_GRAY_LEVELS, convert_to_upright_rgb, get_orientation, has_high_depth
from wmir.errors import WmirError, get_first_line
from wmir.hashing import hash_bytes, hash_file
from wmir.threads import map_in_chunks

# Pillow's decoders report damaged files through all of these.
UNREADABLE_ERRORS = (OSError, ValueError, SyntaxError, Image.DecompressionBombError)
_QUARTER_TURNS = (5, 6, 7, 8)
# Not every format that Pillow knows: it reads PostScript by running it.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM", "AVIF")
IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".tif", ".tiff", ".avif", ".gif", ".ppm")
_UNKNOWN_FORMAT = f"image is not in a supported format ({', '.join(_FORMATS)})"


class _NarrowRangeError(ValueError):
    """Pillow keeps only the high byte of 16-bit colour samples, and this image's data is in the low one."""


class ImageCheck(NamedTuple):
    """What is known of an image before a model is loaded. The size is that of the upright image."""

    digest: str = ""
    width: int = 0
    height: int = 0
    problem: str = ""
    is_rotated: bool = False  # by 90 degrees, through its EXIF orientation
    has_high_depth: bool = False


def open_image(path: Path, expected_digest: str | None = None) -> Image.Image:
    """Return the upright RGB image. Raise `WmirError` if the decoded bytes do not have `expected_digest`."""
    return read_image(path, expected_digest, convert_to_upright_rgb)


def read_image(path: Path, expected_digest: str | None, convert: Callable[[Image.Image], Image.Image]) -> Image.Image:
    """Return `convert` of the decoded image, with the errors of `open_image`."""
    try:
        with open_undecoded(path, expected_digest) as image:
            _decode_image(image)
            return convert(image)
    except Image.UnidentifiedImageError:
        raise WmirError(f"cannot read the image {path}: it is none of {', '.join(_FORMATS)}") from None
    except UNREADABLE_ERRORS as error:
        raise WmirError(f"cannot read the image {path}: {get_first_line(error)}") from error


def check_images(image_directory: Path, images: Sequence[str], decode: bool = True) -> pd.DataFrame:
    """Return each image's `ImageCheck`, by image. Without `decode`, only headers are read and there is no digest."""
    checks = map_in_chunks(lambda image: _check_image(image_directory / image, decode), images)
    return pd.DataFrame(checks, index=images, columns=ImageCheck._fields)


@contextmanager
def open_undecoded(path: Path, expected_digest: str | None = None) -> Iterator[ImageFile.ImageFile]:
    """Yield the image with only its header read. Raise one of `UNREADABLE_ERRORS` if it is not usable."""
    if not stat.S_ISREG(path.stat().st_mode):  # reading a pipe would never end
        raise OSError("it is not a file")
    content = path.read_bytes() if expected_digest else None
    if content is not None and hash_bytes(content) != expected_digest:
        raise WmirError(
            f"{path} has changed since this command started. Restore it and repeat the command, "
            "or start a new run with another --out"
        )
    # With a file name, Pillow would map an uncompressed TIFF into memory, and garble one that is rotated.
    with path.open("rb") if content is None else io.BytesIO(content) as file, Image.open(file, "r", _FORMATS) as image:
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError(f"it has more than {MAX_PIXELS:,} pixels")
        yield image


def _decode_image(image: ImageFile.ImageFile) -> None:
    has_truncated_samples = not has_high_depth(image) and any(_has_16_bit_samples(tile) for tile in image.tile)
    image.load()
    if has_truncated_samples and np.ptp(np.asarray(image.convert("RGB"))) < MIN_GRAY_LEVELS:
        raise _NarrowRangeError("image has 16-bit colour samples in a narrow range, and must be converted to 8 bits")


def _has_16_bit_samples(tile: Any) -> bool:
    """Return whether a tile has a raw mode such as "RGB;16B", or is a PPM with a maximum above 255."""
    is_deep_ppm = tile.codec_name.startswith("ppm") and isinstance(tile.args, tuple) and tile.args[-1] > 255
    return is_deep_ppm or ";16" in str(tile.args)


def _check_image(path: Path, decode: bool) -> ImageCheck:
    try:
        with open_undecoded(path) as image:
            width, height = image.size
            is_rotated = image.format == "TIFF" and get_orientation(image) in _QUARTER_TURNS
            if decode:  # only decoding detects truncation, and a JPEG decodes much faster at an eighth of its size
                image.draft("L", (1, 1))
                _decode_image(image)
            # Pillow gives a TIFF's size already rotated.
            if image.format != "TIFF" and get_orientation(image) in _QUARTER_TURNS:
                width, height, is_rotated = height, width, True
        return ImageCheck(hash_file(path) if decode else "", width, height, "", is_rotated, has_high_depth(image))
    except FileNotFoundError:
        return ImageCheck(problem="image is missing")
    except Image.DecompressionBombError:
        return ImageCheck(problem=f"image has more than {MAX_PIXELS:,} pixels")
    except Image.UnidentifiedImageError:
        return ImageCheck(problem=_UNKNOWN_FORMAT)
    except _NarrowRangeError as error:
        return ImageCheck(problem=str(error))
    except UNREADABLE_ERRORS:
        return ImageCheck(problem="image cannot be read")
