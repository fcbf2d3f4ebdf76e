import ast
import statistics
from fractions import Fraction

import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision.ops import box_iou

from tests.support.homes import create_image
from tests.support.targets import create_references, create_target
from wmir.answers import Answer, Query
from wmir.boxes import compute_iou
from wmir.data.benchmark import load_benchmark
from wmir.metrics import GroundingMetric
from wmir.metrics.grounding.study_table import build_study_table
from wmir.metrics.metric import ScorerMetric
from wmir.settings import DataSettings, SizeBuckets

LEFT, RIGHT = (0.0, 0.0, 0.5, 1.0), (0.5, 0.0, 1.0, 1.0)
MUG = Query("a.jpg", "Mug")


def create_answer(*boxes):
    return Answer("", tuple(tuple(map(float, box)) for box in boxes), (0.0,) * len(boxes))


def compute_rows(metric):
    """Return the scored rows of a `GroundingMetric`, whose `compute` returns only the summary."""
    return ScorerMetric.compute(metric).rows


# A reference implementation, in exact arithmetic. Coarse edges make ties and exact thresholds common.


def compute_reference_iou(a, b):
    width, height = min(a[2], b[2]) - max(a[0], b[0]), min(a[3], b[3]) - max(a[1], b[1])
    if width <= 0 or height <= 0:
        return Fraction(0)
    return width * height / (compute_reference_area(a) + compute_reference_area(b) - width * height)


def compute_reference_area(box):
    return (box[2] - box[0]) * (box[3] - box[1])


def compute_instance_ious(boxes, objects, _threshold):
    free_boxes, free_objects = list(range(min(len(boxes), len(objects)))), list(range(len(objects)))
    result = [Fraction(0)] * len(objects)
    while free_boxes:
        best = None
        for box_index in free_boxes:
            for object_index in free_objects:
                if best is None or compute_reference_iou(boxes[box_index], objects[object_index]) > best[0]:
                    best = (compute_reference_iou(boxes[box_index], objects[object_index]), box_index, object_index)
        result[best[2]] = best[0]
        free_boxes.remove(best[1])
        free_objects.remove(best[2])
    return result


def compute_study_ious(boxes, objects, threshold):
    result = []
    for target in objects:
        iou = Fraction(0)
        for box in boxes:
            iou = compute_reference_iou(box, target)
            if iou > threshold:
                break
        result.append(iou)
    return result


@st.composite
def generate_exact_box(draw):
    edges = st.lists(st.sampled_from([0, 1, 2, 6, 12, 18, 30, 36, 60]), min_size=2, max_size=2).map(sorted)
    (x1, x2), (y1, y2) = draw(edges), draw(edges)
    return tuple(Fraction(edge, 60) for edge in (x1, y1, x2, y2))


QUERIES = st.lists(
    st.tuples(
        st.sampled_from(["Mug", "Pen", "Sofa"]),
        st.lists(st.tuples(generate_exact_box(), st.booleans()), min_size=1, max_size=4),
        st.lists(generate_exact_box(), max_size=5),
    ),
    min_size=1,
    max_size=8,
).filter(lambda queries: any(scored for _, objects, _ in queries for _, scored in objects))


