"""Reader for the study's row CSVs, with or without their result columns."""

import ast
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from wmir.boxes import NO_BOX, Box
from wmir.data.csv_file import CsvFile
from wmir.data.grounding.layout import locate_frame
from wmir.data.schema import Annotation, build_tables, validate_box
from wmir.data.values import normalize_name, parse_four_numbers, report_read_errors

_NON_EMPTY_COLUMNS = ("environment", "entity_type", "image_normal")
REQUIRED_COLUMNS = (*_NON_EMPTY_COLUMNS, "bounding_box")


def read_study_csv(path: Path) -> Iterator[pa.Table]:
    """Yield the file's rows in their order, with unchanged boxes."""
    with report_read_errors(path):
        file = CsvFile.find_header(path, [REQUIRED_COLUMNS], "one of the study's row CSVs")
        yield from build_tables(file.read_rows(parse_study_row))


def parse_study_row(row: dict[str, str]) -> Annotation:
    if empty_columns := [column for column in _NON_EMPTY_COLUMNS if not row[column]]:
        raise ValueError(f"{empty_columns[0]} is empty")
    frame = locate_frame("", row["image_normal"])
    box, problem = _parse_box(row.get("bounding_box", ""))
    return Annotation(
        normalize_name(row["environment"]),
        frame.room,
        frame.image,
        row.get("image_bbox", ""),
        normalize_name(row["entity_type"]),
        normalize_name(row.get("parent_entity")),
        _parse_words(row.get("lexical_references", "")),
        *box,
        width=0,
        height=0,
        problem=frame.problem or problem,
    )


def _parse_box(cell: str) -> tuple[Box, str]:
    if not (numbers := parse_four_numbers(cell)):
        return NO_BOX, "box is missing or not four numbers"
    x1, y1, x2, y2 = numbers
    if min(x2, y2) >= 2:
        return NO_BOX, "box is in pixels, but this file's boxes are fractions of the image"
    return validate_box(x1, y1, x2, y2)


def _parse_words(cell: str) -> list[str]:
    """Parse a Python list literal. `literal_eval` builds constants and runs no code."""
    try:
        words = ast.literal_eval(cell or "[]")
    except ValueError, SyntaxError, TypeError, MemoryError, RecursionError:
        words = None
    if not isinstance(words, list) or not all(isinstance(word, str) for word in words):
        raise ValueError(f"lexical_references must be a list such as ['mug', 'cup'], not {cell[:60]!r}")
    return words
