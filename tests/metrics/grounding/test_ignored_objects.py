"""Crowds, skipped objects and `max_boxes`, in end-to-end evaluations."""

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from tests.support.coco import write_coco, write_table
from wmir.answers import Answer, Query
from wmir.data.benchmark import load_benchmark
from wmir.evaluation import evaluate
from wmir.metrics.grounding.scorer import GroundingScorer
from wmir.metrics.metric import ScorerMetric
from wmir.models.grounder import Grounder
from wmir.models.registry import FAMILIES
from wmir.report.terminal_output import format_run
from wmir.settings import DataSettings, EvaluateSettings, ModelSettings, ScoringSettings

DENSE_BOXES = [[20 * column, 20 * row, 15, 15] for row in range(5) for column in range(5)]


def convert_to_fractions(bboxes):
    return tuple((x / 100, y / 100, (x + width) / 100, (y + height) / 100) for x, y, width, height in bboxes)


@pytest.fixture
def evaluate_boxes(tmp_path, monkeypatch):
    """Return a function that evaluates a model that predicts the same boxes for every query."""

    def run_evaluation(data, bboxes, **options):
        class ConstantGrounder(Grounder):
            def answer(self, pixels, phrases):
                return [[Answer("", convert_to_fractions(bboxes))] * len(image_phrases) for image_phrases in phrases]

        monkeypatch.setitem(FAMILIES, "constant", ConstantGrounder)
        return evaluate(EvaluateSettings(ModelSettings("constant", **options), data, out=str(tmp_path / "run")))

    return run_evaluation


def test_boxes_on_crowds_are_ignored_as_by_pycocotools(tmp_path):
    rng = np.random.default_rng(0)
    targets = [[0, 0, 20, 20], [30, 0, 20, 20], [60, 50, 20, 20]]  # the last is inside the crowd
    annotations = [(image, "hen", bbox) for image in range(40) for bbox in targets]
    annotations += [(image, "hen", [40, 40, 60, 60], {"iscrowd": 1}) for image in range(40)]
    path = write_coco(tmp_path, [f"{image}.png" for image in range(40)], annotations)
    candidates = np.array(
        [*targets, [61, 51, 20, 20], [45, 75, 15, 15], [32, 70, 20, 20], [25, 70, 20, 20], [0, 30, 9, 9]]
    )
    ranked_boxes = [rng.permutation(candidates).tolist() for _ in range(40)]

    reference = COCO(path)
    results = [
        {"image_id": image, "category_id": 0, "bbox": bbox, "score": -rank}
        for image, bboxes in enumerate(ranked_boxes)
        for rank, bbox in enumerate(bboxes)
    ]
    evaluation = COCOeval(reference, reference.loadRes(results), "bbox")
    evaluation.evaluate()
    expected_counts = [
        np.count_nonzero(result["dtMatches"][0][~result["dtIgnore"][0]][:3]) for result in evaluation.evalImgs[:40]
    ]

    metric = ScorerMetric(GroundingScorer(load_benchmark(DataSettings(root=str(path))).targets, ScoringSettings()))
    metric.update(
        {Query(f"{image}.png", "hen"): Answer("", convert_to_fractions(ranked_boxes[image])) for image in range(40)}
    )
    assert metric.compute().rows.groupby("image", sort=False)["match"].sum().tolist() == expected_counts
    assert len(set(expected_counts)) > 1


def test_evaluate_stores_crowds_and_raises_max_boxes(tmp_path, evaluate_boxes):
    annotations = [(0, "hen", [0, 0, 9, 9]), (0, "hen", [15, 15, 95, 95], {"iscrowd": 1})]
    data = DataSettings(root=str(write_coco(tmp_path, ["a.png"], annotations)))
    run = evaluate_boxes(data, [*([20 + offset, 20, 9, 9] for offset in range(30)), [0, 0, 9, 9]])
    assert run.metrics["match_rate"] == 1
    assert "1 region with iscrowd 1" in format_run(run)


@pytest.mark.parametrize(("wrong_box_count", "expected_rate"), [(1, 1), (2, 0)])
def test_skipped_object_admits_one_more_box(tmp_path, evaluate_boxes, wrong_box_count, expected_rate):
    data = write_table(tmp_path, [("a.png", "mug", -9, 60, 30, 90), ("a.png", "mug", 60, 60, 90, 90)], max_skipped=0.5)
    run = evaluate_boxes(data, [*[[0, 60, 30, 30]] * wrong_box_count, [60, 60, 30, 30]])
    assert (run.metrics["rows"], run.metrics["match_rate"]) == (1, expected_rate)


@pytest.mark.parametrize(("max_boxes", "expected_rate"), [(None, 1), (20, 0.8)])
def test_only_explicit_max_boxes_lowers_detector_match_rate(tmp_path, evaluate_boxes, max_boxes, expected_rate):
    data = DataSettings(root=str(write_coco(tmp_path, ["a.png"], [(0, "pill", bbox) for bbox in DENSE_BOXES])))
    run = evaluate_boxes(data, DENSE_BOXES, max_boxes=max_boxes)
    assert run.metrics["match_rate"] == expected_rate
    assert ("5 rows cannot match" in format_run(run)) == bool(max_boxes)


def test_language_model_reports_max_boxes_and_capped_rows(tmp_path, tiny_kosmos2):
    data = DataSettings(root=str(write_coco(tmp_path, ["a.png"], [(0, "pill", bbox) for bbox in DENSE_BOXES])))
    run = evaluate(EvaluateSettings(ModelSettings(pretrained=str(tiny_kosmos2)), data, out=str(tmp_path / "run")))
    assert (run.metrics["max_boxes"], run.metrics["capped_rows"]) == (20, 5)
