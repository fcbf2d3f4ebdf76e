import json
import os
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.homes import create_object, create_view, get_frame_path, write_home
from wmir.boxes import EDGES
from wmir.data.benchmark import load_benchmark
from wmir.data.grounding.home_table import HomeTableBuilder
from wmir.data.grounding.layout import locate_frame
from wmir.data.sources import find_source
from wmir.errors import WmirError
from wmir.settings import DataSettings


def load_dataset(root, protocol=None, **options):
    return load_benchmark(DataSettings(root=str(root), **options), protocol)


def test_nested_children_record_their_parent(tmp_path):
    box = [create_view(7, (1, 2, 3, 4))]
    nested = create_object(
        "TVStand", box, ["stand"], [create_object("Box", box, children=[create_object("CD", box, ["disc", "cd"])])]
    )
    write_home(tmp_path, 7, [nested])
    rows = load_dataset(tmp_path).rows
    assert rows["entity"].tolist() == ["TV Stand", "Box", "CD"]
    assert rows["parent"].tolist() == ["", "TV Stand", "Box"]
    assert [list(words) for words in rows["words"]] == [["stand"], [], ["disc", "cd"]]
    assert rows.loc[0, ["environment", "room", "image", "drawn_image"]].tolist() == [
        "7",
        "Kitchen",
        "S4R/7/images/Kitchen/normal/position_0/7_Kitchen_pos_0_90.jpg",
        "S4R/7/images/Kitchen/bounding_box/position_0/7_Kitchen_bounding_box_pos_0_90.jpg",
    ]


@pytest.mark.parametrize(("protocol", "box"), [("instance", [0.1, 0.2, 0.3, 0.21]), ("study", [0.1, 0.2, 0.29, 0.2])])
def test_end_pixel_is_inclusive_except_in_study_protocol(tmp_path, protocol, box):
    write_home(tmp_path, 1, [create_object("Fork", [create_view(1, (10, 20, 29, 20))])])
    assert load_dataset(tmp_path, protocol).rows.loc[0, EDGES].tolist() == box


@pytest.mark.parametrize("protocol", ["instance", "study"])
def test_box_touching_image_border_is_cut(tmp_path, protocol):
    boxes = [(1, 1, 98, 98), (0, 1, 5, 5), (1, 0, 5, 5), (1, 1, 99, 5), (1, 1, 5, 99)]
    write_home(tmp_path, 1, [create_object("Bed", [create_view(1, box)]) for box in boxes])
    assert load_dataset(tmp_path, protocol).rows["cut"].tolist() == [False, True, True, True, True]


def test_reader_accepts_variations_of_real_files(tmp_path):
    legacy_view = create_view(1, (10, 20, 29, 39))
    legacy_view["bounding_box"]["x1:"] = legacy_view["bounding_box"].pop("x1")
    legacy_view["resolution"]["origin"] = "bottom left"
    objects = [
        {"assetType": "DiningTable", "images": [legacy_view], "lexical_reference": ["tavolo_da_pranzo"]},
        {"assetType": "Shelf", "children": [{"assetType": "Pen", "images": [create_view(1, ("1e1", "2", 30.0, 40))]}]},
        {"assetType": "Bed", "images": None, "children": None, "lexical_reference": None},
    ]
    doorways = [create_object("Doorway", [create_view(1, (0, 0, 9, 9))])]
    directory = write_home(tmp_path, 1, objects, doors=doorways, windows=doorways, rooms=[{"id": 3}])
    for unrelated_name in ("1.hrc", "notes.json", "._gen_1.json", "overview.png"):
        (directory / unrelated_name).write_bytes(b"\x00<xml>")
    shutil.copytree(tmp_path / "S4R", tmp_path / "__MACOSX" / "S4R")
    rows = load_dataset(tmp_path, prompt="lexical").rows
    assert rows["prompt"].tolist() == ["tavolo da pranzo", "Pen"]
    assert rows[EDGES].to_numpy().tolist() == [[0.1, 0.2, 0.3, 0.4], [0.1, 0.02, 0.31, 0.41]]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_reader_accepts_windows_encodings_and_separators(tmp_path, encoding):
    entry = create_view(1, (1, 2, 3, 4))
    entry["image"] = entry["image"].replace("/", "\\")
    path = write_home(tmp_path, 1, [create_object("Mug", [entry], ["tazza da tè"])]) / "gen_1.json"
    path.write_text(json.dumps(json.loads(path.read_text()), indent=1, ensure_ascii=False), encoding, newline="\r\n")
    rows = load_dataset(tmp_path, prompt="lexical").rows
    assert rows.loc[0, ["prompt", "image"]].tolist() == ["tazza da tè", f"S4R/1/{get_frame_path(1)}"]


