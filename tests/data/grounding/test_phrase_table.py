import json
import os
import pickle
from pathlib import Path

import pandas as pd
import pytest

from tests.support.homes import create_image
from wmir.answers import Answer, Query
from wmir.boxes import EDGES
from wmir.data.benchmark import load_benchmark
from wmir.data.limits import MAX_LINE_LENGTH
from wmir.errors import WmirError
from wmir.metrics.grounding.scorer import GroundingScorer
from wmir.metrics.metric import score_with_metric
from wmir.settings import DataSettings, ScoringSettings
from wmir.tasks.grounding.training_set import collect_targets

PHRASES = ['the "café" mug, left', "007", "{entity} __import__('os')"]
BOX = [0.05, 0.2, 0.25, 0.6]
COLUMNS_BY_BOX_FORMAT = {
    "xyxy_pixels": ("x1 y1 x2 y2", [10, 20, 50, 60]),
    "xywh_pixels": ("x y width height", [10, 20, 40, 40]),
    "cxcywh_pixels": ("cx cy w h", [30, 40, 40, 40]),
    "xyxy_fractions": ("xmin ymin xmax ymax", BOX),
    "xywh_fractions": ("x y w h", [0.05, 0.2, 0.2, 0.4]),
    "cxcywh_fractions": ("cx cy w h", [0.15, 0.4, 0.2, 0.4]),
}


@pytest.fixture(autouse=True)
def _image_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my images").mkdir()
    for name in "ab":
        create_image(name, (200, 100)).save(tmp_path / f"my images/{name}.jpg")


def load_dataset(root, box_format="xyxy_pixels", **options):
    return load_benchmark(DataSettings(root=str(root), box_format=box_format, **options))


def write_table(lines, name="rows.jsonl"):
    defaults = {"image": "my images/a.jpg", "phrase": "mug", "box": [10, 20, 50, 60]}
    with open(name, "w") as file:
        file.writelines(json.dumps(defaults | line) + "\n" for line in lines)
    return name


@pytest.mark.parametrize("one_column", [True, False])
@pytest.mark.parametrize("box_format", COLUMNS_BY_BOX_FORMAT)
def test_all_file_types_and_box_formats_yield_equal_rows(box_format, one_column):
    names, numbers = COLUMNS_BY_BOX_FORMAT[box_format]
    box = {"box": numbers} if one_column else dict(zip(names.split(), numbers, strict=True))
    frame = pd.DataFrame([{"image": "my images/a.jpg", "phrase": phrase} | box for phrase in PHRASES])
    frame.to_csv("rows.csv")
    frame.to_json("rows.jsonl", orient="records", lines=True)
    frame.to_parquet("rows.parquet")
    for name in ("rows.csv", "rows.jsonl", "rows.parquet"):
        rows = load_dataset(name, box_format).rows
        assert rows["prompt"].tolist() == PHRASES
        assert rows[EDGES].to_numpy().tolist() == [pytest.approx(BOX)] * 3


def test_spreadsheet_csv_is_found_in_directory_and_normalized(tmp_path):
    text = "\ufeffMy labels;;\r\n\r\n; Image ;PHRASE;X1;Y1;x2;y2;Image Width;image-height\r\n"
    text += "0;my images\\a.jpg; cafe\u0301  mug ;2e1;40,0;1.0E+2;120;400;200\r\n;;;;;;\r\n\r\n"
    (tmp_path / "labels.csv").write_bytes(text.encode())
    assert load_dataset(tmp_path).rows[["prompt", *EDGES]].to_numpy().tolist() == [["café mug", *BOX]]


def test_phrase_denotes_its_rows_and_duplicate_rows_are_one_object():
    other_box = [100, 20, 150, 60]
    benchmark = load_dataset(
        write_table([{"entity": "Cup"}, {"entity": "Cup"}, {"box": other_box}, {"phrase": "red mug"}])
    )
    assert benchmark.queries() == {"my images/a.jpg": {"mug": 3, "red mug": 1}}
    answers = {Query("my images/a.jpg", "mug"): Answer("", (tuple(BOX), (0, 0, 1, 1), (0.5, 0.2, 0.75, 0.6)))}
    scores = score_with_metric(GroundingScorer(benchmark.targets, ScoringSettings()), [answers])
    assert scores.rows[["entity", "match"]].to_numpy().tolist() == [["Cup", True]] * 2 + [["mug", False]]
    assert len(collect_targets([benchmark])["my images/a.jpg"][0]["mug"]) == 2


def test_environment_defaults_to_image():
    lines = [{}, {"image": "my images/b.jpg"}]
    assert load_dataset(write_table(lines)).rows["split"].nunique() == 2
    assert load_dataset(write_table([line | {"environment": 4} for line in lines])).rows["environment"].tolist() == [
        "4",
        "4",
    ]
    with pytest.raises(WmirError, match=r"a\.jpg in more than one environment"):
        load_dataset(write_table([{"environment": 1}, {"environment": 2}]))


