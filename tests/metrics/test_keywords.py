import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import precision_recall_fscore_support
from sklearn.preprocessing import MultiLabelBinarizer

from wmir.answers import Answer, Query
from wmir.metrics.keywords import KeywordScorer
from wmir.metrics.summary import compute_main_metric, score_answers
from wmir.settings import ScoringSettings


def test_metrics_equal_scikit_learn_and_intervals_are_by_document():
    random, words = np.random.default_rng(0), [f"w{index}" for index in range(40)]
    expected = [random.permutation(words)[: random.integers(1, 12)].tolist() for _ in range(30)]
    predicted = [random.permutation(words)[:length].tolist() for length in [0, 3, *[25] * 28]]
    environments = np.arange(30) // 5
    references = pd.DataFrame({"environment": environments, "image": list(map(str, range(30))), "prompt": ""})
    scorer = KeywordScorer(references.assign(keywords=list(map(" ".join, expected))), ScoringSettings())
    answers = {Query(str(index), ""): Answer(", ".join(row[:1] + row)) for index, row in enumerate(predicted)}
    metrics = score_answers(scorer, [answers]).summary.to_json()
    binarize = MultiLabelBinarizer(classes=words).fit_transform

    def compute_metrics(cutoff, mask):
        truth, output = binarize(expected)[mask], binarize([row[:cutoff] for row in predicted])[mask]
        precision, recall, _, _ = precision_recall_fscore_support(truth, output, average="samples", zero_division=0)
        return [precision, recall, 2 * precision * recall / (precision + recall)]

    for cutoff in (10, 15, 20):
        actual = [metrics[name][str(cutoff)] for name in ("precision_at", "recall_at", "f1_at")]
        assert actual == pytest.approx(compute_metrics(cutoff, slice(None)))
    margin = 2.5706 * np.sqrt(5 * np.var([compute_metrics(10, environments != index)[2] for index in range(6)]))
    assert metrics["f1_at"]["10_interval"][1] == pytest.approx(metrics["f1_at"]["10"] + margin, abs=1e-5)
    assert compute_main_metric(scorer, answers) == pytest.approx(metrics["f1_at"]["10"])
