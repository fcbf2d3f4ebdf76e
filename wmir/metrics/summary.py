"""The metrics of scored rows with their intervals, overall and by group."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from wmir.answers import Answer, Query
from wmir.metrics.intervals import MIN_ENVIRONMENTS, Interval, compute_t_interval, compute_wilson_interval
from wmir.metrics.scorer import ROW_COUNT, Scorer, Totals


@dataclass(frozen=True)
class MacroAverage:
    """The metrics with each of `group_count` values of a scorer's category weighted equally."""

    column: str
    plural: str
    group_count: int
    values: dict[str, float]
    intervals: dict[str, Interval | None]


@dataclass(frozen=True)
class Summary:
    """The metrics of some rows.

    Attributes:
        values: Every metric, by name.
        intervals: For each `MetricSpec`, its 95% interval, or None below `MIN_ENVIRONMENTS`.
        breakdowns: For each of the scorer's `group_columns`, the summary of each group.
    """

    row_count: int
    environment_count: int | None
    values: dict[str, float]
    intervals: dict[str, Interval | None]
    macro_average: MacroAverage | None = None
    breakdowns: dict[str, dict[str, Summary]] = field(default_factory=dict)

    def get_groups(self, column: str | None) -> dict[str, Summary]:
        """Return the groups of the breakdown `column`, which may be none."""
        return self.breakdowns.get(column, {}) if column else {}

    def to_json(self) -> dict[str, Any]:
        """Return the form that `metrics.json` has."""
        result: dict[str, Any] = {"rows": self.row_count, "environments": self.environment_count}
        result |= _nest_values(self.values, self.intervals)
        if average := self.macro_average:
            values = _nest_values(average.values, average.intervals)
            result[f"{average.column}_mean"] = {average.plural: average.group_count} | values
        for column, groups in self.breakdowns.items():
            result[f"by_{column}"] = {label: group.to_json() for label, group in groups.items()}
        return result


class Scores:
    """Scored rows and their summary. It is no dataclass, which torchmetrics would deep-copy."""

    def __init__(self, rows: pd.DataFrame, summary: Summary) -> None:
        self.rows = rows
        self.summary = summary


def compute_statistics(scorer: Scorer, answers: Mapping[Query, Answer]) -> np.ndarray:
    """Return `scorer.compute_row_statistics` as a float64 [rows, 1 + statistics]."""
    statistics = np.array(scorer.compute_row_statistics(answers), float)
    return statistics.reshape(-1, 1 + len(scorer.statistic_columns))


def reduce_statistics(scorer: Scorer, statistics: np.ndarray) -> Scores:
    """Return the scores of concatenated results of `compute_statistics`. A repeated row counts once."""
    indices, first_occurrences = np.unique(statistics[:, 0].astype(np.int64), return_index=True)
    values = pd.DataFrame(statistics[first_occurrences, 1:], columns=list(scorer.statistic_columns))
    rows = scorer.build_rows(indices, values)
    return Scores(rows, summarize_rows(type(scorer), rows))


def score_answers(scorer: Scorer, batches: Iterable[Mapping[Query, Answer]]) -> Scores:
    """Return what `ScorerMetric` computes from the same `batches`, without importing torch."""
    return reduce_statistics(scorer, np.concatenate([compute_statistics(scorer, answers) for answers in batches]))


def compute_main_metric(scorer: Scorer, answers: Mapping[Query, Answer]) -> float:
    """Return the scorer's first metric alone, which is much faster than a summary."""
    statistics = compute_statistics(scorer, answers)
    totals = dict(zip(scorer.statistic_columns, statistics[:, 1:].sum(0), strict=True)) | {ROW_COUNT: len(statistics)}
    return float(scorer.compute_metrics(totals)[scorer.metric_specs[0].name])


def summarize_rows(scorer_class: type[Scorer], rows: pd.DataFrame, repeat_factor: float = 1) -> Summary:
    """Return the summary of scored `rows`, with every breakdown.

    `repeat_factor` is their number over that of the distinct ones, which alone count as the overall sample size.
    """
    statistics = scorer_class.select_statistics(rows).assign(**{ROW_COUNT: 1})
    environments = pd.factorize(rows["environment"], sort=True)[0]
    summary = _summarize_totals(scorer_class, _convert_to_arrays(statistics.groupby(environments).sum()), repeat_factor)

    macro_average, breakdowns = None, {}
    for column in scorer_class.group_columns:
        table = statistics.groupby([scorer_class.get_group_labels(rows, column), environments], observed=True).sum()
        totals = _convert_to_arrays(table)
        indices_by_label = table.groupby(level=0, observed=True).indices
        breakdowns[column] = {
            str(label): _summarize_totals(scorer_class, _select_totals(totals, indices_by_label[label]))
            for label in table.index.unique(0)
        }
        if scorer_class.category and scorer_class.category.column == column:
            macro_average = _compute_macro_average(scorer_class, totals, table.index)
    return replace(summary, macro_average=macro_average, breakdowns=breakdowns)


