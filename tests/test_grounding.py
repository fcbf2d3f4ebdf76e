import importlib
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.support.homes import get_frame_path
from wmir.answers import Answer, Query
from wmir.boxes import EDGES, compute_iou
from wmir.cli import main
from wmir.data.benchmark import load_benchmark
from wmir.data.sources import SAMPLE_ROOT
from wmir.errors import WmirError
from wmir.evaluation import evaluate
from wmir.grounding import Finder
from wmir.models.detector.grounder import Detector
from wmir.models.grounder import Grounder
from wmir.models.registry import FAMILIES, register
from wmir.runs.journal import read_answers
from wmir.settings import DataSettings, EvaluateSettings, ModelSettings

IMAGE = f"S4R/0/{get_frame_path(0)}"


def test_finder_and_ground_command_match_evaluation_boxes(tiny_kosmos2, homes, tmp_path, capsys):
    model = ModelSettings(pretrained=str(tiny_kosmos2), precision="fp32", max_boxes=3)
    run = evaluate(EvaluateSettings(model, DataSettings(root=str(homes)), out=str(tmp_path / "run")))
    expected = dict(read_answers(run.folder / "answers.jsonl"))[Query(IMAGE, "Mug")]
    assert Finder(model).find(Image.open(homes / IMAGE), "Mug")["Mug"].boxes == expected.boxes

    output_path = tmp_path / "boxes.png"
    main(["ground", "--json", str(homes / IMAGE), "Mug", "007", "--config", str(run.folder), "--out", str(output_path)])
    first, second = json.loads(capsys.readouterr().out)["answers"]
    assert (list(map(tuple, first["boxes"])), second["phrase"]) == (list(expected.boxes), "007")
    assert first["pixels"][0] == pytest.approx([100 * edge for edge in expected.boxes[0]], abs=0.06)
    assert (0xE6, 0x9F, 0) in {color for _, color in Image.open(output_path).getcolors(10**4)}


def test_finder_filters_detector_boxes_by_presence_threshold(tiny_detector, homes, monkeypatch):
    finder, boxes = Finder(tiny_detector), ((0, 0, 1, 1),) * 3
    answers = [Answer("a", boxes, (-0.1, -0.6, -0.8)), Answer("b", boxes, (-2, -3, -4)), Answer("")]
    monkeypatch.setattr(Detector, "answer", lambda *_: [answers])
    for top, expected in ((None, [2, 0, 0]), (3, [3, 3, 0])):
        assert [len(answer.boxes) for answer in finder.find(homes / IMAGE, *"abc", top=top).values()] == expected
    with pytest.raises(WmirError, match="phrases"):
        finder.find(homes / IMAGE, " ")


def test_finder_accepts_uint8_arrays_and_rejects_invalid_arrays(tiny_detector, homes):
    finder, image = Finder(tiny_detector), Image.open(homes / IMAGE)
    assert finder.find(np.array(image), "mug", top=2) == finder.find(image, "mug", top=2)
    for invalid_image in (np.zeros((3, 9, 9), np.uint8), np.zeros((9, 9, 3)), np.zeros((0, 0), np.uint8), None):
        with pytest.raises(WmirError, match="uint8 array"):
            finder.find(invalid_image, "mug")


@pytest.mark.slow
def test_published_detr_detects_sofas_and_no_absent_object():
    finder = Finder("facebook/detr-resnet-50")
    assert finder.find(Image.new("RGB", (600, 600), "gray"), "giraffe")["giraffe"].boxes == ()
    sofas = load_benchmark(DataSettings(entities="Sofa", min_size=0.05)).rows.query("~cut")[:4]
    for image, *target in sofas[["image", *EDGES]].to_numpy().tolist():
        assert compute_iou(finder.find(SAMPLE_ROOT / image, "sofa")["sofa"].boxes[0], target) > 0.5
    assert len(sofas) >= 2


def test_ground_overwrites_only_its_previous_output(homes, tiny_kosmos2, tmp_path):
    def run_ground(output_path):
        main(["ground", str(homes / IMAGE), "Mug", f"--model.pretrained={tiny_kosmos2}", f"--out={output_path}"])

    for output_path in (homes / IMAGE, homes / "S4R/1" / get_frame_path(1)):
        with pytest.raises(SystemExit, match="must not be replaced"):
            run_ground(output_path)
    for name in ("a.png", "a.png", "a.jpg", "a.jpg"):
        run_ground(tmp_path / name)


@pytest.mark.parametrize(
    "answer",
    [None, Answer("", ((10, 5, 30, 15),)), Answer("", (0.1, 0.1, 0.2, 0.2)), Answer("", ((0, 0, 1, 1),), (0.9,))],
)
def test_finder_validates_model_answers(answer):
    class CustomModel(Grounder):
        def answer(self, images, phrases):
            return [
                [Answer("", np.float32([[0, 0, 1, 0.5]])) if phrase == "valid" else answer for phrase in phrases[0]]
            ]

    register("custom", CustomModel)
    finder, image = Finder(ModelSettings(family="custom")), Image.new("RGB", (9, 9))
    assert json.dumps(finder.find(image, "valid")["valid"].boxes) == "[[0.0, 0.0, 1.0, 0.5]]"
    with pytest.raises(WmirError, match="boxes in fractions"):
        finder.find(image, "other")


