"""The caption metrics of placements, the accuracy of the collision probability, and whether obstacles are named."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from wmir.answers import Answer, Query
from wmir.data.placement.words import split_caption
from wmir.metrics.captions import BLEU_STATISTICS, CiderD, Words, compute_bleu, compute_bleu_statistics, compute_rouge_l
from wmir.metrics.scorer import ROW_COUNT, MetricSpec, Scorer, Totals
from wmir.metrics.summary import Summary, summarize_rows
from wmir.settings import ScoringSettings

# Each is the mean of a column of the scored rows, which is NaN where a row has no such label or answer.
RATE_SPECS = (
    MetricSpec("collision_accuracy", "Collisions", is_binary=True, short_label="Collision accuracy"),
    MetricSpec("obstacle_accuracy", "Obstacles", is_binary=True, short_label="Obstacle named"),
)

_CAPTION_STATISTICS = ("cider_d", "rouge_l", *BLEU_STATISTICS)


class PlacementScorer(Scorer):
    """CIDEr-D takes its n-gram weights from all the `references`."""

    metric_specs = (
        MetricSpec("cider_d", "CIDEr-D", upper_bound=10),
        MetricSpec("bleu_4", "BLEU-4"),
        MetricSpec("rouge_l", "ROUGE-L"),
    )
    statistic_columns = (*_CAPTION_STATISTICS, "collision_probability", *(spec.name for spec in RATE_SPECS))
    group_columns = ("outcome",)

    def __init__(self, references: pd.DataFrame, settings: ScoringSettings) -> None:
        super().__init__(references, settings)
        self._captions = [list(map(split_caption, text.split("\n"))) for text in self.references["captions"]]
        self._collisions = self.references["collision"].tolist()
        self._obstacles = list(map(split_caption, self.references["obstacle"]))
        self._cider = CiderD(self._captions)

    def compute_row_statistics(self, answers: Mapping[Query, Answer]) -> list[list[float]]:
        return [
            self._score_row(index, answer) for query, answer in answers.items() for index in self.row_indices[query]
        ]

    @classmethod
    def select_statistics(cls, rows: pd.DataFrame) -> pd.DataFrame:
        return rows[list(_CAPTION_STATISTICS)]

    @classmethod
    def compute_metrics(cls, totals: Totals) -> dict[str, Any]:
        row_count = totals[ROW_COUNT]
        return {
            "cider_d": totals["cider_d"] / row_count,
            "bleu_4": compute_bleu(totals),
            "rouge_l": totals["rouge_l"] / row_count,
        }

    def _score_row(self, index: int, answer: Answer) -> list[float]:
        words, captions = split_caption(answer.text), self._captions[index]
        probability = math.exp(answer.scores[0]) if answer.scores else math.nan
        is_collision_right: float = math.nan
        if answer.scores and self._collisions[index]:
            is_collision_right = (probability > 0.5) == (self._collisions[index] == "true")
        return [
            index,
            self._cider.compute_score(words, captions),
            compute_rouge_l(words, captions),
            *compute_bleu_statistics(words, captions),
            probability,
            is_collision_right,
            _names_obstacle(words, captions, self._obstacles[index]) if self._obstacles[index] else math.nan,
        ]


def summarize_rate(rows: pd.DataFrame, spec: MetricSpec) -> Summary | None:
    """Return the summary of one of `RATE_SPECS` over the scored `rows` that have it, or None if there is none."""

    class RateScorer(Scorer):
        metric_specs = (spec,)
        statistic_columns = (spec.name,)

    rows = rows.dropna(subset=spec.name)
    return summarize_rows(RateScorer, rows) if len(rows) else None  # type: ignore[type-abstract]


def _names_obstacle(words: Words, captions: Sequence[Words], obstacle: Words) -> bool:
    """If the held object has the same name, every reference has that name twice, and so must `words`."""

    def count_mentions(text: Words) -> int:
        return sum(text[start : start + len(obstacle)] == obstacle for start in range(len(text)))

    return count_mentions(words) >= max(min(map(count_mentions, captions)), 1)
