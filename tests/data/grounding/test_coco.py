import json
import shutil

import numpy as np
import pytest
from pycocotools.coco import COCO

from tests.support.homes import create_image
from wmir.boxes import EDGES
from wmir.data.benchmark import load_benchmark
from wmir.errors import WmirError
from wmir.settings import DataSettings

ROWS = [["tè 1.jpg", "cup", 0.05, 0.2, 0.2, 0.6], ["b/2.png", "dining table", 0.0, 0.0, 1.0, 0.5]]


def create_coco():
    return {
        "images": [
            {"id": 1, "file_name": "tè 1.jpg", "width": 200, "height": 100},
            {"id": 2, "file_name": "b/2.png", "width": 200, "height": 100},
            {"id": 3, "file_name": "empty.jpg", "width": 200, "height": 100},
        ],
        "categories": [{"id": 0, "name": "cup"}, {"id": 7, "name": "dining table"}],
        "annotations": [
            {"image_id": 1, "category_id": 0, "bbox": [10, 20, 30, 40]},
            {"image_id": 1, "category_id": 0, "bbox": [0, 0, 90, 90], "iscrowd": 1},
            {"image_id": 2, "category_id": 7, "bbox": [-1, 0, 202, 50], "iscrowd": 0},
        ],
    }


def write_dataset(root, content=None, file="instances.json", images="images", encoding="utf-8"):
    for path in (root / images / "b", (root / file).parent):
        path.mkdir(parents=True, exist_ok=True)
    for name in ("tè 1.jpg", "b/2.png"):
        create_image(name, (200, 100)).save(root / images / name)
    (root / file).write_text(json.dumps(content or create_coco(), ensure_ascii=False), encoding)
    return root


def load_dataset(root, **options):
    return load_benchmark(DataSettings(root=str(root), **options))


def load_rows(root, **options):
    return load_dataset(root, **options).rows[["image", "prompt", *EDGES]].to_numpy().tolist()


@pytest.mark.parametrize(
    ("file", "images"),
    [
        ("instances.json", "images"),
        ("valid/_annotations.coco.json", "valid"),
        ("annotations/instances_val2017.json", "val2017"),
        ("annotations/instances_default.json", "images/default"),
        ("Labels.JSON", "data"),
    ],
)
def test_reader_finds_annotations_in_labelling_tool_layouts(tmp_path, file, images):
    write_dataset(tmp_path, file=file, images=images)
    for unrelated_name, text in {
        "notes.json": '{"images": 3}',
        "._instances.json": "\0",
        "empty.json": "",
        "a.csv": "x,y",
    }.items():
        (tmp_path / unrelated_name).write_text(text)
    shutil.copy(tmp_path / file, (tmp_path / "__MACOSX").mkdir() or tmp_path / "__MACOSX/instances.json")
    assert (
        load_rows(tmp_path)
        == load_rows(tmp_path / file)
        == load_rows(tmp_path / file, images=str(tmp_path / images))
        == ROWS
    )


def test_reader_normalizes_ids_numbers_paths_and_names(tmp_path):
    unnormalized = create_coco()
    unnormalized["images"][0] |= {"id": "1", "width": "2e2", "height": 100.0}
    unnormalized["images"][1] = {"id": 2.0, "file_name": ".\\b\\2.png"}
    unnormalized["categories"][1]["name"] = " dining  table "
    unnormalized["annotations"][0] |= {"category_id": "0", "bbox": ["10", "2e1", 30.0, 40]}
    unnormalized["annotations"][1]["iscrowd"] = True
    assert load_rows(write_dataset(tmp_path, unnormalized, encoding="utf-8-sig")) == ROWS


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"bbox": [10, 10, -5, 5]}, "box is reversed"),
        ({"bbox": [10, 10, 0, 5]}, "box has no area"),
        ({"bbox": [10, 10, float("inf"), 5]}, "box is not finite"),
        ({"bbox": [10, 10, 5]}, "not four numbers"),
        ({"bbox": [150, 10, 150, 5]}, "outside the frame"),
        ({"bbox": [0.1, 0.1, 0.2, 0.2]}, "in fractions"),
        ({"image_id": 9}, "not among the images"),
        ({"category_id": 9}, "not among the categories"),
        ({"image_id": 3}, "image is missing"),
    ],
)
def test_invalid_annotation_is_skipped_with_its_problem(tmp_path, change, problem):
    content = create_coco()
    content["annotations"].append(content["annotations"][0] | change)
    benchmark = load_dataset(write_dataset(tmp_path, content), max_skipped=0.5)
    assert len(benchmark.rows) == 2
    assert [problem in actual_problem for actual_problem in benchmark.skipped["problem"]] == [True]


def test_reader_rejects_path_traversal_but_follows_symlinks(tmp_path):
    content = create_coco()
    content["images"][2]["file_name"] = "../../outside.jpg"
    content["annotations"].append({"image_id": 3, "category_id": 0, "bbox": [1, 1, 5, 5]})
    root = write_dataset(tmp_path / "data", content)
    create_image(0, (200, 100)).save(tmp_path / "outside.jpg")
    (root / "images/b").rename(tmp_path / "linked")
    (root / "images/b").symlink_to(tmp_path / "linked")
    assert load_rows(root, max_skipped=0.5) == ROWS
    assert load_dataset(root, max_skipped=0.5).skipped["problem"].tolist() == [
        "image path leads outside the data directory"
    ]


def test_duplicate_image_ids_and_multiple_annotation_files_raise(tmp_path):
    content = create_coco()
    content["images"][1]["id"] = 1
    with pytest.raises(WmirError, match=r"instances\.json: two of its images have the id 1"):
        load_dataset(write_dataset(tmp_path, content))
    with pytest.raises(WmirError, match=r"several files.*instances\.json, train\.json"):
        load_dataset(write_dataset(tmp_path, file="train.json"))


def test_real_coco_rows_match_pycocotools(shared):
    reference, expected = COCO(shared / "data/coco/instances.json"), []
    for entry in reference.loadAnns(reference.getAnnIds(iscrowd=False)):
        [image], [category] = reference.loadImgs(entry["image_id"]), reference.loadCats(entry["category_id"])
        x, y, width, height = entry["bbox"]
        box = np.divide([x, y, x + width, y + height], [image["width"], image["height"]] * 2).clip(0, 1)
        expected.append([image["file_name"], category["name"], *box])
    assert len(expected) == 1103
    assert sorted(load_rows(shared / "data/coco")) == sorted(expected)
