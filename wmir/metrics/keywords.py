"""Precision, recall and F1 of the best 10, 15 and 20 keywords."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from wmir.answers import Answer, Query
from wmir.data.keywords.words import CUTOFFS
from wmir.metrics.scorer import ROW_COUNT, MetricSpec, Scorer, Totals
from wmir.settings import ScoringSettings

_LABELS = {"f1": "F1", "precision": "Precision", "recall": "Recall"}


def split_keywords(text: str) -> list[str]:
    """Return the distinct words of an answer, best first.

    >>> split_keywords("Moon, crater moon")
    ['moon', 'crater']
    """
    return list(dict.fromkeys(re.findall(r"[^\s,]+", text.lower())))


class KeywordScorer(Scorer):
    """Precision and recall are means over the rows, and F1 is the harmonic mean of those two means."""

    metric_specs = tuple(
        MetricSpec(f"{name}_at/{cutoff}", f"{label} at {cutoff}")
        for cutoff in CUTOFFS
        for name, label in _LABELS.items()
    )
    statistic_columns = tuple(f"{name}_at_{cutoff}" for cutoff in CUTOFFS for name in ("precision", "recall"))

    def __init__(self, references: pd.DataFrame, settings: ScoringSettings) -> None:
        super().__init__(references, settings)
        self._expected = [set(keywords.split()) for keywords in self.references["keywords"]]

    def compute_row_statistics(self, answers: Mapping[Query, Answer]) -> list[list[float]]:
        statistics = []
        for query, answer in answers.items():
            words = split_keywords(answer.text)
            for index in self.row_indices[query]:
                expected, values = self._expected[index], [index]
                for cutoff in CUTOFFS:
                    correct_count = len(expected.intersection(words[:cutoff]))
                    values += [correct_count / max(len(words[:cutoff]), 1), correct_count / len(expected)]
                statistics.append(values)
        return statistics

    @classmethod
    def compute_metrics(cls, totals: Totals) -> dict[str, Any]:
        metrics: dict[str, Any] = {}
        for cutoff in CUTOFFS:
            precision, recall = (totals[f"{name}_at_{cutoff}"] / totals[ROW_COUNT] for name in ("precision", "recall"))
            f1 = 2 * precision * recall / np.maximum(precision + recall, 1e-12)
            metrics |= {f"f1_at/{cutoff}": f1, f"precision_at/{cutoff}": precision, f"recall_at/{cutoff}": recall}
        return metrics
