import json
import math

import pandas as pd
import pytest

from wmir.answers import Answer, Query
from wmir.metrics.placement import RATE_SPECS, PlacementScorer, summarize_rate
from wmir.metrics.summary import score_answers
from wmir.settings import ScoringSettings


def score_rows(rows, answers):
    defaults = {"prompt": "", "collision": "", "obstacle": "", "outcome": "any"}
    references = pd.DataFrame(
        [defaults | {"image": str(index), "environment": str(index)} | row for index, row in enumerate(rows)]
    )
    answers = {Query(str(index), ""): answer for index, answer in enumerate(answers)}
    return score_answers(PlacementScorer(references, ScoringSettings()), [answers])


@pytest.mark.parametrize("model", ["merge", "par", "init", "pre"])
def test_caption_metrics_equal_pycocoevalcap(shared, model):
    directory = shared / "reference/caption-metrics"
    items = pd.read_json(directory / "captions.jsonl", lines=True, precise_float=True)
    rows = [{"captions": "\n".join(references)} for references in items["references"]]
    scores = score_rows(rows, [Answer(hypotheses[model]) for hypotheses in items["hypotheses"]])
    golden = json.loads((directory / "golden.json").read_bytes())[model]["pycocoevalcap_1.2"]
    expected = {"cider_d": golden["CIDEr"], "bleu_4": golden["Bleu_4"], "rouge_l": golden["ROUGE_L"]}
    assert scores.summary.values == pytest.approx(expected, abs=1e-12)
    if model == "merge":
        assert scores.rows["cider_d"].tolist() == pytest.approx(items["merge_cider_d"].tolist(), abs=1e-12)
        assert scores.rows["rouge_l"].tolist() == pytest.approx(items["merge_rouge_l"].tolist(), abs=1e-12)


def test_identical_captions_get_the_maximum_and_empty_ones_get_zero():
    texts = ["The mug hits a vase.", "瓶 が 机 から 落ちる"]
    rows = [{"captions": text} for text in texts]
    assert score_rows(rows, map(Answer, texts)).summary.values == pytest.approx(
        {"cider_d": 10, "bleu_4": 1, "rouge_l": 1}
    )
    assert score_rows(rows, [Answer("")] * 2).summary.values == {"cider_d": 0, "bleu_4": 0, "rouge_l": 0}


def test_rates_count_only_rows_with_a_label():
    cases = [
        ("The mug hits the mug.", "true", "mug", "The mug lands.", 0.4),
        ("The mug hits the mug.", "true", "mug", "The mug bumps a mug.", 0.6),
        ("It hits the wine bottle.", "true", "wine bottle", "It hits the soap bottle.", 0.9),
        ("It lands.", "false", "", "It lands.", 0.1),
        ("It lands.", "", "", "It lands.", 0.1),
    ]
    rows = [dict(zip(("captions", "collision", "obstacle"), case, strict=False)) for case in cases]
    scores = score_rows(rows, [Answer(text, scores=(math.log(probability),)) for *_, text, probability in cases])
    collisions, obstacles = (summarize_rate(scores.rows, spec) for spec in RATE_SPECS)
    assert (collisions.row_count, collisions.values) == (4, {"collision_accuracy": 3 / 4})
    assert (obstacles.row_count, obstacles.values) == (3, {"obstacle_accuracy": 1 / 3})
    assert summarize_rate(score_rows(rows, [Answer("")] * 5).rows, RATE_SPECS[0]) is None
