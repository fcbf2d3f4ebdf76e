import csv

import pytest

from tests.support.homes import create_image, get_frame_path
from wmir.boxes import EDGES
from wmir.data.benchmark import load_benchmark
from wmir.errors import WmirError
from wmir.settings import DataSettings

HEADER = [
    "environment",
    "entity_type",
    "lexical_references",
    "image_bbox",
    "image_normal",
    "bounding_box",
    "parent_entity",
]
LINES = [
    ["09", "Mug", "['mug', 'tè']", get_frame_path(9, drawn=True), get_frame_path(9), "(0.1, 0.2, 0.3, 0.2)", "Desk"],
    ["1", "NA", "[]", get_frame_path(1, drawn=True), get_frame_path(1), "(0.0, 1e-1, 0.99, 0.5)", ""],
    ["09", "Mug", "['mug', 'tè']", get_frame_path(9, drawn=True), get_frame_path(9), "(0.1, 0.2, 0.3, 0.2)", "Desk"],
]


@pytest.fixture
def write_csv(tmp_path):
    for home in (1, 9):
        (tmp_path / get_frame_path(home)).parent.mkdir(parents=True, exist_ok=True)
        create_image(home).save(tmp_path / get_frame_path(home))

    def write_csv(lines, name="rows.csv", encoding="utf-8", **dialect):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        with (tmp_path / name).open("w", newline="", encoding=encoding) as file:
            csv.writer(file, **dialect).writerows(lines)
        return str(tmp_path / name)

    return write_csv


def test_rows_preserve_file_values_and_order(write_csv):
    benchmark = load_benchmark(DataSettings(root=write_csv([HEADER, *LINES]), prompt="parent"))
    rows = benchmark.rows
    assert benchmark.source.protocol == "study"
    assert rows["environment"].tolist() == ["09", "1", "09"]
    assert rows["prompt"].tolist() == ["Mug on the Desk", "NA", "Mug on the Desk"]
    assert rows[EDGES].to_numpy().tolist() == [[0.1, 0.2, 0.3, 0.2], [0.0, 0.1, 0.99, 0.5], [0.1, 0.2, 0.3, 0.2]]
    assert rows["cut"].tolist() == [False, True, False]
    assert list(rows.loc[0, "words"]) == ["mug", "tè"]


def test_spreadsheet_export_yields_the_same_rows(write_csv):
    header = ["", *(f" {name.replace('_', ' ').title()} " for name in HEADER)]
    lines = [["Rows of the study"], [], header, *([index, *line] for index, line in enumerate(LINES)), [""] * 8]
    exported_path = write_csv(lines, "saved.csv", encoding="utf-8-sig", delimiter=";")
    expected = load_benchmark(DataSettings(root=write_csv([HEADER, *LINES])))
    assert load_benchmark(DataSettings(root=exported_path)).rows.equals(expected.rows)


def test_images_option_sets_image_directory(write_csv, tmp_path):
    path = write_csv([HEADER, *LINES], "tables/rows.csv")
    with pytest.raises(WmirError, match=r"--data\.images"):
        load_benchmark(DataSettings(root=path))
    assert len(load_benchmark(DataSettings(root=path, images=str(tmp_path))).rows) == 3


def test_instance_protocol_is_rejected(write_csv):
    with pytest.raises(WmirError, match="needs --protocol study"):
        load_benchmark(DataSettings(root=write_csv([HEADER, *LINES])), "instance")


def test_code_in_cell_is_not_executed(write_csv, tmp_path):
    line = [*LINES[0][:2], f"[open({str(tmp_path / 'ran')!r}, 'w').name]", *LINES[0][3:]]
    with pytest.raises(WmirError, match="line 3: lexical_references"):
        load_benchmark(DataSettings(root=write_csv([HEADER, LINES[1], line])))
    assert not (tmp_path / "ran").exists()


def test_missing_columns_and_non_utf8_encoding_raise(write_csv):
    with pytest.raises(WmirError, match=r"has no column image_normal, bounding_box$"):
        load_benchmark(DataSettings(root=write_csv([HEADER[:3], [1, 2]])))
    with pytest.raises(WmirError, match="not UTF-8"):
        load_benchmark(DataSettings(root=write_csv([HEADER, *LINES], encoding="cp1252")))
