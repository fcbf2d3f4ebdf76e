import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from tests.support.homes import create_object, create_view, get_frame_path, write_home
from wmir.data.stream import TrainingStream
from wmir.errors import WmirError
from wmir.evaluation import evaluate
from wmir.grounding import Finder
from wmir.merging import merge
from wmir.report.terminal_output import format_run
from wmir.settings import DataSettings, EvaluateSettings, FitSettings, LoraSettings, MergeSettings, ModelSettings
from wmir.tasks.grounding.training_set import load_grounding_training_set
from wmir.tasks.grounding.windows import crop_image, list_tiles
from wmir.training import train

MUG_BOX = (10, 12, 17, 19)


@pytest.fixture
def corner_home(tmp_path):
    """A black frame with a white mug in one corner."""
    directory = write_home(
        tmp_path / "corner",
        0,
        [
            create_object(
                "Desk", [create_view(0, (5, 20, 30, 35))], children=[create_object("Mug", [create_view(0, MUG_BOX)])]
            )
        ],
    )
    image = Image.new("RGB", (100, 100))
    image.paste("white", (*MUG_BOX[:2], MUG_BOX[2] + 1, MUG_BOX[3] + 1))
    image.save(directory / get_frame_path(0), "PNG")
    return directory


@pytest.mark.parametrize(("zoom", "prompt"), [("refine", "entity"), ("parent", "parent"), ("tiles", "entity")])
def test_crop_targets_match_crop_pixels(corner_home, zoom, prompt):
    data = DataSettings(root=str(corner_home), split="all", prompt=prompt)
    training_set = load_grounding_training_set(data, FitSettings(flip=True, crop=1.0), zoom)
    batch = TrainingStream(training_set, Image.Image.copy, batch_size=40, seed=0).load_batch(0)
    observed_cases = set()
    for image, targets_by_prompt in zip(batch.pixels, batch.targets, strict=True):
        for targets in (targets_by_prompt[phrase] for phrase in targets_by_prompt if phrase.startswith("Mug")):
            pixels = [tuple(np.multiply(target.box, image.size * 2).round()) for target in targets]
            assert pixels == ([image.getbbox()] if image.getbbox() else [])
            observed_cases.add((image.size == (100, 100), bool(targets)))
    assert observed_cases >= {(True, True), (False, True)}
    assert (False, False) in observed_cases or zoom != "tiles"


@pytest.mark.parametrize("family", ["kosmos2", "cogvlm", "detector", "transformers"])
def test_checkpoint_supplies_zoom_default(settings, models, family, tmp_path):
    result = train(replace(settings, model=models[family], zoom="tiles", train=FitSettings(steps=2)))
    assert result.base.metrics["zoom"] == result.adapter.metrics["zoom"] == "tiles"
    evaluate_settings = EvaluateSettings(
        ModelSettings(max_boxes=3), settings.data, checkpoint=settings.out, out=str(tmp_path / "a")
    )
    run = evaluate(evaluate_settings)
    assert f"tiles, at {1 + len(list_tiles((100, 100)))}.0 passes per image" in format_run(run)
    assert "grid_ceiling" not in json.loads((run.folder / "metrics.json").read_text())
    with pytest.raises(WmirError, match="zoom tiles, not none"):
        evaluate(replace(evaluate_settings, zoom="none"))
    with pytest.raises(WmirError, match="needs --zoom none"):
        evaluate(replace(evaluate_settings, protocol="study"))


@pytest.mark.parametrize(("family", "expected_text"), [("kosmos2", "</s>"), ("cogvlm", "</s>"), ("transformers", "")])
def test_language_model_learns_empty_answer_for_absent_object(
    settings, models, family, expected_text, corner_home, tmp_path
):
    train(
        replace(
            settings,
            model=replace(models[family], max_tokens=24) if family == "cogvlm" else models[family],
            data=DataSettings(root=str(corner_home), split="all", entities="Mug"),
            zoom="tiles",
            lora=LoraSettings(rank=16, dropout=0),
            train=FitSettings(steps=200, batch_size=5, learning_rate=5e-3, flip=False, validate_every=200),
        )
    )
    merged_directory = merge(MergeSettings(settings.out, str(tmp_path / "merged")))
    image = Image.open(corner_home / get_frame_path(0))
    for directory in (settings.out, merged_directory):
        finder = Finder(directory, zoom="none", accelerator="cpu")
        first, *_, last = (finder.find(crop_image(image, window), "Mug")["Mug"] for window in list_tiles(image.size))
        assert (len(first.boxes), last.boxes, last.text) == (1, (), expected_text)


def test_absent_prompts_train_empty_answers_without_zoom(settings, models, tmp_path):
    for home, entity in enumerate(["Mug", "Desk"]):
        write_home(tmp_path / "pair", home, [create_object(entity, [create_view(home, (10, 10, 60, 60))])])
    data = DataSettings(root=str(tmp_path / "pair"), split="all")
    fit_settings = FitSettings(steps=150, batch_size=2, learning_rate=5e-3, flip=False, validate_every=150, absent=1)
    train(replace(settings, model=models["transformers"], data=data, lora=LoraSettings(dropout=0), train=fit_settings))
    finder = Finder(settings.out, accelerator="cpu")
    for home, expected_counts in enumerate([[1, 0], [0, 1]]):
        answers = finder.find(tmp_path / f"pair/S4R/{home}" / get_frame_path(home), "Mug", "Desk")
        assert [len(answer.boxes) for answer in answers.values()] == expected_counts


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("detector", {"image_size": 48}),
        ("transformers", {"template": "Where is {phrase}?", "processor_options": {"do_image_splitting": True}}),
    ],
)
def test_merged_model_matches_checkpoint_answers(settings, models, family, options, homes, tmp_path):
    data = replace(settings.data, prompt="parent")
    model = replace(models[family], **options)
    result = train(replace(settings, model=model, data=data, zoom="refine", train=FitSettings(steps=2)))
    merged_directory = merge(MergeSettings(settings.out, str(tmp_path / "merged")))
    merged_model = ModelSettings(pretrained=str(merged_directory), precision="fp32", max_boxes=3)
    run = evaluate(EvaluateSettings(merged_model, settings.data, accelerator="cpu", out=str(tmp_path / "run")))
    assert run.metrics["zoom"] == "refine"
    assert run.metrics["passes_per_image"] == result.adapter.metrics["passes_per_image"]
    assert run.rows["prompt"].tolist() == result.adapter.rows["prompt"].tolist()
    assert run.rows["iou"].tolist() == pytest.approx(result.adapter.rows["iou"].tolist(), abs=1e-3)

    finders = Finder(merged_model), Finder(ModelSettings(precision="fp32", max_boxes=3), settings.out)
    actual, expected = (finder.find(homes / "S4R/0" / get_frame_path(0), "Mug", top=3)["Mug"] for finder in finders)
    assert actual.crops == expected.crops
    np.testing.assert_allclose(actual.boxes, expected.boxes, atol=1e-3)