def test_explicit_splits_and_absolute_paths_are_accepted(tmp_path):
    lines = [{"split": "testA"}, {"image": str(tmp_path / "my images/b.jpg"), "split": "Val"}]
    assert load_dataset(write_table(lines), split="validation").rows["image"].tolist() == ["my images/b.jpg"]
    with pytest.raises(WmirError, match="more than one split"):
        load_dataset(write_table([*lines, {"split": "train"}]))


def test_invalid_rows_are_skipped():
    invalid_rows = {
        "phrase is empty": {"phrase": " "},
        "box is missing or not four numbers": {"box": "__import__('os')"},
        "box is reversed": {"box": [50, 20, 10, 60]},
        "image is missing": {"image": "c.jpg"},
        "image path leads outside the data directory": {"image": "C:\\a.jpg"},
        "stated resolution contradicts the image's shape (100x200 stated, 200x100 upright)": {
            "image_width": 100,
            "image_height": 200,
        },
    }
    benchmark = load_dataset(write_table([{}, *invalid_rows.values()]), max_skipped=1)
    assert (len(benchmark.rows), benchmark.skipped["problem"].tolist()) == (1, list(invalid_rows))


@pytest.mark.parametrize(
    ("name", "text", "box_format", "message"),
    [
        ("a.csv", "image,phrase,box\na.jpg,mug,1 2 3 4", None, "--data.box_format xyxy_pixels or"),
        ("a.csv", "image,phrase,x,y,w,h\na.jpg,mug,1,2,3,4", "xyxy_pixels", "a.csv: for xyxy_pixels it needs"),
        ("a.csv", "image,text,box\n", "xyxy_pixels", "no column phrase"),
        ("a.csv", "image,phrase,box\na.jpg,mug, left,1 2 3 4", "xyxy_pixels", "line 2: it has 4 cells"),
        ("a.csv", "image;phrase;x1;y1;x2;y2\na.jpg;mug;1;2;1,234;4", "xyxy_pixels", "line 2: x2 is 1,234"),
        ("a.csv", 'image,phrase,box\na,"open,1 2 3 4\nb,tv 27",1 2 3 4', "xyxy_pixels", 'line 3: a " on an earlier'),
        ("a.jsonl", '\n{"image": "a', "xyxy_pixels", "a.jsonl, line 2"),
        ("a.parquet", "not one", "xyxy_pixels", "cannot read .*a.parquet"),
    ],
)
def test_ambiguous_or_malformed_table_raises_with_location(tmp_path, name, text, box_format, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(WmirError, match=message):
        load_dataset(name, box_format)


def test_phrase_length_and_prompt_count_are_limited():
    with pytest.raises(WmirError, match="more than 1,000 characters"):
        load_dataset(write_table([{"phrase": "a" * 1001}]))
    with pytest.raises(WmirError, match="501 prompts; the limit is 500"):
        load_dataset(write_table([{"phrase": f"mug {index}"} for index in range(501)]))


def test_documented_refcoco_conversion_yields_loadable_table(tmp_path):
    page = (Path(__file__).parents[3] / "docs/data.md").read_text()
    (tmp_path / "refcoco").mkdir()
    coco = {
        "images": [{"id": 1, "file_name": "a.jpg"}],
        "categories": [{"id": 47, "name": "cup"}],
        "annotations": [{"id": 5, "bbox": [10, 20, 40, 40]}],
    }
    ref = {"image_id": 1, "ann_id": 5, "category_id": 47, "sentences": [{"sent": "left cup"}, {"sent": "red one"}]}
    (tmp_path / "refcoco/instances.json").write_text(json.dumps(coco))
    (tmp_path / "refcoco/refs(unc).p").write_bytes(pickle.dumps([ref | {"split": name} for name in ("val", "train")]))
    exec(page.partition("### RefCOCO")[2].split("```")[1].removeprefix("python"), {})
    rows = load_dataset("refcoco-val.parquet", "xywh_pixels", images="my images").rows
    assert rows[["prompt", "entity", *EDGES]].to_numpy().tolist() == [
        ["left cup", "cup", *BOX],
        ["red one", "cup", *BOX],
    ]


@pytest.mark.parametrize(("name", "first_line"), [("t.csv", "image,phrase,box\n"), ("t.jsonl", "")])
def test_oversized_line_is_rejected_before_parsing(tmp_path, name, first_line):
    (tmp_path / name).write_text(first_line)
    os.truncate(tmp_path / name, 2 * MAX_LINE_LENGTH)
    with pytest.raises(WmirError, match="has a line of over 50,000,000 characters"):
        load_benchmark(DataSettings(root=str(tmp_path / name), box_format="xyxy_pixels"))