def test_path_conversion_preserves_parent_directories_named_bounding_box(tmp_path):
    root = tmp_path / "bounding_box" / "a_bounding_box_pos_1"
    write_home(root, 1, [create_object("Mug", [create_view(1, (1, 2, 3, 4))])], group="bounding_box")
    assert load_dataset(root).rows["image"].tolist() == [f"bounding_box/1/{get_frame_path(1)}"]


@pytest.mark.parametrize("path", ["../../../x.jpg", "/etc/x.jpg", "a/../../../../x.jpg", "x_bounding_box_pos_0_0.jpg"])
def test_locate_frame_rejects_unsafe_or_annotated_image_paths(path):
    assert locate_frame("S4R/1", path).problem


def test_root_accepts_single_home_and_symlinks_are_deduplicated(homes):
    row_count = len(load_dataset(homes).rows)
    assert len(load_dataset(homes / "S4R" / "0").rows) == row_count / 6
    (homes / "again").symlink_to(homes / "S4R")
    (homes / "S4R" / "loop").symlink_to(homes)
    assert len(load_dataset(homes).rows) == row_count


def test_homes_with_same_id_are_separate_environments(tmp_path):
    for group, name in (("S4R", "Mug"), ("Robocup", "Pen")):
        write_home(tmp_path, 1, [create_object(name, [create_view(1, (1, 2, 3, 4))])], group=group)
    assert load_dataset(tmp_path).rows["environment"].tolist() == ["Robocup/1", "S4R/1"]


def test_copied_home_adds_no_environment(homes):
    splits = load_dataset(homes).rows.set_index("environment")["split"].to_dict()
    shutil.copytree(homes / "S4R/0", homes / "S4R/0 copy")
    assert load_dataset(homes).rows.set_index("environment")["split"].to_dict() == splits


def test_duplicate_home_file_raises(homes):
    shutil.copy(homes / "S4R/0/gen_0.json", homes / "S4R/0/gen_0 copy.json")
    with pytest.raises(WmirError, match="both annotate"):
        load_dataset(homes)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"objects": [', "line 1"),
        ("[" * 100_000, "nested too deeply"),
        ('{"objects": ' + '[{"children": ' * 60 + "[]" + "}]" * 60 + "}", "more than 50 deep"),
        ("[]", 'no "objects"'),
        ('{"objects": [{"assetType": "Mug", "lexical_reference": ["\\ud800"]}]}', "surrogates"),
        ('{"objects": {"a": 1}}', "not a list"),
        ('{"objects": [{"assetType": "Mug", "images": [{}]}]}', 'Mug has no "image"'),
        ('{"objects": [{"assetType": "Mug", "lexical_reference": [1]}]}', "lexical_reference of Mug"),
    ],
    ids=lambda text: text[:20],
)
def test_invalid_json_error_names_file_and_cause(homes, text, cause):
    (homes / "S4R/3/gen_3.json").write_text(text)
    with pytest.raises(WmirError, match=f"gen_3.json.*{cause}"):
        load_dataset(homes)


def test_directory_without_rows_raises(tmp_path):
    with pytest.raises(WmirError, match=r"no data.*no homes"):
        load_dataset(tmp_path)
    write_home(tmp_path, 1, [create_object("Mug")])
    with pytest.raises(WmirError, match="no object"):
        load_dataset(tmp_path)


