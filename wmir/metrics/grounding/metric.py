"""The Metric for programs that score boxes themselves."""

from typing import Any

import pandas as pd

from wmir.metrics.grounding.scorer import GroundingScorer
from wmir.metrics.metric import ScorerMetric
from wmir.settings import ScoringProtocol, ScoringSettings, SizeBuckets


class GroundingMetric(ScorerMetric):
    """`ScorerMetric` with the grounding scorer, and with its result in the form of `metrics.json`.

    Args:
        targets: One row per query and object that it denotes, as in `Benchmark.targets`.
        protocol: How boxes are paired with targets.
        threshold: A row matches when its IoU is greater than this.
        buckets: Upper bounds of the size buckets.
        kwargs: Options of `torchmetrics.Metric`.
    """

    def __init__(
        self,
        targets: pd.DataFrame,
        protocol: ScoringProtocol = "instance",
        threshold: float = 0.5,
        buckets: SizeBuckets | None = None,
        **kwargs: Any,
    ) -> None:
        settings = ScoringSettings(protocol, threshold, buckets or SizeBuckets())
        super().__init__(GroundingScorer(targets, settings), **kwargs)

    def compute(self) -> dict[str, Any]:
        """Return every metric: see `docs/scoring.md`."""
        return super().compute().summary.to_json()
