"""What a finished grounding run reports beyond its metrics: the types of miss, and Kosmos-2's grid ceiling."""

from dataclasses import replace
from typing import Any

import pandas as pd

from wmir.boxes import EDGES
from wmir.metrics.grounding.misses import add_outcomes, count_misses
from wmir.metrics.summary import Scores
from wmir.models.kosmos2.codec import can_match
from wmir.tasks.task import Analysis


def analyze_boxes(scores: Scores, objects: pd.DataFrame | None, threshold: float, is_grid_limited: bool) -> Analysis:
    """Add each row's `outcome` and `mistaken_for`. `objects` are all of each image's, if the data lists them."""
    rows = add_outcomes(scores.rows, objects, threshold)
    summary = scores.summary
    if objects is None:  # the number of objects per query is unknown
        summary = replace(summary, breakdowns=summary.breakdowns | {"instances": {}})
    details: dict[str, Any] = {"misses": count_misses(rows, lists_every_object=objects is not None)}
    if is_grid_limited:
        details["grid_ceiling"] = _compute_grid_ceiling(rows, threshold)
    return Analysis(Scores(rows, summary), details)


def _compute_grid_ceiling(rows: pd.DataFrame, threshold: float) -> dict[str, float]:
    """Return the fraction of rows that some pair of cells matches, overall and by size."""
    targets = rows[EDGES].itertuples(index=False, name=None)
    is_matchable = pd.Series([can_match(target, threshold) for target in targets])
    by_size = is_matchable.groupby(rows["size"], observed=True).mean()
    return {"all": float(is_matchable.mean()), **by_size.to_dict()}
