"""The outcome of lowering an object vertically, from exact height maps on a grid around the marked point."""

from typing import Literal, NamedTuple

import numpy as np
from scipy import ndimage
from scipy.spatial import ConvexHull, QhullError

type OutcomeName = Literal["safe", "hit", "knock", "fall"]

GRID_SIDE = 160
CELL_SIZE = 0.005  # metres
LEVEL_TOLERANCE = 0.008

_MARGIN = 0.01  # a nearer miss, or a centre of mass this near to an edge, is too close to call
_MIN_CONTACT_CELLS = 8


class Surface(NamedTuple):
    """For each cell, the topmost object's `instance_ids`, and its `heights` above the level of the marked point."""

    instance_ids: np.ndarray
    heights: np.ndarray


class Underside:
    """A held object from below. `heights` are above its lowest point, and infinite outside its outline."""

    def __init__(self, heights: np.ndarray) -> None:
        self.heights = heights
        self.cells = np.argwhere(np.isfinite(heights))
        self.widened_heights = ndimage.minimum_filter(heights, 2 * round(_MARGIN / CELL_SIZE) + 1)


def compute_outcome(surface: Surface, underside: Underside) -> tuple[OutcomeName, int] | None:
    """Return "safe", "fall", or "hit" with the instance id of the first contact. None is too close to call.

    The object falls if the centroid of its outline is outside the convex hull of the part that is supported.
    """
    penetrations = surface.heights - underside.heights
    is_contact = penetrations > LEVEL_TOLERANCE
    if is_contact.sum() >= _MIN_CONTACT_CELLS:
        return "hit", int(surface.instance_ids.flat[penetrations.argmax()])
    if (surface.heights - underside.widened_heights > LEVEL_TOLERANCE).any():
        return None
    is_supported = surface.heights[*underside.cells.T] > -LEVEL_TOLERANCE
    if is_supported.all():
        return "safe", 0
    try:
        facets = ConvexHull(underside.cells[is_supported]).equations
    except QhullError, ValueError:  # the supported cells have no area
        return None
    overhang = CELL_SIZE * (facets @ [*underside.cells.mean(0), 1]).max()
    if abs(overhang) < _MARGIN:
        return None
    return "fall" if overhang > 0 else "safe", 0