def test_invalid_rows_are_skipped_and_small_overflow_is_clipped(tmp_path):
    views = {
        "": create_view(1, (-1, 90, 100, 100)),
        "box is reversed": create_view(1, (5, 5, 4, 9)),
        "box is in fractions of the image, but a home's boxes are in pixels": create_view(1, (0.1, 0.2, 0.3, 1)),
        "box is not finite": create_view(1, (5, 5, float("nan"), 9)),
        "box is outside the frame": create_view(1, (5, 5, 500, 9)),
        "box or resolution is missing or not numeric": create_view(1, (5, 5, "wide", 9)),
        "stated resolution contradicts the image's shape (200x100 stated, 100x100 upright)": create_view(
            1, (5, 5, 9, 9), size=(200, 100)
        ),
        "image cannot be read": create_view(1, (5, 5, 9, 9), frame=1),
        "image is missing": create_view(1, (5, 5, 9, 9), frame=2),
    }
    directory = write_home(tmp_path, 1, [create_object("Mug", [entry]) for entry in views.values()], frames=2)
    truncated_path = directory / get_frame_path(1, 1)
    truncated_path.write_bytes(truncated_path.read_bytes()[:-400])
    benchmark = load_dataset(tmp_path, max_skipped=1)
    assert benchmark.targets[EDGES].to_numpy().tolist() == [[0.0, 0.9, 1.0, 1.0]]
    assert benchmark.skipped["problem"].tolist() == list(views)[1:]


def test_skipped_fraction_above_max_skipped_raises(homes):
    (homes / "S4R/0" / get_frame_path(0, 2)).unlink()
    assert len(load_dataset(homes).skipped) == 3
    (homes / "S4R/1" / get_frame_path(1, 2)).unlink()
    with pytest.raises(WmirError, match=r"6 of the 72 rows.*max_skipped 0.05.*image is missing.*S4R/0"):
        load_dataset(homes)
    assert len(load_dataset(homes, max_skipped=6 / 72).rows) == 66


def test_oversized_json_is_rejected_before_parsing(homes):
    os.truncate(homes / "S4R/0/gen_0.json", 2 * 10**9)
    with pytest.raises(WmirError, match=r"gen_0\.json is larger than 1 GB"):
        load_dataset(homes)


def test_dataset_without_image_files_raises(tmp_path):
    shutil.rmtree(write_home(tmp_path, 1, [create_object("Mug", [create_view(1, (1, 2, 3, 4))])]) / "images")
    with pytest.raises(WmirError, match=r"none of the 1 rows.*image is missing"):
        load_dataset(tmp_path)


def test_rendered_homes_match_reference_parser(shared):
    root = shared / "data/homes"
    expected = []
    for path in root.glob("*/*/gen_*.json"):
        objects = json.loads(path.read_text())["objects"]
        for entry in objects:
            objects += entry.get("children", [])
            for image in entry["images"]:
                x1, y1, x2, y2 = (image["bounding_box"][edge] for edge in EDGES)
                normal_path = image["image"].replace("/bounding_box/", "/normal/").replace("_bounding_box", "")
                name = str(path.parent.relative_to(root) / normal_path)
                expected.append((name, entry["assetType"], x1 / 600, y1 / 600, (x2 + 1) / 600, (y2 + 1) / 600))
    rows = load_dataset(root).rows
    rows["entity"] = rows["entity"].str.replace(" ", "")
    assert len(rows) == 9836
    assert sorted(rows[["image", "entity", *EDGES]].itertuples(index=False, name=None)) == sorted(expected)


def test_sample_contains_six_test_homes(shared):
    sample = load_dataset("sample").rows
    test = load_dataset(shared / "data/homes", split="test").rows
    assert sample["environment"].nunique() == 6
    assert set(sample["image"]) <= set(test["image"])


@given(st.lists(st.lists(st.integers(-3, 12), min_size=6, max_size=6), max_size=6), st.booleans())
def test_integer_and_float_coordinates_yield_equal_tables(rows_of_numbers, is_inclusive):
    def build_table(number_type):
        views = [
            create_view(1, map(number_type, numbers[:4]), frame, size=numbers[4:])
            for frame, numbers in enumerate(rows_of_numbers)
        ]
        table_builder = HomeTableBuilder(is_inclusive)
        table_builder.add_home([create_object("Mug", views)], "1", "S4R/1")
        return table_builder.build_table().to_pandas()

    assert build_table(int).equals(build_table(float))


def test_rows_are_independent_of_table_size(homes, monkeypatch):
    single_table = list(find_source(DataSettings(root=str(homes))).read_tables())
    monkeypatch.setattr("wmir.data.grounding.homes.ROWS_PER_TABLE", 20)
    tables = list(find_source(DataSettings(root=str(homes))).read_tables())
    assert (len(single_table), len(tables)) == (1, 3)
    assert [row for chunk in tables for row in chunk.to_pylist()] == single_table[0].to_pylist()