@pytest.mark.parametrize(
    ("protocol", "compute_reference_ious"), [("instance", compute_instance_ious), ("study", compute_study_ious)]
)
@given(queries=QUERIES, threshold=st.sampled_from([Fraction(1, 2), Fraction(3, 10), Fraction(0)]))
def test_metrics_equal_reference_implementation(protocol, compute_reference_ious, queries, threshold):
    def build_reference_rows(threshold):
        return [
            (entity, compute_reference_area(box), iou, iou > threshold, len(objects))
            for entity, objects, boxes in queries
            for (box, scored), iou in zip(
                objects, compute_reference_ious(boxes, [box for box, _ in objects], threshold), strict=True
            )
            if scored
        ]

    def summarize_rows(rows):
        return [len(rows), statistics.mean(int(row[3]) for row in rows), float(statistics.mean(row[2] for row in rows))]

    targets = [
        create_target(box, image=str(image), entity=entity, prompt=entity, scored=scored, environment=str(image % 6))
        for image, (entity, objects, _) in enumerate(queries)
        for box, scored in objects
    ]
    metric = GroundingMetric(create_references(*targets), protocol, float(threshold))
    for image, (entity, _, boxes) in reversed(list(enumerate(queries))):
        metric.update({Query(str(image), entity): create_answer(*boxes)})
    actual, rows = metric.compute(), build_reference_rows(threshold)

    assert compute_rows(metric)["iou"].tolist() == pytest.approx([float(row[2]) for row in rows])
    assert [actual["rows"], actual["match_rate"], actual["mean_iou"]] == pytest.approx(summarize_rows(rows))
    for other_threshold in (Fraction(1, 4), Fraction(3, 4)):
        assert actual["match_rate_at"][str(float(other_threshold))] == pytest.approx(
            summarize_rows(build_reference_rows(other_threshold))[1]
        )
    label_functions = {
        "by_entity": lambda row: row[0],
        "by_size": lambda row: ["tiny", "small", "medium", "large"][sum(row[1] * n >= 1 for n in (1000, 100, 10))],
        "by_instances": lambda row: "one" if row[4] == 1 else "several",
    }
    for name, get_label in label_functions.items():
        assert actual[name].keys() == set(map(get_label, rows))
        for key, group in actual[name].items():
            expected = summarize_rows([row for row in rows if get_label(row) == key])
            assert [group["rows"], group["match_rate"], group["mean_iou"]] == pytest.approx(expected)
    rates = [summarize_rows([row for row in rows if row[0] == entity])[1] for entity in actual["by_entity"]]
    assert actual["entity_mean"]["match_rate"] == pytest.approx(statistics.mean(rates))


@given(generate_exact_box(), generate_exact_box())
def test_iou_equals_torchvision(a, b):
    a, b = tuple(map(float, a)), tuple(map(float, b))
    expected = box_iou(*(torch.tensor([box], dtype=torch.float64) for box in (a, b))).nan_to_num().item()
    assert compute_iou(a, b) == pytest.approx(expected)


def create_updated_metric(targets, *boxes, **options):
    metric = GroundingMetric(create_references(*targets), **options)
    metric.update({MUG: create_answer(*boxes)})
    return metric


def test_unanswered_row_counts_in_means():
    metrics = create_updated_metric([create_target(LEFT), create_target(RIGHT)], LEFT).compute()
    assert (metrics["rows"], metrics["match_rate"], metrics["mean_iou"], metrics["answer_rate"]) == (2, 0.5, 0.5, 0.5)


def test_extra_boxes_match_only_under_study_protocol():
    assert create_updated_metric([create_target(LEFT)], RIGHT, LEFT).compute()["match_rate"] == 0
    assert create_updated_metric([create_target(LEFT)], RIGHT, LEFT, protocol="study").compute()["match_rate"] == 1


def test_unscored_object_consumes_its_box():
    rows = compute_rows(create_updated_metric([create_target(LEFT, scored=False), create_target(RIGHT)], LEFT, RIGHT))
    assert rows["box"].tolist() == [RIGHT]


def test_repeated_query_counts_once_and_reset_clears_state():
    metric = create_updated_metric([create_target(LEFT), create_target(LEFT, image="b.jpg")], LEFT)
    metric.update({MUG: create_answer(LEFT)})
    assert metric.compute()["rows"] == 1
    assert all(isinstance(state, torch.Tensor) for state in metric.metric_state["statistics"])
    metric.reset()
    metric.update({Query("b.jpg", "Mug"): create_answer()})
    assert (metric.compute()["rows"], metric.compute()["match_rate"]) == (1, 0)


