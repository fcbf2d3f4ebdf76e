from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests.support.ceiling import GridCeiling, Scene
from tests.support.tiny import load_grounder
from wmir.answers import Answer, Query
from wmir.boxes import EDGES, compute_iou, convert_from_window, convert_to_window
from wmir.data.benchmark import load_benchmark
from wmir.metrics import GroundingMetric
from wmir.settings import DataSettings, ModelSettings
from wmir.tasks.grounding.windows import FULL_IMAGE, crop_image, find_parent_window, find_refinement_window, list_tiles
from wmir.tasks.grounding.wrapping import wrap_grounder

STRATEGIES = ["refine", "parent", "tiles", "auto"]
SIZES = st.tuples(st.integers(1, 3000), st.integers(1, 3000))
MUG, TABLE, SOFA = (0.31, 0.41, 0.325, 0.425), (0.25, 0.42, 0.45, 0.6), (0.1, 0.5, 0.9, 0.95)


@st.composite
def draw_box(draw, max_side=1.0):
    width, height = (draw(st.floats(0.001, max_side)) for _ in "wh")
    x, y = draw(st.floats(0, 1 - width)), draw(st.floats(0, 1 - height))
    return x, y, x + width, y + height


def create_grounder(grounder_class=GridCeiling):
    return grounder_class(ModelSettings(precision="fp32"), [torch.device("cpu")], "instance")


def query_grounder(grounder, zoom, image, *phrases):
    zoomed = wrap_grounder(grounder, zoom)
    return zoomed.answer([zoomed.preprocess(image)], [phrases])[0]


@given(draw_box(), draw_box())
def test_window_conversion_round_trips_and_clips(box, window):
    assert convert_to_window(convert_from_window(box, window), window) == pytest.approx(box, abs=1e-9)
    clipped = np.clip(box, window[:2] * 2, window[2:] * 2)
    assert convert_from_window(convert_to_window(box, window), window) == pytest.approx(clipped, abs=1e-9)


@given(st.tuples(st.integers(40, 700), st.integers(40, 700)), draw_box(max_side=0.2))
def test_box_in_crop_maps_back_to_image_pixels(size, box):
    left, top = int(box[0] * size[0]), int(box[1] * size[1])
    pixel_box = (left, top, max(int(box[2] * size[0]), left + 1), max(int(box[3] * size[1]), top + 1))
    image, box = Image.new("L", size), tuple(np.divide(pixel_box, size * 2))
    image.paste(255, pixel_box)
    for window in filter(None, [find_refinement_window(box, size), find_parent_window(box, size)]):
        crop = crop_image(image, window)
        assert convert_from_window(np.divide(crop.getbbox(), crop.size * 2), window) == pytest.approx(box)


@given(SIZES)
def test_at_most_12_tiles_cover_any_image(size):
    covered = np.zeros(size[::-1], bool)
    for window in list_tiles(size):
        left, top, right, bottom = np.multiply(window, size * 2).round().astype(int)
        assert left < right
        assert top < bottom
        covered[top:bottom, left:right] = True
    assert covered.all()
    assert len(list_tiles(size)) <= 12


def measure_upper_bound(root, zoom):
    benchmark, grounder = load_benchmark(DataSettings(root=str(root), split="test")), create_grounder()
    metric = GroundingMetric(benchmark.targets)
    for image, image_targets in benchmark.targets.groupby("image"):
        objects = {prompt: rows[EDGES].to_numpy().tolist() for prompt, rows in image_targets.groupby("prompt")}
        answers = query_grounder(grounder, zoom, Scene((600, 600), objects), *objects)
        metric.update({Query(image, prompt): answer for prompt, answer in zip(objects, answers, strict=True)})
    return metric.compute()["match_rate"], len(grounder.crop_queries) / len(benchmark.images)


def test_refine_raises_upper_bound_of_kosmos2_grid(shared):
    (baseline, _), (refined, passes_per_image) = (
        measure_upper_bound(shared / "data/homes", zoom) for zoom in ("none", "refine")
    )
    assert 0.82 < baseline < 0.87
    assert refined >= 0.95
    assert passes_per_image < 4


