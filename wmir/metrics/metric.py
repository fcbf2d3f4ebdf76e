"""The one torchmetrics Metric, which scores every evaluation, validation and test."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from wmir.answers import Answer, Query
from wmir.metrics.scorer import Scorer
from wmir.metrics.summary import Scores, compute_statistics, reduce_statistics


class ScorerMetric(Metric):
    """Accumulates the row statistics of any task's `scorer`. `kwargs` are options of `torchmetrics.Metric`.

    Answers may come in any order, in any batches and on any number of processes. A query that is repeated, as in a
    distributed sampler's padding, counts once. `compute` covers the rows so far.
    """

    full_state_update = False
    higher_is_better = True
    is_differentiable = False
    statistics: list[torch.Tensor]

    def __init__(self, scorer: Scorer, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.scorer = scorer
        self.add_state("statistics", default=[], dist_reduce_fx="cat")

    def update(self, answers: Mapping[Query, Answer]) -> None:
        statistics = torch.from_numpy(compute_statistics(self.scorer, answers))
        # NCCL gathers only from a GPU, and MPS has no float64.
        self.statistics.append(statistics.to(self.device) if self.device.type == "cuda" else statistics)

    def compute(self) -> Any:
        """Return the `Scores`."""
        return reduce_statistics(self.scorer, dim_zero_cat(self.statistics).cpu().numpy())


def score_with_metric(scorer: Scorer, batches: Iterable[Mapping[Query, Answer]]) -> Scores:
    """Feed a `ScorerMetric` all of `batches` in this process, and return its result."""
    metric = ScorerMetric(scorer, sync_on_compute=False)
    for answers in batches:
        metric.update(answers)
    return metric.compute()
