"""Filtering objects by split, size, parent and entity type."""

import numpy as np
import pandas as pd

from wmir.data.names import match_names
from wmir.data.selection import select_split
from wmir.settings import DataSettings


def apply_filters(objects: pd.DataFrame, settings: DataSettings) -> np.ndarray:
    """Return the mask of the objects that pass `split`, `min_size`, `children` and `entities`."""
    # An object without a box has no area. It passes, so that it is counted as skipped.
    mask = ~(objects["area"] < settings.min_size)
    mask &= select_split(objects, settings.split)
    if not settings.children:
        mask &= objects["parent"] == ""
    if settings.entities:
        mask &= objects["entity"].isin(match_names(settings.entities, objects["entity"].unique(), "data.entities"))
    return mask.to_numpy()
