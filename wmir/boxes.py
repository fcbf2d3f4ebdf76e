"""Box geometry. A box is `(x1, y1, x2, y2)`: edges, as fractions of the upright image."""

import math

type Box = tuple[float, float, float, float]
type BoxSpan = tuple[Box, tuple[int, int]]  # a box, and its start and end in the text of an answer

EDGES = ["x1", "y1", "x2", "y2"]  # the columns of a box in a table
NO_BOX: Box = (math.nan, math.nan, math.nan, math.nan)

# Pixel edges such as 60/600 are not exact in binary. Without rounding, an IoU of exactly 0.5 or an area of exactly 1%
# would fall on either side of its threshold, depending on the box's position.
DECIMALS = 12


def compute_area(box: Box) -> float:
    """Return the area of `box` as a fraction of the image, or 0 if its corners are reversed."""
    return max(box[2] - box[0], 0.0) * max(box[3] - box[1], 0.0)


def is_in_fractions(box: Box) -> bool:
    """Return whether all edges are from -1 to 2. A predicted box may exceed the image, but must not be in pixels."""
    return all(-1 <= edge <= 2 for edge in box)


def compute_intersection(a: Box, b: Box) -> float:
    """Return the area of the intersection of `a` and `b`."""
    return compute_area((max(a[0], b[0]), max(a[1], b[1]), min(a[2], b[2]), min(a[3], b[3])))


def compute_iou(a: Box, b: Box) -> float:
    """Return the intersection over union, or 0 if either box has no area.

    >>> compute_iou((0.0, 0.0, 0.5, 1.0), (0.0, 0.0, 1.0, 1.0))
    0.5
    """
    intersection = compute_intersection(a, b)
    if not intersection:
        return 0.0
    union = compute_area(a) + compute_area(b) - intersection
    return round(intersection / union, DECIMALS)


def convert_to_window(box: Box, window: Box) -> Box:
    """Return `box` clipped to `window`, as fractions of the window.

    >>> convert_to_window((0.25, 0.0, 1.0, 0.25), (0.0, 0.0, 0.5, 0.5))
    (0.5, 0.0, 1.0, 0.5)
    """
    left, top, right, bottom = window
    x1, x2 = (min(max((x - left) / (right - left), 0.0), 1.0) for x in box[::2])
    y1, y2 = (min(max((y - top) / (bottom - top), 0.0), 1.0) for y in box[1::2])
    return x1, y1, x2, y2


def convert_from_window(box: Box, window: Box) -> Box:
    """Convert `box` from fractions of `window` to fractions of the image.

    >>> convert_from_window((0.5, 0.0, 1.0, 0.5), (0.0, 0.0, 0.5, 0.5))
    (0.25, 0.0, 0.5, 0.25)
    """
    left, top, right, bottom = window
    width, height = right - left, bottom - top
    return left + box[0] * width, top + box[1] * height, left + box[2] * width, top + box[3] * height


def scale_box(box: Box, x_factor: float, y_factor: float) -> Box:
    return box[0] * x_factor, box[1] * y_factor, box[2] * x_factor, box[3] * y_factor


def clip_box(box: Box) -> Box:
    """Return the part of `box` inside the image.

    >>> clip_box((-0.1, 0.5, 0.4, 1.2))
    (0.0, 0.5, 0.4, 1.0)
    """
    x1, y1, x2, y2 = (min(max(edge, 0.0), 1.0) for edge in box)
    return x1, y1, x2, y2
