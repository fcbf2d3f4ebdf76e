import numpy as np
import pandas as pd
import pytest
from PIL import Image

from tests.support.placement import SIDE, build_rows, write_placements
from tests.support.questions import write_noise_image, write_rows
from wmir.data.placement.views import load_checked_view
from wmir.errors import WmirError
from wmir.settings import DataSettings
from wmir.tasks.placement import PlacementTask


def load_dataset(root, **options):
    return PlacementTask().load_dataset(DataSettings(str(root), **options), (), None)


def test_rows_of_a_placement_are_joined_in_any_format(tmp_path):
    path = write_placements(tmp_path, 2)
    pd.read_json(path, lines=True).to_csv(tmp_path / "excel.csv", sep=";", index=False, encoding="utf-8-sig")
    rows = load_dataset(tmp_path).rows
    assert rows["collision"].tolist() == ["true", "false", "false", "true"] * 2
    assert rows["captions"][0] == "It will hit the vase.\nThe plate will hit the vase."
    assert load_dataset(tmp_path / "excel.csv").rows.equals(rows)


def test_depth_keeps_its_16_bits_and_counts_in_the_fingerprint(tmp_path):
    fingerprint = load_dataset(write_placements(tmp_path, 1)).fingerprint
    depth = np.arange(65_536 - SIDE**2, 65_536, dtype=np.uint16).reshape(SIDE, SIDE)
    Image.fromarray(depth).save(tmp_path / "0/object1-depth.png")
    dataset = load_dataset(tmp_path)
    assert np.array_equal(dataset.load_inputs("0/table0.png").objects["0/object1.png"].depth, depth)
    assert dataset.fingerprint != fingerprint


def test_shuffling_replaces_only_the_destination(tmp_path):
    dataset = load_dataset(write_placements(tmp_path, 2))
    shuffled = dataset.shuffle_images(0)
    inputs, substitute = shuffled.load_inputs("0/table0.png"), shuffled.substitutes["0/table0.png"]
    assert substitute.startswith("1/")
    assert np.array_equal(inputs.destination.depth, dataset.load_inputs(substitute).destination.depth)
    assert list(inputs.objects) == ["0/object0.png", "0/object1.png"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"depth": "none.png"}, "the depth image is missing"),
        ({"depth": ""}, "the depth is empty"),
        ({"object_depth": "large.png"}, "the object's depth image has another size than its colour image"),
        ({"depth": "0/table1.png"}, "the depth images differ in their number of bits"),
        ({"image": "0/table0-depth.png", "depth": "0/table0.png"}, "the colour image has one channel of 16 bits"),
        ({"object_depth": "../depth.png"}, "the object_depth path leads outside"),
        ({"caption": "?"}, "the caption does not have 1 to 200 words"),
        ({"collision": "maybe"}, "collision must be true or false, not 'maybe'"),
    ],
)
def test_invalid_row_is_an_error_that_names_the_cause(tmp_path, changes, message):
    write_noise_image(tmp_path / "large.png", 0)
    with pytest.raises(WmirError, match=message):
        load_dataset(write_rows(tmp_path / "table.jsonl", [build_rows(tmp_path, 1)[0] | changes]))


@pytest.mark.parametrize(
    ("changes", "message"), [({"collision": False}, "differ in collision"), ({"depth": "x.png"}, "two depth images")]
)
def test_rows_of_a_placement_must_agree(tmp_path, changes, message):
    row = build_rows(tmp_path, 1)[0]
    with pytest.raises(WmirError, match=message):
        load_dataset(write_rows(tmp_path / "table.jsonl", [row, row | changes]))


def test_unknown_depth_is_zero_but_may_not_be_everywhere(tmp_path):
    Image.new("RGB", (2, 2)).save(tmp_path / "image.png")
    Image.fromarray(np.array([[np.nan, np.inf], [-1, 0.5]], np.float32)).save(tmp_path / "depth.tiff")
    assert load_checked_view(tmp_path / "image.png", tmp_path / "depth.tiff").depth.tolist() == [[0, 0], [0, 0.5]]
    with pytest.raises(WmirError, match="has no value above 0"):
        load_checked_view(tmp_path / "image.png", tmp_path / "image.png")


@pytest.mark.parametrize(("text_directory", "image_directory"), [("BilaS", "Ponnet"), ("Bilas", "PonNet")])
def test_bila_layout(tmp_path, text_directory, image_directory):
    (tmp_path / text_directory).mkdir()
    for scene, split in enumerate(("train", "valid", "test")):
        keys = ("image_rgb", "image_depth", "target_rgb", "target_depth")
        row = {key: f"S-set1/{scene}_{key}.jpg" for key in keys}
        for path in row.values():
            write_noise_image(tmp_path / image_directory / path, scene)
        row |= {"setNum": "1", "scene": str(scene), "sentence": "瓶が倒れる", "parse_sentence": "瓶 が 倒れる"}
        write_rows(tmp_path / text_directory / f"bilas_{split}_mecab.jsonl", [row])
    dataset = load_dataset(tmp_path, split="validation")
    assert dataset.rows[["image", "prompt", "captions"]].to_numpy().tolist() == [
        ["S-set1/1_image_rgb.jpg", "S-set1/1_target_rgb.jpg", "瓶 が 倒れる"]
    ]
    assert not dataset.load_inputs("S-set1/1_image_rgb.jpg").destination.has_precise_depth
