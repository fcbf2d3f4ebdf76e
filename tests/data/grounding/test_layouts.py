"""The layouts that labelling tools and the hub produce."""

import io
import json
import shlex

import datasets
import numpy as np
import pandas as pd
import pytest

from tests.support.coco import write_coco
from tests.support.homes import create_image
from wmir.boxes import EDGES
from wmir.cli import parse_settings
from wmir.data.benchmark import load_benchmark
from wmir.errors import WmirError
from wmir.settings import DataSettings

OBJECTS = [
    ("a.jpg", "tea cup", (10, 20, 40, 60)),
    ("a.jpg", "no", (50, 0, 100, 30)),
    ("b.jpg", "tea cup", (5, 5, 25, 95)),
]
XYWH = [(image, name, [x1, y1, x2 - x1, y2 - y1]) for image, name, (x1, y1, x2, y2) in OBJECTS]


def load_objects(root, **options):
    """Return each row's file name, prompt and box in pixels."""
    benchmark = load_benchmark(DataSettings(root and str(root), **options))
    rows = benchmark.rows.join(benchmark.images, on="image")
    boxes = (rows[EDGES].to_numpy() * np.tile(rows[["width", "height"]].to_numpy(float), 2)).round(2)
    return sorted(zip(rows["image"].str.rpartition("/")[2], rows["prompt"], map(tuple, boxes.tolist()), strict=True))