@pytest.mark.parametrize("zoom", STRATEGIES)
def test_each_strategy_improves_small_box_and_preserves_large_box(zoom):
    scene = Scene((600, 600), {"Mug on the Table": [MUG], "Table": [TABLE], "Sofa": [SOFA]})
    baseline, zoomed = (
        query_grounder(create_grounder(), strategy, scene, "Mug on the Table", "Sofa") for strategy in ("none", zoom)
    )
    assert compute_iou(baseline[0].boxes[0], MUG) < 0.3 < compute_iou(zoomed[0].boxes[0], MUG)
    assert len(zoomed[0].boxes) == 1
    assert zoomed[1].boxes == baseline[1].boxes  # fragments at tile borders add no boxes


def test_spurious_crop_box_ranks_below_true_box():
    class AlwaysAnsweringGrounder(GridCeiling):
        def _answer_phrase(self, scene, phrase):
            answer = super()._answer_phrase(scene, phrase)
            return answer if answer.boxes else Answer(phrase, ((0.4, 0.4, 0.6, 0.6),), (0.0,))

    [answer] = query_grounder(
        create_grounder(AlwaysAnsweringGrounder), "tiles", Scene((600, 600), {"Mug": [(0.1, 0.1, 0.15, 0.15)]}), "Mug"
    )
    assert compute_iou(answer.boxes[0], (0.1, 0.1, 0.15, 0.15)) > 0.5
    assert answer.scores[0] > answer.scores[1]


def test_parent_strategy_uses_only_parents_named_in_prompt():
    grounder = create_grounder()
    query_grounder(grounder, "parent", Scene((600, 600), {"Mug": [MUG], "Table": [TABLE]}), "Mug")
    assert grounder.crop_queries == [(FULL_IMAGE, ["Mug"])]


@pytest.mark.parametrize("zoom", STRATEGIES)
def test_crops_are_deduplicated_and_recorded_and_queries_are_independent(zoom):
    objects = {"Mug on the Table": [MUG], "Pen on the Table": [(0.33, 0.41, 0.35, 0.42)], "Table": [TABLE]}
    scene, grounder = Scene((600, 600), objects), create_grounder()
    batched_answers = query_grounder(grounder, zoom, scene, *objects)
    assert batched_answers == [query_grounder(create_grounder(), zoom, scene, phrase)[0] for phrase in objects]
    assert sorted(window for window, _ in grounder.crop_queries) == sorted(
        {FULL_IMAGE, *(window for answer in batched_answers for window in answer.crops)}
    )
    assert all(len(phrases) > 1 for _, phrases in grounder.crop_queries)


@pytest.mark.parametrize("zoom", STRATEGIES)
@pytest.mark.parametrize("family", ["kosmos2", "cogvlm", "detector"])
def test_batched_answers_equal_single_image_answers(family, zoom, request):
    model = request.getfixturevalue(f"tiny_{family}")
    grounder = load_grounder(replace(model, max_tokens=6) if family == "cogvlm" else model, max_boxes=2)
    random, phrases = np.random.default_rng(0), ["mug on the dining table", "chair"]
    images = [Image.fromarray(random.integers(0, 256, (*size, 3), np.uint8)) for size in ((90, 160), (1, 1), (77, 50))]
    zoomed = wrap_grounder(grounder, zoom, batch_size=5)
    batched_answers = zoomed.answer(list(map(zoomed.preprocess, images)), [phrases] * 3)
    for image, answers in zip(images, batched_answers, strict=True):
        for actual, expected in zip(answers, query_grounder(grounder, zoom, image, *phrases), strict=True):
            assert (actual.text, actual.crops) == (expected.text, expected.crops)
            np.testing.assert_allclose(actual.boxes, expected.boxes, atol=1e-4)


@pytest.mark.parametrize(
    ("box", "probability", "crops"),
    [(SOFA, 0.2, 0), (SOFA, 0.05, 4), ((0.1, 0.1, 0.2, 0.2), 0.9, 0), ((0.1, 0.1, 0.2, 0.2), 0.2, 5), (MUG, 0.9, 1)],
)
def test_auto_crops_only_for_low_confidence_or_tiny_boxes(box, probability, crops):
    class FixedConfidenceGrounder(GridCeiling):
        presence_threshold = np.log(0.5)

        def _answer_phrase(self, scene, phrase):
            answer = super()._answer_phrase(scene, phrase)
            return replace(answer, scores=(np.log(probability),) * len(answer.boxes))

    assert (
        len(
            query_grounder(create_grounder(FixedConfidenceGrounder), "auto", Scene((600, 600), {"it": [box]}), "it")[
                0
            ].crops
        )
        == crops
    )
