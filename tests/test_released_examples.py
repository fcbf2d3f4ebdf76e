"""Every example in the documentation of wmir 0.2.0, with tiny models under the hub names and small data."""

import json
import pickle
import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest

from tests.support.coco import write_coco, write_table
from tests.support.homes import create_image, create_object, create_view, get_frame_path, write_home
from wmir.cli import main
from wmir.grounding import Finder

ROOT = Path(__file__).parents[1]
EXAMPLES = re.findall(r"```(\w+)\n(.*?)```", (ROOT / "tests/vectors/release-0.2/examples.md").read_text(), re.DOTALL)
PLACEHOLDER = re.compile(r"HOMES|/path/to/[\w/]+")


def write_gallery_home(root, kosmos2):
    """The `gallery` examples need a tiny pen, and a row that the random Kosmos-2 matches."""
    image_path = write_home(root, 6, []) / get_frame_path(6)
    x1, y1, x2, y2 = (round(100 * edge) for edge in Finder(kosmos2).find(image_path, "Lamp", top=1)["Lamp"].boxes[0])
    boxes = {"Pen": (10, 10, 11, 11), "Lamp": (x1, y1, x2 - 1, y2 - 1)}
    write_home(root, 6, [create_object(name, [create_view(6, box)]) for name, box in boxes.items()])


@pytest.fixture
def working_directory(tmp_path, monkeypatch, homes, tiny_kosmos2, tiny_detector):
    """Has every file that an example reads and no earlier example writes."""
    monkeypatch.chdir(tmp_path)
    write_gallery_home(homes, tiny_kosmos2)
    shutil.copytree(tiny_kosmos2, "microsoft/kosmos-2-patch14-224")
    shutil.copytree(tiny_detector.pretrained, "facebook/detr-resnet-50")
    shutil.copytree(tiny_detector.phrase_encoder, "sentence-transformers/all-MiniLM-L6-v2")
    shutil.copytree(ROOT / "configs", "configs")
    create_image(0).save("kitchen.jpg")
    shutil.move(write_table(tmp_path, [("a.jpg", "the mug", 10, 10, 50, 50)]).root, "phrases.csv")
    shutil.copy(write_coco(Path("IMAGES"), ["a.jpg"], [(0, "mug", [10, 10, 40, 40])]), "val.json")
    shutil.copytree("IMAGES", "train2014")
    Path("refcoco").mkdir()
    shutil.copy("val.json", "refcoco/instances.json")
    reference = {"image_id": 0, "category_id": 0, "ann_id": 1, "split": "val", "sentences": [{"sent": "the mug"}]}
    Path("refcoco/refs(unc).p").write_bytes(pickle.dumps([reference]))
    study_row = {"environment": 0, "entity_type": "Mug", "parent_entity": "Desk", "lexical_references": "['mug']"}
    study_row |= {"image_normal": f"S4R/0/{get_frame_path(0)}", "bounding_box": "(0.1, 0.1, 0.5, 0.5)"}
    pd.DataFrame([study_row]).to_csv("rows.csv", index=False)
    main(["train", "--config=detr", "--data.root=homes", "--train.steps=1", "--out=checkpoints/detr-homes"])
    main(
        ["evaluate", "--checkpoint=checkpoints/detr-homes", "--data.root=homes", "--data.split=all", "--out=runs/lora"]
    )
    return tmp_path


def run_command(line, monkeypatch):
    program, *arguments = shlex.split(PLACEHOLDER.sub("homes", line), comments=True)
    if "train" in f"{program} {arguments[0]}":
        shutil.rmtree("checkpoints/lora", ignore_errors=True)  # two examples train different models into it
    if program == "wmir":
        main(arguments)
        return
    script = arguments[0] if Path(arguments[0]).exists() else str(ROOT / arguments[0])
    monkeypatch.setattr(sys, "argv", arguments)
    runpy.run_path(script, run_name="__main__")


@pytest.mark.slow
def test_examples_of_release_0_2_run(working_directory, monkeypatch):
    for language, code in EXAMPLES:
        if language == "sh":
            for line in code.splitlines():
                run_command(line, monkeypatch)
        elif script_name := re.match(r"# (\w+\.py)", code):
            Path(script_name[1]).write_text(code)
        else:
            exec(code, {})
    assert json.loads(Path("runs/zero-shot/metrics.json").read_text())["rows"] == 74
    for path in ("runs/comparison/comparison.html", "checkpoints/merged/config.json", "boxes.png"):
        assert Path(path).is_file()