def rank_rows(scorer_class: type[Scorer], rows: pd.DataFrame) -> pd.DataFrame:
    """Return scored `rows`, starting with those that lower the scorer's first metric most."""
    statistics = _convert_to_arrays(scorer_class.select_statistics(rows).assign(**{ROW_COUNT: 1}))
    with np.errstate(divide="ignore", invalid="ignore"):
        metrics = scorer_class.compute_metrics({name: values.sum() - values for name, values in statistics.items()})
    return rows.iloc[np.argsort(-metrics[scorer_class.metric_specs[0].name], kind="stable")]


def compute_replicates(scorer_class: type[Scorer], totals: Totals) -> tuple[dict[str, float], dict[str, np.ndarray]]:
    """From each environment's `totals`, return the metrics and, from `MIN_ENVIRONMENTS` on, their jackknife."""
    grand_totals = {name: values.sum() for name, values in totals.items()}
    values = {name: float(value) for name, value in scorer_class.compute_metrics(grand_totals).items()}
    if len(totals[ROW_COUNT]) < MIN_ENVIRONMENTS:
        return values, {}
    return values, scorer_class.compute_metrics({name: grand_totals[name] - totals[name] for name in totals})


def _summarize_totals(scorer_class: type[Scorer], totals: Totals, repeat_factor: float = 1) -> Summary:
    values, replicates = compute_replicates(scorer_class, totals)
    row_count = float(totals[ROW_COUNT].sum())
    intervals: dict[str, Interval | None] = {}
    for spec in scorer_class.metric_specs:
        if not replicates:
            intervals[spec.name] = None
        elif spec.is_binary:
            intervals[spec.name] = compute_wilson_interval(
                values[spec.name], replicates[spec.name], row_count / repeat_factor
            )
        else:
            intervals[spec.name] = compute_t_interval(values[spec.name], replicates[spec.name], 0.0, spec.upper_bound)
    return Summary(int(row_count), len(totals[ROW_COUNT]), values, intervals)


def _compute_macro_average(scorer_class: type[Scorer], totals: Totals, index: pd.MultiIndex) -> MacroAverage:
    """`totals` have one value for each group and environment in `index`."""
    assert scorer_class.category
    groups, environments = (pd.factorize(index.get_level_values(level))[0] for level in (0, 1))
    group_totals = {name: np.bincount(groups, values) for name, values in totals.items()}
    group_metrics = scorer_class.compute_metrics(group_totals)
    remaining_totals = {name: group_totals[name][groups] - totals[name] for name in totals}
    with np.errstate(divide="ignore", invalid="ignore"):
        remaining_metrics = scorer_class.compute_metrics(remaining_totals)
    is_emptied = remaining_totals[ROW_COUNT] == 0  # a group in only one environment is left out with it
    group_count = len(group_totals[ROW_COUNT])

    values: dict[str, float] = {}
    intervals: dict[str, Interval | None] = {}
    for spec in scorer_class.metric_specs:
        group_values = group_metrics[spec.name]
        values[spec.name] = float(group_values.mean())
        intervals[spec.name] = None
        if environments.max() + 1 >= MIN_ENVIRONMENTS:
            changes = np.where(is_emptied, 0.0, remaining_metrics[spec.name]) - group_values[groups]
            sums = group_values.sum() + np.bincount(environments, changes)
            replicates = sums / (group_count - np.bincount(environments, is_emptied))
            intervals[spec.name] = compute_t_interval(values[spec.name], replicates, 0.0, spec.upper_bound)
    return MacroAverage(*scorer_class.category, group_count, values, intervals)


def _convert_to_arrays(table: pd.DataFrame) -> dict[str, np.ndarray]:
    return {name: column.to_numpy(float) for name, column in table.items()}


def _select_totals(totals: Totals, indices: np.ndarray) -> Totals:
    return {name: values[indices] for name, values in totals.items()}


def _nest_values(values: Mapping[str, float], intervals: Mapping[str, Interval | None]) -> dict[str, Any]:
    result: dict[str, Any] = {}
    for name, value in values.items():
        prefix, _, key = name.rpartition("/")
        parent = result.setdefault(prefix, {}) if prefix else result
        parent[key] = value
        if name in intervals:
            parent[f"{key}_interval"] = intervals[name]
    return result
