"""From a decoded image of any mode and orientation to upright 8-bit RGB."""

import struct

import numpy as np
from PIL import ExifTags, Image

# Beyond this, image processors round the shorter side to zero or refuse the image.
_MAX_ASPECT_RATIO = 32
_STRETCHED_LONG_SIDE = 2048
MIN_GRAY_LEVELS = 32  # with fewer, the nominal range of a high-depth format is not the range of its data
_TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def get_orientation(image: Image.Image) -> int:
    """Return the EXIF orientation, or 1 if there is no valid one."""
    try:
        orientation = image.getexif().get(ExifTags.Base.Orientation)
    except SyntaxError, ValueError, TypeError, struct.error:
        return 1
    return orientation if orientation in _TRANSPOSES else 1


def has_high_depth(image: Image.Image) -> bool:
    """Return whether the image has 16-bit, 32-bit or floating-point samples."""
    return image.mode.startswith(("I", "F"))


def rotate_upright(image: Image.Image) -> Image.Image:
    """Return the image with its EXIF orientation applied."""
    image.load()  # Pillow rotates a TIFF here, and removes its orientation
    if (orientation := get_orientation(image)) in _TRANSPOSES:
        image = image.transpose(_TRANSPOSES[orientation])
        image.info = {key: value for key, value in image.info.items() if key == "transparency"}  # never rotate twice
    return image


def convert_to_upright_rgb(image: Image.Image) -> Image.Image:
    """Return the image as a viewer shows it. What is transparent is white."""
    image = rotate_upright(image)
    if has_high_depth(image):
        image = Image.fromarray(_scale_to_8_bits(np.asarray(image)))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def _scale_to_8_bits(samples: np.ndarray) -> np.ndarray:
    """Map the samples' nominal range to 0 to 255: 0 to 1 for fractions, else that of the fewest bits, from 8 up.

    Samples that are negative or cover little of that range, such as thermal counts, use their extremes instead.
    """
    minimum, maximum = _find_inlier_range(samples[np.isfinite(samples)].astype(np.float64))
    is_fractional = samples.dtype.kind == "f" and maximum <= 1
    black, white = 0.0, 1.0 if is_fractional else float(2 ** max(int(maximum).bit_length(), 8) - 1)
    if minimum < maximum and (minimum < 0 or (maximum - minimum) / white * 255 < MIN_GRAY_LEVELS):
        black, white = minimum, maximum
    values = np.nan_to_num(samples.astype(np.float64), nan=black, posinf=white, neginf=black)
    return ((values - black) / (white - black) * 255).round().clip(0, 255).astype(np.uint8)


def _find_inlier_range(samples: np.ndarray) -> tuple[float, float]:
    """Return the extremes without outliers, such as a dead pixel or a no-data value."""
    if not samples.size:
        return 0.0, 0.0
    low, high = np.percentile(samples, (1, 99))
    margin = high - low or np.inf
    inliers = samples[(samples >= low - margin) & (samples <= high + margin)]
    return float(inliers.min()), float(inliers.max())


def limit_aspect_ratio(image: Image.Image) -> Image.Image:
    """Stretch an extremely thin image. Boxes are fractions of the image, so they stay valid."""
    if max(image.size) <= _MAX_ASPECT_RATIO * min(image.size):
        return image
    size = _STRETCHED_LONG_SIDE, _STRETCHED_LONG_SIDE // _MAX_ASPECT_RATIO
    return image.resize(size if image.width > image.height else size[::-1])