def write_files(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            create_image(name).save(root / name)
        else:
            (root / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return root


def encode_image(name):
    content = io.BytesIO()
    create_image(name).save(content, "JPEG")
    return content.getvalue()


def format_voc(image):
    template = (
        "<object><name>{}</name><bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox></object>"
    )
    objects = "".join(template.format(name, *box) for file, name, box in OBJECTS if file == image)
    return f"<annotation><size><width>100</width><height>100</height></size>{objects}</annotation>"


def build_labelme(image):
    shapes = [
        {"label": name, "points": [[x2, y2], [x1, y1]], "shape_type": "rectangle"}
        for file, name, (x1, y1, x2, y2) in OBJECTS
        if file == image
    ]
    return {
        "shapes": [*shapes, {"label": "tip", "points": [[1, 1]], "shape_type": "point"}],
        "imagePath": f"..\\{image}",
    }


YOLO_LABELS = "0 0.25 0.4 0.3 0.4\r\n\n3 0.75 0.15 0.5 0.3\n", "0 0.05 0.05 0.25 0.05 0.2 0.95\n"
YOLO_NAMES = "names:\n  0: tea_cup\n  3: no\n"
LABEL_DIRECTORIES = {
    "yolo": {"data.yaml": YOLO_NAMES, "images/train/a.jpg": None, "images/val/b.jpg": None}
    | {"labels/train/a.txt": YOLO_LABELS[0], "labels/val/b.txt": YOLO_LABELS[1]},
    "yolo with classes.txt": {"classes.txt": "tea cup\nx\ny\nno\n", "images/a.jpg": None, "images/b.jpg": None}
    | {"labels/a.txt": YOLO_LABELS[0], "labels/b.txt": YOLO_LABELS[1], "notes.json": {"info": 1}},
    "yolo beside its images": {
        "obj.names": "tea cup\nx\ny\nno",
        "train.txt": "a.jpg",
        "data/a.jpg": None,
        "data/b.jpg": None,
    }
    | {"data/a.txt": YOLO_LABELS[0], "data/b.txt": YOLO_LABELS[1]},
    "yolo poses": {"data.yaml": f"{YOLO_NAMES}kpt_shape: [1, 2]", "images/a.jpg": None, "images/b.jpg": None}
    | {"labels/a.txt": "0 0.25 0.4 0.3 0.4 0.9 0.9\n3 0.75 0.15 0.5 0.3 0 0", "labels/b.txt": "0 0.15 0.5 0.2 0.9 0 0"},
    "voc": {f"JPEGImages/{name}.jpg": None for name in "ab"}
    | {f"Annotations/{name}.xml": format_voc(f"{name}.jpg") for name in "ab"},
    "voc beside its images": {"train/a.jpg": None, "valid/b.jpg": None}
    | {"train/a.xml": format_voc("a.jpg"), "valid/b.xml": format_voc("b.jpg")},
    "labelme": {f"{name}.jpg": None for name in "ab"} | {f"{name}.json": build_labelme(f"{name}.jpg") for name in "ab"},
}


@pytest.mark.parametrize("layout", LABEL_DIRECTORIES)
def test_files_of_labels_give_their_objects(tmp_path, layout):
    assert load_objects(write_files(tmp_path, LABEL_DIRECTORIES[layout])) == sorted(OBJECTS)
    if "labels/val/b.txt" in LABEL_DIRECTORIES[layout] or "valid/b.xml" in LABEL_DIRECTORIES[layout]:
        assert load_objects(tmp_path, split="validation") == OBJECTS[2:]


def test_labels_without_an_image_or_a_box_are_counted_as_skipped(tmp_path):
    circle = {"shapes": [{"label": "ball", "points": [[9, 9], [9, 20]], "shape_type": "circle"}]}
    write_files(tmp_path, LABEL_DIRECTORIES["labelme"] | {"c.json": circle, "c.jpg": None})
    (tmp_path / "b.jpg").unlink()
    skipped = load_benchmark(DataSettings(str(tmp_path), max_skipped=1)).skipped
    assert skipped["problem"].tolist() == ["image is missing", "box is missing or not four numbers"]


@pytest.mark.parametrize(
    ("layout", "files", "message"),
    [
        ("yolo", {"labels/val/b.txt": "1 0.5 0.5 0.1 0.1"}, r"b\.txt: the class 1 has no name"),
        ("yolo", {"labels/val/b.txt": "0 0.5 0.5"}, r"b\.txt: Invalid YOLO"),
        ("yolo", {"data.yaml": "nc: 2"}, "no data.yaml with their `names`"),
        ("yolo", {"images/val/b.png": None}, "could label"),
        ("voc", {"Annotations/b.xml": "<annotation><object>"}, r"b\.xml: no element found"),
        ("labelme", {"b.json": ""}, r"b\.json: Expecting value"),
        ("voc", {"a.json": build_labelme("a.jpg")}, "Pascal VOC and LabelMe"),
    ],
)
def test_invalid_labels_give_an_error_that_names_the_file(tmp_path, layout, files, message):
    with pytest.raises(WmirError, match=message):
        load_objects(write_files(tmp_path, LABEL_DIRECTORIES[layout] | files))


def test_directories_of_an_export_are_its_splits(tmp_path):
    for split, name in (("train", "cup"), ("valid", "pen"), ("test", "hat")):
        write_coco(tmp_path / split, ["same.jpg"], [(0, name, [1, 1, 9, 9])])
    rows = load_benchmark(DataSettings(str(tmp_path))).rows
    assert sorted(zip(rows["split"], rows["image"], rows["prompt"], strict=True)) == [
        ("test", "test/same.jpg", "hat"),
        ("train", "train/same.jpg", "cup"),
        ("validation", "valid/same.jpg", "pen"),
    ]
    write_coco(tmp_path / "testB", ["same.jpg"], [(0, "hat", [1, 1, 9, 9])])
    with pytest.raises(WmirError, match="several files"):
        load_objects(tmp_path)


def test_root_of_coco_2017_has_its_splits(tmp_path):
    (tmp_path / "annotations").mkdir()
    for split, name in (("train2017", "cup"), ("val2017", "pen")):
        path = write_coco(tmp_path / split, [f"{name}.jpg"], [(0, name, [1, 1, 9, 9])])
        path.copy(tmp_path / f"annotations/person_keypoints_{split}.json")
        path.rename(tmp_path / f"annotations/instances_{split}.json")
    assert load_objects(tmp_path, split="validation") == [("pen.jpg", "pen", (1, 1, 10, 10))]


@pytest.mark.parametrize("prefix", ["/data/upload/3/", "..\\media\\", "other/"])
def test_file_names_are_used_when_no_path_leads_to_an_image(tmp_path, prefix):
    path = write_coco(tmp_path, ["a.jpg", "b.jpg"], [("ab".index(image[0]), name, box) for image, name, box in XYWH])
    coco = json.loads(path.read_text())
    for image in coco["images"]:
        image["file_name"] = prefix + image["file_name"]
    path.write_text(json.dumps(coco))
    assert load_objects(path) == sorted(OBJECTS)
    coco["images"][1]["file_name"] = f"{prefix}second/a.jpg"
    path.write_text(json.dumps(coco))
    with pytest.raises(WmirError, match=r"missing|outside"):
        load_objects(path)


def test_lvis_paths_come_from_urls_and_incomplete_categories_become_crowds(tmp_path):
    path = write_coco(tmp_path, ["a.jpg", "b.jpg"], [("ab".index(image[0]), name, box) for image, name, box in XYWH])
    coco = json.loads(path.read_text())
    write_files(tmp_path, {"val2017/a.jpg": None, "val2017/b.jpg": None})
    for image in coco["images"]:
        image["coco_url"] = f"http://example.org/val2017/{image.pop('file_name')}"
    coco["images"][1]["not_exhaustive_category_ids"] = [1]
    path.write_text(json.dumps(coco))
    rows = load_benchmark(DataSettings(str(path))).rows
    assert list(zip(rows["image"], rows["crowds"], strict=True))[1:] == [
        ("val2017/a.jpg", []),
        ("val2017/b.jpg", [[0, 0, 1, 1]]),
    ]


@pytest.mark.parametrize(
    ("header", "columns"),
    [
        ("filename,class,xmin,ymin,xmax,ymax", None),
        ("Image Path,expression,x_min,y_min,x_max,y_max", None),
        ("photo,what,l,t,r,b", "image=photo,phrase=what,x1=l,y1=t,x2=r,y2=b"),
    ],
)
def test_tables_with_other_headers(tmp_path, header, columns):
    lines = [",".join(map(str, (image, name, *box))) for image, name, box in OBJECTS]
    write_files(tmp_path, {"a.jpg": None, "b.jpg": None, "rows.csv": "\n".join([header, *lines])})
    assert load_objects(tmp_path, box_format="xyxy_pixels", columns=columns) == sorted(OBJECTS)


def test_json_list_with_mapped_columns_and_several_phrases(tmp_path):
    rows = [
        {"image": image, "Texts": [name, {"sent": "it"}], "bbox": "x", "solution": box} for image, name, box in OBJECTS
    ]
    write_files(tmp_path, {"a.jpg": None, "b.jpg": None, "rows.json": rows})
    actual = load_objects(tmp_path / "rows.json", box_format="xyxy_pixels", columns="phrase=texts,box=solution")
    assert actual == sorted([*OBJECTS, *((image, "it", box) for image, _, box in OBJECTS)])


@pytest.mark.parametrize(
    ("name", "content", "columns", "message"),
    [
        ("rows.csv", "a.jpg,1,1,9,9,cup", None, "must name the columns"),
        ("rows.csv", "image,sentence,expression,box\na.jpg,a,b,1 1 9 9", None, "--data.columns phrase=expression"),
        ("rows.jsonl", '{"filename": "a.jpg", "grounding": {}}', None, "no column phrase. It has filename, grounding"),
        ("rows.json", '[{"image": "a.jpg", "phrase": "a"}]', "box=solution", "no column solution"),
        ("rows.csv", "image,class,box\na.jpg,3,1 1 9 9", None, "line 2: class is the class index 3"),
        ("rows.json", "[]", "caption=phrase", "must be pairs"),
    ],
)
def test_unusable_table_gives_the_cause_and_the_remedy(tmp_path, name, content, columns, message):
    write_files(tmp_path, {name: content})
    for root in (tmp_path / name, tmp_path):
        with pytest.raises(WmirError, match=message):
            load_objects(root, box_format="xyxy_pixels", columns=columns)


def test_parquet_with_embedded_images_and_lists_of_phrases(tmp_path):
    rows = [
        {"question_id": "1", "question": "Describe it.", "answer": [name], "bbox": box, "file_name": f"../{image}"}
        | {"image": {"bytes": encode_image(image), "path": None}}
        for image, name, box in XYWH
    ]
    for index, shard in enumerate((rows[:1], rows[1:])):
        pd.DataFrame(shard).to_parquet(tmp_path / f"val-0000{index}-of-00002.parquet")
    assert load_objects(tmp_path, box_format="xywh_pixels") == sorted(OBJECTS)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Serves a detection dataset with `datasets`' own loader, from a directory in the hub's layout."""
    names = ["no", "tea cup"]
    objects = {
        "bbox": datasets.List(datasets.List(datasets.Value("float32"))),
        "category": datasets.List(datasets.ClassLabel(names=names)),
    }
    features = datasets.Features({"image": datasets.Image(), "objects": objects})
    for split, image in (("train", "a.jpg"), ("test", "b.jpg")):
        items = [item for item in XYWH if item[0] == image]
        row = {"image": {"bytes": encode_image(image), "path": image}}
        row["objects"] = {"bbox": [box for _, _, box in items], "category": [names.index(name) for _, name, _ in items]}
        datasets.Dataset.from_list([row], features).to_parquet(tmp_path / f"hub/owner/cups/data/{split}.parquet")
    load_dataset = datasets.load_dataset
    monkeypatch.setattr(
        datasets, "load_dataset", lambda name, **options: load_dataset(f"{tmp_path}/hub/{name}", **options)
    )
    monkeypatch.chdir(tmp_path)


def test_hub_dataset_with_objects_and_class_labels(hub):
    assert load_objects("owner/cups", box_format="xywh_pixels") == sorted(OBJECTS)
    assert load_objects("owner/cups", box_format="xywh_pixels", split="test") == OBJECTS[2:]
    assert load_objects("owner/cups:test", box_format="xywh_pixels") == OBJECTS[2:]
    with pytest.raises(WmirError, match="boxes in owner/cups, with"):
        load_objects("owner/cups")
    with pytest.raises(WmirError, match="does not exist, and cannot be loaded from the hub"):
        load_objects("owner/other")
    with pytest.raises(WmirError, match=r"hub/typo does not exist$"):
        load_objects("hub/typo")


def load_case(directory):
    arguments = shlex.split((directory / "NOTE.txt").read_text().splitlines()[0], comments=True)
    return load_objects(**vars(parse_settings("evaluate", arguments).data))


@pytest.mark.parametrize(
    "case",
    [
        *("parquet-image-bytes", "roboflow-splits", "label-studio-paths", "lvis-coco-url", "csv-other-headers"),
        *("json-list", "yolo-folder", "voc-folder", "labelme-folder"),
    ],
)
def test_reference_case_gives_its_expected_rows(shared, monkeypatch, case):
    directory = shared / "cases" / case
    monkeypatch.chdir(directory)
    expected = json.loads((directory / "expected.json").read_text())
    assert load_case(directory) == sorted((row["image"], row["phrase"], tuple(row["box"])) for row in expected)


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ("csv-no-header", "must name the columns"),
        ("odvg-jsonl", "no column phrase.*Each row needs"),
        ("swift-jsonl", "no column image.*Each row needs"),
        ("cp1252-folder", r"phrases\.csv is not UTF-8"),
    ],
)
def test_reference_case_gives_its_message(shared, monkeypatch, case, message):
    monkeypatch.chdir(shared / "cases" / case)
    with pytest.raises(WmirError, match=message):
        load_case(shared / "cases" / case)
