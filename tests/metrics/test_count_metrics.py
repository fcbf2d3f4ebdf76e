"""A metric that is a function of counts, and has no value for some single rows."""

import numpy as np
import pandas as pd
import pytest

from wmir.metrics.paired import compare_rows
from wmir.metrics.scorer import MetricSpec, Scorer
from wmir.metrics.summary import rank_rows


class F1Scorer(Scorer):
    metric_specs = (MetricSpec("f1", "F1"),)
    statistic_columns = ("true_positives", "errors")

    @classmethod
    def compute_metrics(cls, totals):
        denominator = 2 * totals["true_positives"] + totals["errors"]
        return {"f1": 2 * totals["true_positives"] / np.maximum(denominator, 1e-9)}


def build_rows(labels, predictions):
    statistics = {"true_positives": labels & predictions, "errors": labels != predictions}
    return pd.DataFrame(statistics).assign(environment=lambda rows: (rows.index % 6).astype(str))


@pytest.mark.parametrize("has_positives_before", [True, False])
def test_gained_and_lost_rows_are_those_whose_correctness_changes(has_positives_before):
    labels, before, after = np.random.default_rng(0).random((3, 60)) < 0.5
    before &= has_positives_before
    summary = compare_rows(F1Scorer, build_rows(labels, before), build_rows(labels, after))
    assert summary.gained_count == ((before != labels) & (after == labels)).sum()
    assert summary.lost_count == ((before == labels) & (after != labels)).sum()


def test_errors_rank_before_true_negatives():
    labels, predictions = np.random.default_rng(0).random((2, 60)) < 0.5
    errors = rank_rows(F1Scorer, build_rows(labels, predictions))["errors"]
    assert errors.tolist() == sorted(labels != predictions, reverse=True)