@pytest.mark.slow
def test_documented_custom_model_evaluates(tmp_path):
    page = (Path(__file__).parents[1] / "docs/models.md").read_text()
    [code] = re.findall(r"```python\n(# centre\.py.*?)```", page, re.DOTALL)

    def evaluate_source(source):
        (tmp_path / "centre.py").write_text(source)
        command = [
            sys.executable,
            "centre.py",
            "evaluate",
            "--model.family",
            "centre",
            "--data.limit",
            "30",
            "--out",
            "run",
        ]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert "30 rows" in evaluate_source(code).stdout
    assert "different run" in evaluate_source(code.replace("0.25", "0.3")).stderr


def test_documented_trainable_model_trains(homes, tmp_path, monkeypatch):
    page = (Path(__file__).parents[1] / "docs/models.md").read_text()
    [code] = re.findall(r"```python\n(# regressor\.py.*?)```", page, re.DOTALL)
    (tmp_path / "regressor.py").write_text(code)
    monkeypatch.syspath_prepend(tmp_path)
    regressor_class = importlib.import_module("regressor").Regressor
    phrases, encode_phrase = set(), regressor_class.encode_phrase
    monkeypatch.setattr(
        regressor_class, "encode_phrase", lambda self, text: phrases.add(text) or encode_phrase(self, text)
    )

    options = ["--model.family=regressor", "--model.template=the {phrase}", "--model.precision=fp32"]
    fit_options = ["--train.steps=40", "--train.validate_every=40", "--train.learning_rate=1e-2"]
    main(["train", *options, *fit_options, f"--data.root={homes}", f"--out={tmp_path / 'lora'}"])
    comparison = json.loads((tmp_path / "lora/comparison.json").read_text())
    assert comparison["mean_iou"]["difference"] > 0.05
    assert phrases == {"the Chair", "the Dining Table", "the Mug"}
    assert len(Finder(tmp_path / "lora").find(homes / IMAGE, "Mug")["Mug"].boxes) == 1


def test_finder_returns_all_custom_model_boxes_above_threshold(monkeypatch):
    class Dense(Grounder):
        def answer(self, images, phrases):
            return [[Answer("", ((0, 0, 1, 1),) * 40, (-0.01,) * 30 + (-14.0,) * 10)]]

    monkeypatch.setitem(FAMILIES, "dense", Dense)
    assert len(Finder(ModelSettings("dense")).find(Image.new("RGB", (9, 9)), "pill")["pill"].boxes) == 30


@pytest.mark.parametrize("zoom", ["none", "auto"])
def test_find_batch_equals_find_for_each_image(tiny_kosmos2, homes, zoom):
    finder = Finder(ModelSettings(pretrained=str(tiny_kosmos2), precision="fp32", max_boxes=2), zoom=zoom)
    frames = np.stack([Image.open(homes / "S4R/0" / get_frame_path(0, frame)) for frame in range(3)])
    expected = [finder.find(frame, "Mug", "Chair") for frame in frames]
    actual = finder.find_batch(frames, "Mug", "Chair")
    for phrase in ("Mug", "Chair"):
        assert [answers[phrase].boxes for answers in actual] == [answers[phrase].boxes for answers in expected]
    assert len({answers["Mug"].boxes for answers in expected}) > 1
    assert finder.find_batch([], "Mug") == []
    for single_image in (frames[0], str(homes / IMAGE)):
        with pytest.raises(WmirError, match="use find for one image"):
            finder.find_batch(single_image, "Mug")


def test_threshold_keeps_the_boxes_with_a_higher_probability(tiny_detector, homes):
    best = Finder(tiny_detector).find(homes / IMAGE, "mug", top=1)["mug"]
    for exponent, expected in ((1.001, best.boxes), (0.999, ())):
        finder = Finder(tiny_detector, threshold=np.exp(exponent * best.scores[0]))
        assert finder.find(homes / IMAGE, "mug")["mug"].boxes == expected
    with pytest.raises(WmirError, match="probability between 0 and 1"):
        Finder(tiny_detector, threshold=50)


def test_alias_gives_the_answer_for_its_label(tiny_detector, tiny_kosmos2, homes):
    finder = Finder(tiny_detector, aliases={"Beaker": "mug"})
    assert finder.labels == ["chair", "mug", "dining table"]
    answers = finder.find(homes / IMAGE, "beaker", "mug", "giraffe", top=1)
    assert answers["beaker"] == answers["mug"] != answers["giraffe"]
    with pytest.raises(WmirError, match="one of the model's labels, not 'giraffe'"):
        Finder(tiny_detector, aliases={"animal": "giraffe"})
    assert Finder(tiny_kosmos2).labels is None
