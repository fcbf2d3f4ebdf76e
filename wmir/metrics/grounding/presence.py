"""Whether a model tells present objects from absent ones: false alarms and recall, at a threshold on its scores."""

import math
from collections.abc import Iterable, Mapping
from typing import TypedDict

import numpy as np
import pandas as pd

from wmir.answers import Answer, Query
from wmir.metrics.intervals import Interval
from wmir.metrics.scorer import MetricSpec, Scorer
from wmir.metrics.summary import summarize_rows

TARGET_FALSE_ALARM_RATE = 0.02

_CURVE_THRESHOLDS = (0, 0.001, 0.003, 0.01, 0.02, 0.05, *(np.arange(1, 10) / 10).tolist(), 0.95, 0.98, 0.99, 0.997)


class OperatingPoint(TypedDict):
    """The rates when a box counts if its probability is above `threshold`."""

    threshold: float
    false_alarm_rate: float
    recall: float


class PresenceMetrics(OperatingPoint):
    """The point at the model's threshold.

    Attributes:
        queries: The number of queries for absent objects.
        calibrated: The point with the lowest model's threshold that keeps to `TARGET_FALSE_ALARM_RATE` on this data.
        curve: Points at fixed thresholds, which also override those of single answers.
    """

    queries: int
    false_alarm_rate_interval: Interval | None
    recall_interval: Interval | None
    calibrated: OperatingPoint
    curve: list[OperatingPoint]


class _RateScorer(Scorer):
    metric_specs = (MetricSpec("rate", "Rate", is_binary=True),)
    statistic_columns = ("rate",)

    def compute_row_statistics(self, answers: Mapping[Query, Answer]) -> list[tuple[float, ...]]:
        raise NotImplementedError("it only summarizes rows that have their statistics")


def compute_presence_metrics(
    rows: pd.DataFrame,
    absent_environments: Mapping[Query, str],
    answers: Iterable[tuple[Query, Answer]],
    threshold: float,
) -> PresenceMetrics:
    """Return the metrics for the scored `rows` and the absent queries, at the probability `threshold`.

    An absent query is a false alarm if any of its boxes counts. A row is recalled if it matches, and its box counts.
    """
    present, absent = _collect_probabilities(rows, absent_environments, answers)
    false_alarms, recalls = (
        summarize_rows(_RateScorer, table.assign(rate=_is_claimed(table, threshold))) for table in (absent, present)
    )

    def compute_point(value: float, ignores_answer_thresholds: bool) -> OperatingPoint:
        false_alarm_rate, recall = (
            (table["probability"] > value if ignores_answer_thresholds else _is_claimed(table, value)).mean()
            for table in (absent, present)
        )
        return {"threshold": value, "false_alarm_rate": float(false_alarm_rate), "recall": float(recall)}

    return {
        "queries": len(absent),
        "threshold": threshold,
        "false_alarm_rate": false_alarms.values["rate"],
        "false_alarm_rate_interval": false_alarms.intervals["rate"],
        "recall": recalls.values["rate"],
        "recall_interval": recalls.intervals["rate"],
        "calibrated": compute_point(_find_calibrated_threshold(absent), False),
        "curve": [compute_point(value, True) for value in _CURVE_THRESHOLDS],
    }


def _collect_probabilities(
    rows: pd.DataFrame, absent_environments: Mapping[Query, str], answers: Iterable[tuple[Query, Answer]]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return `environment`, `probability` and the answer's `threshold` for each row and for each absent query.

    The probability is that of a row's matching box, or of an absent query's best box. Without such a box it is -1.
    """
    row_indices = rows.groupby(["image", "prompt"], sort=False).indices
    environments, boxes, matches = (rows[column].tolist() for column in ("environment", "box", "match"))
    present, absent = [], []
    for query, answer in answers:
        probabilities = [min(math.exp(score), 1.0) for score in answer.scores]
        threshold = math.nan if answer.threshold is None else answer.threshold
        if query in absent_environments:
            absent.append((absent_environments[query], max(probabilities, default=-1.0), threshold))
        for index in row_indices.get(query, ()):
            probability = probabilities[answer.boxes.index(boxes[index])] if matches[index] else -1.0
            present.append((environments[index], probability, threshold))
    columns = ["environment", "probability", "threshold"]
    return pd.DataFrame(present, columns=columns), pd.DataFrame(absent, columns=columns)


def _is_claimed(table: pd.DataFrame, model_threshold: float) -> pd.Series:
    return table["probability"] > table["threshold"].fillna(model_threshold)


def _find_calibrated_threshold(absent: pd.DataFrame) -> float:
    """Only the queries that the model's threshold applies to count. Without any, the result is 1."""
    probabilities = absent.loc[absent["threshold"].isna(), "probability"].sort_values(ascending=False).tolist()
    return max(probabilities[int(TARGET_FALSE_ALARM_RATE * len(probabilities))], 0.0) if probabilities else 1.0
