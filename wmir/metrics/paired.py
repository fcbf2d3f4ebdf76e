"""Paired tests of two runs on the same rows."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy.special import bdtr, betaincinv

from wmir.metrics.intervals import Interval, compute_p_value, compute_t_interval
from wmir.metrics.scorer import ROW_COUNT, Scorer
from wmir.metrics.summary import compute_replicates

SIGNIFICANCE_LEVEL = 0.05

type Verdict = Literal["improved", "worse", "inconclusive", "untested"]


@dataclass(frozen=True)
class Difference:
    """One metric in both runs. `interval` and `p_value` are None below `MIN_ENVIRONMENTS`."""

    before: float
    after: float
    difference: float
    interval: Interval | None
    p_value: float | None


@dataclass(frozen=True)
class PairedSummary:
    """The second run minus the first.

    Attributes:
        gained_count, lost_count: The rows whose change raises, and lowers, the scorer's first metric.
        differences: For each `MetricSpec`, in order.
        breakdowns: By column, the summary of each group.
        corrected_p_value, verdict: For a value of the scorer's category, the result of Holm's method.
    """

    row_count: int
    environment_count: int
    gained_count: int
    lost_count: int
    differences: dict[str, Difference]
    breakdowns: dict[str, dict[str, PairedSummary]] = field(default_factory=dict)
    corrected_p_value: float | None = None
    verdict: Verdict | None = None

    @property
    def main_difference(self) -> Difference:
        return next(iter(self.differences.values()))

    def to_json(self) -> dict[str, Any]:
        """Return the form that `comparison.json` has."""
        result: dict[str, Any] = {"rows": self.row_count, "environments": self.environment_count}
        result |= {"gained": self.gained_count, "lost": self.lost_count}
        result |= {name: asdict(difference) for name, difference in self.differences.items()}
        for column, groups in self.breakdowns.items():
            result[f"by_{column}"] = {label: group.to_json() for label, group in groups.items()}
        if self.verdict:
            result |= {"corrected_p_value": self.corrected_p_value, "verdict": self.verdict}
        return result


def hash_row_keys(scorer_class: type[Scorer], runs: Sequence[pd.DataFrame]) -> list[pd.Index]:
    """Return, for the scored rows of each run, hashes that are equal for the rows that pair."""
    return [pd.Index(pd.util.hash_pandas_object(keys, index=False)) for keys in scorer_class.build_pairing_keys(runs)]


def pair_rows(
    scorer_class: type[Scorer], before: pd.DataFrame, after: pd.DataFrame
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the scored rows that two runs have in common, aligned. A row repeats if it pairs with several."""
    keys = hash_row_keys(scorer_class, [before, after])
    left, right = (pd.DataFrame({"key": run_keys, "index": np.arange(len(run_keys))}) for run_keys in keys)
    pairs = left.merge(right, on="key", suffixes=("_before", "_after"))
    before, after = before.iloc[pairs["index_before"]], after.iloc[pairs["index_after"]]
    return before.reset_index(drop=True), after.reset_index(drop=True)


def compare_rows(
    scorer_class: type[Scorer],
    before: pd.DataFrame,
    after: pd.DataFrame,
    group_columns: Sequence[str] = (),
    repeat_factor: float = 1,
) -> PairedSummary:
    """Return the paired summary of aligned rows, with a breakdown by each of `group_columns`.

    `repeat_factor` is as for `summarize_rows`.
    """
    environments = before["environment"].to_numpy(object)
    statistics = [_extract_statistics(scorer_class, rows) for rows in (before, after)]

    def compare_subset(indices: np.ndarray | slice) -> PairedSummary:
        subsets = ({name: values[indices] for name, values in columns.items()} for columns in statistics)
        return _compare_statistics(scorer_class, repeat_factor, environments[indices], *subsets)

    breakdowns = {}
    for column in group_columns:
        indices_by_label = before.groupby(scorer_class.get_group_labels(before, column), observed=True).indices
        groups = {str(label): compare_subset(indices) for label, indices in indices_by_label.items()}
        is_category = scorer_class.category and scorer_class.category.column == column
        breakdowns[column] = _add_verdicts(groups) if is_category else groups
    return replace(compare_subset(slice(None)), breakdowns=breakdowns)


def correct_p_values(p_values: list[float]) -> list[float]:
    """Apply Holm's method, which bounds the probability of any false positive among `p_values`.

    >>> correct_p_values([0.04, 0.01, 0.03])
    [0.06, 0.03, 0.06]
    """
    order = np.argsort(p_values, kind="stable")
    corrected = np.maximum.accumulate(np.array(p_values)[order] * np.arange(len(order), 0, -1))
    return np.minimum(corrected, 1.0)[order.argsort()].tolist()


