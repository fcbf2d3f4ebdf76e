"""Tables of targets for the metric, without files."""

import pandas as pd

from wmir.boxes import DECIMALS, compute_area

_DEFAULTS = {
    "environment": "0",
    "split": "test",
    "room": "Hall",
    "image": "a.jpg",
    "entity": "Mug",
    "phrase": "",
    "parent": "",
    "prompt": "Mug",
    "word": "",
    "cut": False,
    "scored": True,
}


def create_target(box, **columns):
    edges = dict(zip(("x1", "y1", "x2", "y2"), map(float, box), strict=True))
    return _DEFAULTS | edges | {"area": round(compute_area(tuple(edges.values())), DECIMALS)} | columns


def create_references(*lines):
    return pd.DataFrame(lines)
