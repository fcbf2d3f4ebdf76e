"""COCO JSON as CVAT, MDETR, LVIS and Roboflow write it."""

import json
import math

import pytest
from PIL import ExifTags, Image

from tests.support.coco import write_coco
from wmir.boxes import EDGES
from wmir.data.benchmark import load_benchmark
from wmir.errors import WmirError
from wmir.settings import DataSettings

MASK = {"iscrowd": 1, "segmentation": {"counts": [0, 10000], "size": [100, 100]}}


def load_rows(path, **options):
    """Return each row's prompt and its box in pixels."""
    rows = load_benchmark(DataSettings(root=str(path), **options)).rows
    return [(prompt, [round(edge * 100, 3) for edge in box]) for prompt, *box in rows[["prompt", *EDGES]].to_numpy()]


def test_referring_captions_become_phrases(tmp_path):
    images = [{"file_name": "a.png", "caption": caption} for caption in ("left cup", "red one", "a dog and its bowl")]
    annotations = [
        (0, "cup", [0, 0, 20, 20], {"tokens_positive": [[5, 8]]}),
        (1, "cup", [0, 0, 20, 20]),
        (2, "dog", [30, 0, 20, 20], {"tokens_positive": [[0, 5]]}),
        (2, "bowl", [60, 0, 20, 20], {"tokens_positive": [[10, 13], [14, 18]]}),
    ]
    prompts = [prompt for prompt, _ in load_rows(write_coco(tmp_path, images, annotations))]
    assert prompts == ["left cup", "red one", "a dog", "its bowl"]


def test_image_level_captions_are_ignored(tmp_path):
    annotations = [(0, "dog", [30, 0, 20, 20]), (0, "dog", [60, 0, 20, 20])]
    path = write_coco(tmp_path, [{"file_name": "a.png", "caption": "a sunny park"}], annotations)
    assert [prompt for prompt, _ in load_rows(path)] == ["dog", "dog"]


def test_one_caption_and_one_box_per_image_require_captions_option(tmp_path):
    path = write_coco(tmp_path, [{"file_name": "a.png", "caption": "a sunny park"}], [(0, "dog", [30, 0, 20, 20])])
    with pytest.raises(WmirError, match=r"--data\.captions true"):
        load_rows(path)
    assert [load_rows(path, captions=captions)[0][0] for captions in (True, False)] == ["a sunny park", "dog"]


def test_object_under_two_image_ids_is_deduplicated(tmp_path):
    annotations = [(0, "mug", [0, 0, 20, 20]), (1, "mug", [0, 0.004, 20, 20]), (1, "mug", [50, 0, 20, 20])]
    path = write_coco(tmp_path, ["a.png", {"file_name": "./a.png", "width": None}], annotations)
    assert load_rows(path) == [("mug", [0, 0, 20, 20]), ("mug", [50, 0, 70, 20])]


def test_underscores_in_category_names_become_spaces(tmp_path):
    assert load_rows(write_coco(tmp_path, ["a.png"], [(0, "coffee_table", [0, 0, 9, 9])]))[0][0] == "coffee table"


def test_cvat_masks_are_read_as_objects(tmp_path):
    annotations = [(0, "mug", [0, 0, 20, 20], MASK | {"attributes": {"occluded": False}}), (0, "mug", [50, 0, 9, 9])]
    path = write_coco(tmp_path, ["a.png"], annotations)
    assert (len(load_rows(path)), len(load_rows(path, crowds="regions"))) == (2, 1)


def test_category_with_only_crowds_requires_crowds_option(tmp_path):
    path = write_coco(tmp_path, ["a.png"], [(0, "lamp", [0, 0, 20, 20], MASK), (0, "mug", [50, 0, 9, 9])])
    with pytest.raises(WmirError, match=r"every 'lamp' has iscrowd 1.*--data\.crowds objects"):
        load_rows(path)
    assert [len(load_rows(path, crowds=crowds)) for crowds in ("objects", "regions")] == [2, 1]


@pytest.mark.parametrize("degrees", [0, 30, 90, 135.5, 270])
def test_rotated_rectangle_becomes_its_bounding_box(tmp_path, degrees):
    path = write_coco(tmp_path, ["a.png"], [(0, "pen", [10, 15, 60, 10], {"attributes": {"rotation": degrees}})])
    rotation = complex(math.cos(math.radians(degrees)), math.sin(math.radians(degrees)))
    corners = [40 + 20j + complex(x, y) * rotation for x in (-30, 30) for y in (-5, 5)]
    xs, ys = [corner.real for corner in corners], [max(corner.imag, 0) for corner in corners]
    assert load_rows(path)[0][1] == pytest.approx([min(xs), min(ys), max(xs), max(ys)], abs=1e-3)


def test_roboflow_copies_get_the_same_split(tmp_path):
    names = [f"room{source}_jpg.rf.{source}{copy:031x}.jpg" for source in range(8) for copy in range(3)]
    path = write_coco(tmp_path, names, [(index, "mug", [0, 0, 9, 9]) for index in range(len(names))])
    rows = load_benchmark(DataSettings(root=str(path))).rows
    assert rows.groupby(rows["image"].str[:5])["split"].nunique().tolist() == [1] * 8
    assert rows["split"].nunique() == 3


def test_size_before_exif_rotation_raises_with_hint(tmp_path):
    path = write_coco(tmp_path, [{"file_name": "a.jpg", "width": 200}], [(0, "mug", [0, 0, 9, 9])])
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.new("RGB", (200, 100)).save(tmp_path / "a.jpg", exif=exif)
    with pytest.raises(WmirError, match=r"200x100 stated, 100x200 upright\): remove its EXIF orientation"):
        load_rows(path)


@pytest.mark.parametrize(
    "file",
    [
        "crowd-scoring/boxes.json",
        "cvat-mask-iscrowd/annotations/instances_default.json",
        "cvat-rotated/annotations/instances_default.json",
        "mdetr-captions/finetune_refcoco_val.json",
        "roboflow-copies/train/_annotations.coco.json",
        "underscore-names/boxes.json",
    ],
)
def test_reference_exports_match_expected_rows(shared, file):
    benchmark = load_benchmark(DataSettings(root=str(shared / "cases" / file)))
    rows = benchmark.rows.join(benchmark.images[["width", "height"]], on="image")
    boxes = (rows[EDGES].to_numpy() * rows[["width", "height"] * 2].to_numpy()).round(3).tolist()
    actual = [
        {"image": image, "phrase": phrase, "box": box}
        for image, phrase, box in zip(rows["image"], rows["prompt"], boxes, strict=True)
    ]
    assert actual == json.loads((shared / "cases" / file.partition("/")[0] / "expected.json").read_text())
