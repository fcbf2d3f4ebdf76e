import math

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from wmir.answers import Answer, Query
from wmir.metrics.grounding.presence import compute_presence_metrics

BOXES = ((0, 0, 0.5, 0.5), (0.5, 0.5, 1, 1))


def compute_metrics(present, absent, threshold, answer_thresholds=None):
    """`present` has, for each row, the probability of its box, the second of its answer, and whether it matches."""
    images = [f"{index}.jpg" for index in range(max(len(present), len(absent)))]
    rows = pd.DataFrame({"image": images[: len(present)], "prompt": "Mug", "match": [match for _, match in present]})
    rows = rows.assign(environment=rows["image"], box=[BOXES[1]] * len(rows))
    answers = [
        (Query(images[index], "Mug"), Answer("", BOXES, (0, math.log(p)))) for index, (p, _) in enumerate(present)
    ]
    for index, probability in enumerate(absent):
        scores = (math.log(probability),) if probability else ()
        answer = Answer("", BOXES[: len(scores)], scores, threshold=(answer_thresholds or {}).get(index))
        answers.append((Query(images[index], "Pen"), answer))
    environments = {Query(image, "Pen"): image for image in images[: len(absent)]}
    return compute_presence_metrics(rows, environments, answers, threshold)


def test_rates_and_intervals_equal_direct_counts():
    random = np.random.default_rng(0)
    present, matches, absent = random.beta(4, 1, 300), random.random(300) < 0.9, random.beta(1, 5, 500)
    metrics = compute_metrics(list(zip(present, matches, strict=True)), absent, 0.4)
    for point in (metrics, metrics["calibrated"], *metrics["curve"]):
        assert point["false_alarm_rate"] == pytest.approx((absent > point["threshold"] + 1e-12).mean())
        assert point["recall"] == pytest.approx((matches & (present > point["threshold"])).mean())
    assert (metrics["queries"], metrics["threshold"]) == (500, 0.4)
    expected = stats.binomtest(int((absent > 0.4).sum()), 500).proportion_ci(method="wilson")
    assert metrics["false_alarm_rate_interval"] == pytest.approx(tuple(expected), abs=0.002)
    assert metrics["calibrated"]["threshold"] == pytest.approx(np.sort(absent)[-11])


def test_answer_without_a_box_is_no_false_alarm_at_any_threshold():
    metrics = compute_metrics([(1e-9, True)], [0, 0, 0, 0.2], 0.0)
    assert (metrics["false_alarm_rate"], metrics["recall"]) == (0.25, 1)


def test_threshold_of_an_answer_overrides_the_models_and_is_not_calibrated():
    absent = [0.6, 0.4, 0.3, 0.2, 0.1] + [0] * 95
    metrics = compute_metrics([(0.9, True)], absent, 0.05, {0: 0.5, 1: 0.5})
    assert metrics["false_alarm_rate"] == 0.04
    assert metrics["calibrated"]["threshold"] == pytest.approx(0.2)  # 1 of the other 98 may be a false alarm
    assert metrics["calibrated"]["false_alarm_rate"] == 0.02
