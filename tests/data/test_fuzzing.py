"""Any file content or model output yields valid rows or a `WmirError`. `make fuzz` runs more examples."""

import json
import math
import tempfile
from contextlib import suppress
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.data.grounding.test_coco import create_coco
from tests.support.homes import create_object, create_view, get_frame_path
from wmir.boxes import EDGES
from wmir.data.grounding.coco import read_coco
from wmir.data.grounding.homes import read_homes
from wmir.data.grounding.phrase_table import read_phrase_table
from wmir.data.grounding.study_csv import read_study_csv
from wmir.errors import WmirError
from wmir.models.cogvlm import codec as cogvlm
from wmir.models.kosmos2 import codec as kosmos2
from wmir.report.grounding.study_files import load_study_file
from wmir.settings import SizeBuckets

EDGE_CASE_VALUES = [
    "",
    "../x",
    "/x",
    "a\0",
    "\ud800",
    "nan",
    "1e999",
    "1,234",
    "[1, 2, 3, 4]",
    "['a']",
    "=1",
    "\n",
    10**400,
]
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8) | st.sampled_from(EDGE_CASE_VALUES),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
    max_leaves=5,
)
PHRASE_ROW = {
    "image": "a.jpg",
    "phrase": "mug",
    "box": [2, 3, 3, 4],
    "entity": "Mug",
    "environment": 1,
    "image_width": 9,
}
PHRASE_ROW |= {"image_height": 9}
STUDY_ROW = {
    "environment": 1,
    "entity_type": "Mug",
    "image_normal": get_frame_path(1),
    "bounding_box": (0.1, 0.2, 0.3, 0.4),
}
STUDY_ROW |= {"lexical_references": ["mug"], "kosmos_bounding_box": (0.1, 0.2, 0.3, 0.4), "overlap_index": 1.0}
HOME = {
    "objects": [
        create_object(
            "Desk", [create_view(1, (1, 2, 3, 4))], ["desk"], [create_object("Mug", [create_view(1, (1, 2, 3, 4))])]
        )
    ]
}


def encode_json(value):
    return json.dumps(value).encode()


def encode_csv(row):
    return (
        pd.DataFrame([{key: str(value) for key, value in row.items()}], dtype=object).to_csv().encode(errors="replace")
    )


def encode_parquet(row):
    with suppress(Exception):  # not every value has a Parquet type
        return pd.DataFrame([row]).to_parquet()
    return b""


def read_study_results(path):
    return [load_study_file(path, SizeBuckets()).rows.assign(problem="")]


READERS = {
    "gen_1.json": (HOME, encode_json, lambda path: read_homes(path.parent, {path.name: ""}, True)),
    "coco.json": (create_coco(), encode_json, read_coco),
    "a.jsonl": (PHRASE_ROW, encode_json, lambda path: read_phrase_table(path, "xywh_pixels")),
    "a.csv": (PHRASE_ROW, encode_csv, lambda path: read_phrase_table(path, "xyxy_pixels")),
    "a.parquet": (PHRASE_ROW, encode_parquet, lambda path: read_phrase_table(path, "cxcywh_pixels")),
    "study.csv": (STUDY_ROW, encode_csv, read_study_csv),
    "results.csv": (STUDY_ROW, encode_csv, read_study_results),
}


def mutate_value(data, value):
    """Return a copy of `value` with one element, at any depth, replaced or deleted."""
    keys = list(value) if isinstance(value, dict) else range(len(value))
    key, value = data.draw(st.sampled_from(keys)), value.copy()
    if isinstance(value[key], dict | list) and value[key] and data.draw(st.integers(0, 4)):
        value[key] = mutate_value(data, value[key])
    elif data.draw(st.integers(0, 5)):
        value[key] = data.draw(VALUES)
    else:
        del value[key]
    return value


def read_valid_rows(name, content):
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, name).write_bytes(content)
        tables = [
            table if isinstance(table, pd.DataFrame) else table.to_pandas()
            for table in READERS[name][2](Path(directory, name))
        ]
    rows = [row for table in tables for row in table.to_dict("records") if not row["problem"]]
    for row in rows:
        x1, y1, x2, y2 = (row[edge] for edge in EDGES)
        assert row["in_pixels"] or (0 <= x1 <= x2 <= 1 and 0 <= y1 <= y2 <= 1)
        assert row["entity"]
        assert Path("/data", row["image"]).resolve().is_relative_to("/data")
    return rows


@pytest.mark.parametrize("name", READERS)
def test_unmodified_file_yields_valid_rows(name):
    valid_content, encode, _ = READERS[name]
    assert read_valid_rows(name, encode(valid_content))


@pytest.mark.parametrize("name", READERS)
@given(data=st.data())
def test_mutated_file_yields_valid_rows_or_wmir_error(name, data):
    valid_content, encode, _ = READERS[name]
    if data.draw(st.integers(0, 2)):
        content = encode(mutate_value(data, valid_content))
    else:
        content = encode(valid_content)
        start = data.draw(st.integers(0, len(content)))
        content = content[:start] + data.draw(st.binary(max_size=4)) + content[start + data.draw(st.integers(0, 8)) :]
    with suppress(WmirError):
        read_valid_rows(name, content)


FRAGMENTS = ["<object>", "</object>", kosmos2.DELIMITER, "<patch_index_", ">", "[[", "]]", ",", ";", " ", "٣", "-"]
CELLS = st.integers(0, 9999).map(kosmos2.format_cell_token)
ANSWERS = st.lists(
    st.sampled_from(FRAGMENTS) | CELLS | st.integers(0, 2000).map(str) | st.text(max_size=2), max_size=20
)


@pytest.mark.parametrize("codec", [kosmos2, cogvlm])
@given(ANSWERS, st.lists(CELLS, min_size=2, max_size=2), st.lists(st.integers(0, 9999), min_size=4, max_size=4))
def test_read_boxes_returns_in_range_boxes_for_any_text(codec, fragments, cells, numbers):
    text = "".join([*fragments[:10], "<object>", *cells, "</object>", str([numbers]), *fragments[10:]])
    for box, (start, end) in codec.read_boxes(text):
        assert all(math.isfinite(edge) and 0 <= edge <= 1 for edge in box)
        assert 0 <= start < end <= len(text)


@given(st.lists(st.tuples(*[st.integers(0, 400)] * 2, *[st.integers(500, 999)] * 2), min_size=1, max_size=4))
def test_codecs_round_trip_boxes(thousandths):
    boxes = [tuple(edge / 1000 for edge in box) for box in thousandths]
    assert [box for box, _ in cogvlm.read_boxes(cogvlm.write_boxes(boxes))] == boxes
    decoded_boxes = [box for box, _ in kosmos2.read_boxes("".join(kosmos2.build_answer_tokens(boxes)))]
    assert decoded_boxes == [pytest.approx(box, abs=1.5 / 32) for box in boxes]