def test_breakdowns_group_rows_by_column():
    targets = [
        create_target(LEFT, split="train", room="Hall", parent="Desk", cut=True, word="cup"),
        create_target(RIGHT, room=""),
    ]
    metrics = create_updated_metric(targets, LEFT, buckets=SizeBuckets(0.6, 0.7, 0.8)).compute()
    rates = {
        name: {key: group["match_rate"] for key, group in metrics[name].items()}
        for name in metrics
        if name[:3] == "by_"
    }
    assert rates == {
        "by_size": {"tiny": 0.5},
        "by_entity": {"Mug": 0.5},
        "by_word": {"cup": 1},
        "by_split": {"train": 1, "test": 0},
        "by_room": {"Hall": 1},
        "by_parent": {"with_parent": 1, "without_parent": 0},
        "by_instances": {"several": 0.5},
        "by_frame": {"cut": 1, "whole": 0},
    }


def test_study_table_equals_reference_statistics():
    values = [("Pen", 0.9, 0.1), ("Mug", 0.6, 0.2), ("Mug", 0.8, 0.5), ("Mug", 0.1, 0.3), ("Mug", 0.0, 0.01)]
    rows = pd.DataFrame(values, columns=["entity", "iou", "area"]).eval("match = iou > 0.5")
    table = build_study_table(rows)
    assert table["entity_type"].tolist() == ["Total", "Mug", "Pen"]
    for table_row in table.itertuples(index=False):
        group_values = [value for value in values if table_row[0] in ("Total", value[0])]
        matches, misses = (
            [value for value in group_values if value[1] > 0.5],
            [value for value in group_values if value[1] <= 0.5],
        )
        expected = [len(group_values), 100 * len(matches) / len(group_values)]
        for subset, column in [
            (group_values, 1),
            (matches, 1),
            (misses, 1),
            (matches, 2),
            (misses, 2),
            (group_values, 2),
        ]:
            numbers = [value[column] for value in subset]
            expected.append(statistics.mean(numbers) if numbers else float("nan"))
            expected.append(statistics.stdev(numbers) if len(numbers) > 1 else float("nan"))
        assert list(table_row[1:]) == pytest.approx(expected, nan_ok=True)


@pytest.mark.parametrize(("name", "row_count"), [("zero_shot.csv", 8), ("zero_shot_parent.csv", 4)])
def test_scores_equal_study_result_files(shared, tmp_path, name, row_count):
    path = shared / "reference/study" / name
    study_rows = pd.read_csv(path)
    for image in study_rows["image_normal"]:
        (tmp_path / image).parent.mkdir(parents=True, exist_ok=True)
        create_image(image, (600, 600)).save(tmp_path / image)
    benchmark = load_benchmark(DataSettings(root=str(path), images=str(tmp_path)))
    metric = GroundingMetric(benchmark.targets, benchmark.source.protocol)
    for row in study_rows.itertuples():
        metric.update(
            {Query(row.image_normal, row.entity_type): create_answer(ast.literal_eval(row.kosmos_bounding_box))}
        )
    rows = compute_rows(metric)
    assert len(rows) == row_count
    assert rows["iou"].tolist() == pytest.approx(study_rows["overlap_index"].tolist(), abs=1e-12)
    assert rows["match"].tolist() == study_rows["Match"].tolist()
    assert list(build_study_table(rows)) == list(pd.read_csv(shared / "reference/study/tables/kosmos2_entity.csv"))


def _check_metric_on_rank(rank, rendezvous):
    torch.distributed.init_process_group("gloo", init_method=f"file://{rendezvous}", rank=rank, world_size=2)
    metric = GroundingMetric(create_references(*(create_target(LEFT, image=str(image)) for image in range(7))))
    for image in [[0, 2, 4, 6], [1, 3, 5, 0]][rank]:  # as a distributed sampler pads seven images
        metric.update({Query(str(image), "Mug"): create_answer(LEFT if image < 2 else RIGHT)})
    metrics = metric.compute()
    assert (metrics["rows"], metrics["match_rate"]) == (7, 2 / 7)
    torch.distributed.destroy_process_group()


@pytest.mark.slow
def test_two_processes_count_each_row_once(tmp_path):
    torch.multiprocessing.spawn(_check_metric_on_rank, (tmp_path / "rendezvous",), nprocs=2)
