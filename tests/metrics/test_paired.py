import numpy as np
import pandas as pd
import pytest
from scipy import stats

from tests.support.targets import create_references, create_target
from wmir.metrics.grounding.scorer import GroundingScorer
from wmir.metrics.paired import compare_rows, correct_p_values, pair_rows

UNTESTED_COLUMNS = {"best_iou": 0.0, "box": None}  # `GroundingScorer` requires them, but no paired test uses them


def compute_differences(before, after, *group_columns):
    """Return the paired summary in the form of `comparison.json`."""
    return compare_rows(GroundingScorer, before, after, group_columns).to_json()


def create_scored_rows(ious):
    """Return scored rows. `ious` is [homes, rows]."""
    targets = [
        create_target((0, 0, 1, 1), environment=str(home), image=f"{home}/{row}", iou=iou, match=iou > 0.5)
        for (home, row), iou in np.ndenumerate(ious)
    ]
    return create_references(*targets).assign(**UNTESTED_COLUMNS)


def test_equal_sized_homes_give_paired_t_test_of_means():
    before, after = np.random.default_rng(0).random((2, 7, 20))
    differences = compute_differences(create_scored_rows(before), create_scored_rows(after))
    for name, get_values in (("mean_iou", lambda ious: ious), ("match_rate", lambda ious: ious > 0.5)):
        expected = stats.ttest_rel(get_values(after).mean(1), get_values(before).mean(1))
        assert differences[name]["p_value"] == pytest.approx(expected.pvalue)
        assert differences[name]["interval"] == pytest.approx(list(expected.confidence_interval()))


def test_p_value_is_one_for_equal_runs_and_none_below_five_homes():
    ious = np.random.default_rng(0).random((5, 3))
    assert compute_differences(create_scored_rows(ious), create_scored_rows(ious))["match_rate"]["p_value"] == 1
    assert (
        compute_differences(create_scored_rows(ious[:4]), create_scored_rows(ious[1:]))["match_rate"]["p_value"] is None
    )


def test_rows_pair_by_object_in_any_order():
    before, after = (create_scored_rows(ious) for ious in np.random.default_rng(0).random((2, 5, 3)))
    left, right = pair_rows(GroundingScorer, before[2:], after[:-1].assign(prompt="a cup")[::-1])
    assert left["iou"].tolist() == before["iou"][2:-1].tolist()
    assert right["iou"].tolist() == after["iou"][2:-1].tolist()


def test_rows_of_one_object_pair_by_phrase():
    rows = create_references(*(create_target((0, 0, 1, 1), phrase=phrase) for phrase in ("left one", "red one")))
    assert [paired["phrase"].tolist() for paired in pair_rows(GroundingScorer, rows, rows[1:])] == [["red one"]] * 2


def simulate_null_runs(rng, home_count, entity_count=1):
    """Return two runs with the same true rate. Homes differ in size and difficulty, and each favours one run."""
    home = np.repeat(np.arange(home_count), rng.integers(50, 250, home_count))
    difficulty, row_noise = rng.normal(-0.4, 0.7, home_count)[home], rng.logistic(size=len(home))
    rows = pd.DataFrame(
        {"environment": home, "entity": rng.integers(entity_count, size=len(home)), "iou": 0.0} | UNTESTED_COLUMNS
    )
    noise = [rng.normal(0, 0.5, home_count)[home] + rng.normal(size=len(home)) for _ in "ab"]
    return [rows.assign(match=difficulty + row_noise + model_noise > 0) for model_noise in noise]


@pytest.mark.parametrize("home_count", [10, 100])
def test_false_positive_rate_is_nominal_with_correlated_homes(home_count):
    rng = np.random.default_rng(0)
    differences = [compute_differences(*simulate_null_runs(rng, home_count))["match_rate"] for _ in range(1500)]
    assert 0.035 <= np.mean([difference["p_value"] < 0.05 for difference in differences]) <= 0.065
    assert (
        0.92
        <= np.mean([difference["interval"][0] <= 0 <= difference["interval"][1] for difference in differences])
        <= 0.98
    )


def test_verdicts_control_family_wise_error_rate():
    rng = np.random.default_rng(0)
    trials = [
        compute_differences(*simulate_null_runs(rng, 10, entity_count=30), "entity")["by_entity"].values()
        for _ in range(100)
    ]
    assert np.mean([any(group["match_rate"]["p_value"] < 0.05 for group in trial) for trial in trials]) > 0.3
    assert np.mean([any(group["verdict"] != "inconclusive" for group in trial) for trial in trials]) <= 0.05


def test_correct_p_values_applies_holm_method():
    assert correct_p_values([0.01, 0.04, 0.03, 0.005]) == pytest.approx([0.03, 0.06, 0.06, 0.02])


@pytest.mark.parametrize(("gained_count", "lost_count"), [(6, 1), (5, 0), (0, 5), (9, 0)])
def test_p_value_is_at_least_that_of_exact_test(gained_count, lost_count):
    changes = np.array([1] * gained_count + [-1] * lost_count + [0] * 90)
    before = pd.DataFrame(
        {"environment": np.arange(len(changes)) % 6, "match": changes < 0, "iou": 0.0} | UNTESTED_COLUMNS
    )
    result = compute_differences(before, before.assign(match=changes > 0))["match_rate"]
    exact_p_value = stats.binomtest(gained_count, gained_count + lost_count).pvalue
    assert result["p_value"] >= exact_p_value - 1e-12
    assert (result["interval"][0] <= 0 <= result["interval"][1]) == (exact_p_value >= 0.05)


def test_interval_has_nonzero_width_without_changed_rows():
    rows = create_scored_rows(np.ones((5, 3)))
    bound = stats.binomtest(0, 15).proportion_ci().high
    assert compute_differences(rows, rows)["match_rate"]["interval"] == pytest.approx([-bound, bound])
