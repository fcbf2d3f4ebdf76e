"""`--predictions`, COCO's AP, `wmir export`, and `wmir ground` on a directory."""

import json
import math

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from tests.support.coco import write_coco
from wmir.answers import Answer
from wmir.cli import main
from wmir.comparing import compare
from wmir.errors import WmirError
from wmir.evaluation import evaluate
from wmir.exporting import export
from wmir.models.grounder import Grounder
from wmir.models.registry import FAMILIES
from wmir.report.terminal_output import format_run
from wmir.settings import CompareSettings, DataSettings, EvaluateSettings, ExportSettings, ModelSettings


def compute_reference_ap(instances_path, results_path):
    ground_truth = COCO(str(instances_path))
    ground_truth.dataset.setdefault("info", {})
    evaluation = COCOeval(ground_truth, ground_truth.loadRes(str(results_path)), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return evaluation.stats[0]


def write_noisy_results(instances_path, results_path):
    """Most objects and crowds get a shifted box, and every image and crowd gets false ones."""
    coco, random, results = json.loads(instances_path.read_text()), np.random.default_rng(0), []
    for entry in coco["annotations"]:
        if random.random() < 0.8:
            width, height = entry["bbox"][2:]
            shift = random.normal(0, 0.07, 4) * [width, height, width, height]
            bbox = (entry["bbox"] + shift).tolist()
            results.append({key: entry[key] for key in ("image_id", "category_id")} | {"bbox": bbox})
    for image in coco["images"] * 4:
        category_id = coco["categories"][random.integers(len(coco["categories"]))]["id"]
        results.append({"image_id": image["id"], "category_id": category_id, "bbox": random.uniform(5, 45, 4).tolist()})
    crowds = [entry for entry in coco["annotations"] if entry["iscrowd"]]
    results += [
        {key: entry[key] for key in ("image_id", "category_id")} | {"bbox": [0, 0, 9, 9]} for entry in crowds * 5
    ]
    results_path.write_text(json.dumps([result | {"score": random.random()} for result in results]))
    return results_path


@pytest.fixture
def instances(tmp_path):
    """The last two of its images have no object, and one has only a crowd of the category d."""
    random = np.random.default_rng(1)
    annotations = [(index % 8, "abc"[random.integers(3)], random.uniform(8, 45, 4).tolist()) for index in range(30)]
    annotations.append((0, annotations[0][1], [50, 50, 45, 45], {"iscrowd": 1}))
    annotations += [(0, "d", [5, 5, 20, 20]), (1, "d", [60, 60, 30, 30], {"iscrowd": 1})]
    return write_coco(tmp_path / "data", [f"{index}.jpg" for index in range(10)], annotations)


def assert_ap_survives_an_export(instances_path, tmp_path, tolerance):
    results_path = write_noisy_results(instances_path, tmp_path / "results.json")
    data = DataSettings(str(instances_path))
    run = evaluate(EvaluateSettings(data=data, predictions=str(results_path), out=str(tmp_path / "run")))
    expected = compute_reference_ap(instances_path, results_path)
    assert 0.1 < expected < 0.6
    assert run.metrics["coco_ap"] == pytest.approx(expected, abs=tolerance)
    assert f"COCO AP     {run.metrics['coco_ap']:.3f}" in format_run(run)
    assert "0 gained" in compare(CompareSettings([str(run.folder)] * 2, "a,b", out=str(tmp_path / "both"))).summary()
    directory = export(ExportSettings(str(run.folder), str(tmp_path / "export"))).directory
    exported_ap = compute_reference_ap(directory / "instances.json", directory / "results.json")
    assert exported_ap == pytest.approx(expected, abs=tolerance)


def test_ap_of_predictions_equals_pycocotools(instances, tmp_path):
    assert_ap_survives_an_export(instances, tmp_path, 1e-9)


def test_ap_on_photographs_equals_pycocotools(shared, tmp_path):
    assert_ap_survives_an_export(shared / "data/coco/instances.json", tmp_path, 0.002)


def test_ap_is_reported_only_when_every_category_is_queried(instances, tiny_detector, tmp_path):
    instances.write_text(instances.read_text().replace('"a"', '"mug"').replace('"b"', '"chair"'))
    runs = [
        evaluate(EvaluateSettings(tiny_detector, DataSettings(str(instances), **options), out=str(tmp_path / name)))
        for name, options in {
            "all": {"absent": "all"},
            "some": {"absent": 1},
            "large": {"absent": 9, "min_size": 0.05},
        }.items()
    ]
    assert ["coco_ap" in run.metrics for run in runs] == [True, False, False]
    exports = [export(ExportSettings(str(run.folder))) for run in runs]
    paths = [exports[0].directory / name for name in ("instances.json", "results.json")]
    assert runs[0].metrics["coco_ap"] == pytest.approx(compute_reference_ap(*paths))
    assert ["too high" in result.summary() for result in exports] == [False, True, True]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"image_id": 99}, "entry 1: its image_id 99 is not in"),
        ({"category_id": "a"}, "its category_id a is not in"),
        ({"score": 87}, "from 0 to 1, not 87"),
        ({"bbox": [1, 2, 3]}, "its bbox must be"),
        ({"bbox": [0.1, 0.2, 0.3, 0.4]}, "not fractions"),
    ],
)
def test_invalid_predictions_give_the_cause(instances, tmp_path, changes, message):
    entry = {"image_id": 0, "category_id": 0, "bbox": [1, 2, 30, 40], "score": 0.5}
    (tmp_path / "results.json").write_text(json.dumps([entry | changes]))
    settings = EvaluateSettings(
        data=DataSettings(str(instances)), predictions=str(tmp_path / "results.json"), out=str(tmp_path / "run")
    )
    with pytest.raises(WmirError, match=message):
        evaluate(settings)


class Brightness(Grounder):
    """A box's probability is the image's grey level."""

    def answer(self, images, phrases):
        answers = [
            Answer("", ((0.1, 0.2, 0.5, 0.6),), (math.log(image.getpixel((0, 0))[0] / 255),)) for image in images
        ]
        return [[answer] * len(texts) for answer, texts in zip(answers, phrases, strict=True)]


def test_ground_writes_a_directorys_boxes_with_the_least_certain_image_first(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(FAMILIES, "brightness", Brightness)
    (tmp_path / "images/inner").mkdir(parents=True)
    for name, level in {"a.png": 250, "b.png": 120, "inner/c.png": 160, "d.png": 20}.items():
        Image.new("L", (200, 100), level).save(tmp_path / "images" / name)
    (tmp_path / "images/damaged.jpg").write_text("no image")
    arguments = ["ground", str(tmp_path / "images"), "Mug", "--model.family=brightness", f"--out={tmp_path / 'out'}"]
    main(arguments)
    assert "damaged.jpg" in capsys.readouterr().err
    instances, results = (json.loads((tmp_path / f"out/{name}.json").read_text()) for name in ("instances", "results"))
    assert [image["file_name"] for image in instances["images"]] == ["b.png", "inner/c.png", "d.png", "a.png"]
    assert [(result["image_id"], result["bbox"]) for result in results] == [
        (2, [20, 20, 80, 40]),
        (4, [20, 20, 80, 40]),
    ]
    data = DataSettings(str(tmp_path / "out/instances.json"), str(tmp_path / "images"))
    assert (
        evaluate(EvaluateSettings(ModelSettings("brightness"), data, out=str(tmp_path / "run"))).metrics["match_rate"]
        == 1
    )

    (tmp_path / "out/instances.json").write_text("corrected by a person")
    with pytest.raises(SystemExit, match="must not be replaced"):
        main(arguments)