def _extract_statistics(scorer_class: type[Scorer], rows: pd.DataFrame) -> dict[str, np.ndarray]:
    statistics = {name: column.to_numpy(float) for name, column in scorer_class.select_statistics(rows).items()}
    return statistics | {ROW_COUNT: np.ones(len(rows))}


def _compare_statistics(
    scorer_class: type[Scorer],
    repeat_factor: float,
    environments: np.ndarray,
    before: Mapping[str, np.ndarray],
    after: Mapping[str, np.ndarray],
) -> PairedSummary:
    codes, unique_environments = pd.factorize(environments)
    (values_before, replicates_before), (values_after, replicates_after) = (
        compute_replicates(scorer_class, {name: np.bincount(codes, values) for name, values in statistics.items()})
        for statistics in (before, after)
    )
    row_effects = _compute_row_effects(scorer_class, before, after)

    differences, change_counts = {}, []
    for spec in scorer_class.metric_specs:
        change_counts.append((int((row_effects[spec.name] > 0).sum()), int((row_effects[spec.name] < 0).sum())))
        estimate = values_after[spec.name] - values_before[spec.name]
        interval = p_value = None
        if replicates_before:
            replicates = replicates_after[spec.name] - replicates_before[spec.name]
            interval = compute_t_interval(estimate, replicates, -spec.upper_bound, spec.upper_bound)
            p_value = compute_p_value(estimate, replicates)
            if spec.is_binary:  # a few rows that all change in one direction have almost no jackknife variance
                counts = (round(count / repeat_factor) for count in (*change_counts[-1], len(codes)))
                exact_interval, exact_p_value = _run_mcnemar_test(*counts)
                interval = [min(interval[0], exact_interval[0]), max(interval[1], exact_interval[1])]
                p_value = max(p_value, exact_p_value)
        differences[spec.name] = Difference(
            values_before[spec.name], values_after[spec.name], estimate, interval, p_value
        )
    return PairedSummary(len(codes), len(unique_environments), *change_counts[0], differences)


def _compute_row_effects(
    scorer_class: type[Scorer], before: Mapping[str, np.ndarray], after: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """Return how each row's change alters each metric, while the other rows are midway between the runs.

    A metric of one row alone would not do: F1 is undefined for a true negative.
    """
    midpoints = {name: (before[name] + after[name]) / 2 for name in before}
    other_totals = {name: values.sum() - values for name, values in midpoints.items()}
    with np.errstate(divide="ignore", invalid="ignore"):
        metrics_before = scorer_class.compute_metrics({name: other_totals[name] + before[name] for name in before})
        metrics_after = scorer_class.compute_metrics({name: other_totals[name] + after[name] for name in after})
    return {spec.name: metrics_after[spec.name] - metrics_before[spec.name] for spec in scorer_class.metric_specs}


def _add_verdicts(groups: Mapping[str, PairedSummary]) -> dict[str, PairedSummary]:
    p_values = {
        label: p_value for label, group in groups.items() if (p_value := group.main_difference.p_value) is not None
    }
    corrected_p_values = dict(zip(p_values, correct_p_values(list(p_values.values())), strict=True))
    results = {}
    for label, group in groups.items():
        p_value = corrected_p_values.get(label)
        verdict: Verdict = "untested" if p_value is None else "inconclusive"
        if p_value is not None and p_value < SIGNIFICANCE_LEVEL:
            verdict = "improved" if group.main_difference.difference > 0 else "worse"
        results[label] = replace(group, corrected_p_value=p_value, verdict=verdict)
    return results


def _run_mcnemar_test(gained_count: int, lost_count: int, row_count: int) -> tuple[Interval, float]:
    """Return the interval and the p-value of the exact test, which treats rows as independent.

    The interval is Clopper and Pearson's for the fraction of gains among the changed rows, as a difference of rates.
    """
    tail = SIGNIFICANCE_LEVEL / 2
    changed_count = gained_count + lost_count
    if not changed_count:  # the exact upper bound of the rate at which rows change
        bound = 1 - tail ** (1 / row_count)
        return [-bound, bound], 1.0
    min_fraction = float(betaincinv(gained_count, lost_count + 1, tail)) if gained_count else 0.0
    max_fraction = float(betaincinv(gained_count + 1, lost_count, 1 - tail)) if lost_count else 1.0
    interval = [(2 * fraction - 1) * changed_count / row_count for fraction in (min_fraction, max_fraction)]
    return interval, min(1.0, 2 * float(bdtr(min(gained_count, lost_count), changed_count, 0.5)))
