import statistics

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats

from wmir.metrics.intervals import compute_wilson_interval
from wmir.metrics.scorer import ROW_COUNT, Category, MetricSpec, Scorer
from wmir.metrics.summary import compute_replicates, summarize_rows

HOMES = st.lists(st.lists(st.booleans(), min_size=1, max_size=12), min_size=5, max_size=9)


def compute_jackknife_error(homes, compute_estimate):
    replicates = [compute_estimate(homes[:index] + homes[index + 1 :]) for index in range(len(homes))]
    return ((len(homes) - 1) * statistics.pvariance(replicates)) ** 0.5


def compute_pooled_mean(homes):
    return statistics.fmean(row for home in homes for row in home)


class MeanScorer(Scorer):
    """Summarizes the column `value` both as a rate and as a mean."""

    metric_specs = (MetricSpec("rate", "Rate", is_binary=True), MetricSpec("mean", "Mean"))
    group_columns = ("group",)
    category = Category("group", "groups")

    @classmethod
    def select_statistics(cls, rows):
        return pd.DataFrame({"rate": rows["value"], "mean": rows["value"]})


class RatioScorer(Scorer):
    """Its metric is a ratio of two sums, and so not a mean over rows."""

    metric_specs = (MetricSpec("ratio", "Ratio"),)
    statistic_columns = ("numerator", "denominator")

    @classmethod
    def compute_metrics(cls, totals):
        return {"ratio": totals["numerator"] / totals["denominator"]}


def summarize_homes(homes):
    """Each of `homes` maps a group to the values of its rows."""
    rows = [(index, group, value) for index, home in enumerate(homes) for group in home for value in home[group]]
    return summarize_rows(MeanScorer, pd.DataFrame(rows, columns=["environment", "group", "value"]))


@given(HOMES)
def test_rate_interval_solves_wilson_equation(homes):
    rate, error, row_count = (
        compute_pooled_mean(homes),
        compute_jackknife_error(homes, compute_pooled_mean),
        sum(map(len, homes)),
    )
    sample_size = min(row_count, rate * (1 - rate) / error**2) if error else row_count
    critical_value = stats.t.ppf(0.975, len(homes) - 1)

    def compute_residual(p):
        return abs(p - rate) - critical_value * (p * (1 - p) / sample_size) ** 0.5

    low = optimize.brentq(compute_residual, 0, rate - 1e-12) if rate > 0 else 0
    high = optimize.brentq(compute_residual, rate + 1e-12, 1) if rate < 1 else 1
    assert summarize_homes([{"a": home} for home in homes]).intervals["rate"] == pytest.approx([low, high], abs=1e-7)


def test_mean_interval_equals_t_interval_for_equal_sized_homes():
    means = np.array([0.3, 0.35, 0.5, 0.42, 0.38, 0.45])
    expected = stats.ttest_1samp(means, 0).confidence_interval()
    assert summarize_homes([{"a": [mean] * 20} for mean in means]).intervals["mean"] == pytest.approx(list(expected))


def test_macro_average_interval_handles_group_in_single_home():
    homes = [{"a": [1, 0], "b": [1]}, {"a": [1, 1]}, {"a": [0, 1], "b": [0, 1]}, {"a": [1], "c": [1, 0]}, {"b": [1, 0]}]

    def compute_estimate(subset):
        return statistics.fmean(
            compute_pooled_mean([home.get(group, []) for home in subset]) for group in set().union(*subset)
        )

    margin = stats.t.ppf(0.975, 4) * compute_jackknife_error(homes, compute_estimate)
    expected = [compute_estimate(homes) - margin, compute_estimate(homes) + margin]
    assert summarize_homes(homes).macro_average.intervals["mean"] == pytest.approx(expected)


def test_ratio_interval_equals_reference_jackknife():
    rng = np.random.default_rng(0)
    homes = [rng.integers([1, 5], [5, 20], (row_count, 2)).tolist() for row_count in (3, 9, 4, 12, 7, 2)]

    def compute_ratio(subset):
        numerators, denominators = zip(*(row for home in subset for row in home), strict=True)
        return sum(numerators) / sum(denominators)

    rows = [(index, *row) for index, home in enumerate(homes) for row in home]
    summary = summarize_rows(RatioScorer, pd.DataFrame(rows, columns=["environment", "numerator", "denominator"]))
    ratio, margin = compute_ratio(homes), stats.t.ppf(0.975, 5) * compute_jackknife_error(homes, compute_ratio)
    assert summary.values["ratio"] == pytest.approx(ratio)
    assert summary.intervals["ratio"] == pytest.approx([ratio - margin, ratio + margin])


def test_intervals_are_none_below_five_homes():
    summary = summarize_homes([{"a": [1, 0]}] * 4)
    assert summary.intervals == summary.macro_average.intervals == {"rate": None, "mean": None}


@pytest.mark.parametrize("home_count", [10, 100])
def test_rate_interval_has_nominal_coverage_with_correlated_homes(home_count):
    rng = np.random.default_rng(0)
    covered_count = 0
    for _ in range(2000):
        row_counts = rng.integers(50, 250, home_count)
        totals = {"rate": rng.binomial(row_counts, rng.beta(4, 6, home_count)), ROW_COUNT: row_counts}
        values, replicates = compute_replicates(MeanScorer, totals)
        low, high = compute_wilson_interval(values["rate"], replicates["rate"], row_counts.sum())
        covered_count += low <= 0.4 <= high
    assert 0.92 <= covered_count / 2000 <= 0.98
