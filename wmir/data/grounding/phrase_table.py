"""Reader for a table of image, phrase and box: CSV, JSON, JSON Lines or Parquet."""

from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache, partial
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa

from wmir.data.csv_file import CsvFile, normalize_number
from wmir.data.grounding.columns import SIZE_COLUMNS, Columns, list_header_layouts
from wmir.data.schema import Annotation, build_annotation, build_tables
from wmir.data.splits import parse_split
from wmir.data.tables import NON_CSV_SUFFIXES, read_typed_rows
from wmir.data.values import (
    get_source_image,
    normalize_image_path,
    normalize_name,
    parse_four_numbers,
    parse_image_size,
    remove_base_directory,
    report_read_errors,
)
from wmir.settings import BoxFormat

type RowParser[T] = Callable[[Columns, dict[str, Any]], T]


def read_phrase_table(
    path: Path, box_format: BoxFormat, base_directory: str | None = "", columns: Mapping[str, str] | None = None
) -> Iterator[pa.Table]:
    """Yield one object per row and phrase. Without an `environment` column, each image is a separate environment.

    `base_directory` is as for `remove_base_directory`, and `columns` are from `parse_column_option`.
    """
    parse_row = partial(_parse_row, box_format=box_format, base_directory=base_directory)
    with report_read_errors(path):
        rows = _read_rows(path, box_format, columns or {}, parse_row)
        yield from build_tables(chain.from_iterable(rows))


def read_table_columns(path: Path, overrides: Mapping[str, str]) -> Columns | None:
    """Return the columns of the first row, if there is one. Raise `WmirError` if it lacks a necessary one."""
    with report_read_errors(path):
        return next(_read_rows(path, None, overrides, lambda columns, _: columns), None)


def _read_rows[T](
    path: Path, box_format: BoxFormat | None, overrides: Mapping[str, str], parse_row: RowParser[T]
) -> Iterator[T]:
    resolve_header = lru_cache(partial(Columns.resolve_header, box_format=box_format, overrides=overrides))

    def list_used_columns(header: tuple[str, ...]) -> list[str]:
        columns = resolve_header(header)
        return [*columns.values.values(), *columns.box]

    if path.suffix.lower() in NON_CSV_SUFFIXES:
        return read_typed_rows(path, list_used_columns, lambda header, row: parse_row(resolve_header(header), row))
    file = CsvFile.find_header(path, list_header_layouts(overrides), "a table of phrases")
    columns = resolve_header(tuple(file.header))
    numeric_columns = [columns.values[name] for name in SIZE_COLUMNS if name in columns.values]
    if len(columns.box) == 4:
        numeric_columns = [*columns.box, *numeric_columns]

    def parse_csv_row(row: dict[str, str]) -> T:
        numbers = {column: normalize_number(row, column) for column in numeric_columns}
        return parse_row(columns, row | numbers)

    return file.read_rows(parse_csv_row)


def _parse_row(
    columns: Columns, cells: dict[str, Any], box_format: BoxFormat, base_directory: str | None
) -> list[Annotation]:
    """A table without phrases names its objects by entity type, as COCO JSON does."""
    row = columns.select_values(cells)
    if not isinstance(row["image"], str | None):
        raise ValueError("image must be a file's path")
    split = parse_split(row["split"]) if "split" in row else ""
    environment = normalize_name(row.get("environment"))
    path, problem = normalize_image_path(remove_base_directory(row["image"] or "", base_directory))
    if not problem and "environment" in row and not environment:
        problem = "environment is empty"
    environment = environment or (path if split else get_source_image(path))
    entity = normalize_name(row.get("entity"))
    if columns.is_entity_inferred and entity.isdecimal():
        column = columns.values["entity"]
        raise ValueError(
            f"{column} is the class index {entity}, but a model needs the class's name. "
            f"If that is its name, set --data.columns entity={column}"
        )
    box, size = parse_four_numbers(row["box"]), parse_image_size(row.get("image_width"), row.get("image_height"))

    annotations = []
    for phrase in _parse_phrases(row["phrase"]) if "phrase" in row else [""]:
        name = phrase if "phrase" in row else entity
        row_problem = problem or ("" if name else f"{'phrase' if 'phrase' in row else 'entity'} is empty")
        annotation = build_annotation(environment, path, entity or phrase, box, box_format, size, row_problem)
        annotations.append(annotation._replace(phrase=phrase, split=split))
    return annotations


def _parse_phrases(value: Any) -> list[str]:
    """A list has several phrases for one box. The REFER toolkit writes each as an object with the key `sent`."""
    items = (value or [None]) if isinstance(value, list) else [value]
    texts = [item.get("sent", item) if isinstance(item, dict) else item for item in items]
    if any(isinstance(text, list | dict | bytes) for text in texts):
        raise ValueError("phrase must be a text, or a list of texts that all describe the row's box")
    return list(map(normalize_name, texts))
