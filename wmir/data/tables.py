"""Reading the rows of a user's table: CSV, JSON, JSON Lines or Parquet."""

import json
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from wmir.data.csv_file import CsvFile, normalize_column_name, read_lines
from wmir.data.images import IMAGE_SUFFIXES
from wmir.data.values import report_read_errors, require_json_size
from wmir.errors import WmirError, get_first_line

PARQUET_SUFFIXES = (".parquet", ".pq")
NON_CSV_SUFFIXES = (".json", ".jsonl", ".ndjson", *PARQUET_SUFFIXES)

type Header = tuple[str, ...]
type Row = dict[str, Any]

_MAX_LISTED_COLUMNS = 12


def parse_column_option(pairs: Collection[str] | None, names: Sequence[str]) -> dict[str, str]:
    """Return the user's column for each of wmir's `names` in `--data.columns`.

    >>> parse_column_option(["phrase=Normal Caption"], ["image", "phrase"])
    {'phrase': 'normal_caption'}
    """
    overrides = {}
    for pair in pairs or ():
        name, _, column = pair.partition("=")
        if name.strip() not in names or not column.strip():
            raise WmirError(
                f"data.columns must be pairs such as {names[1]}=caption, for any of {', '.join(names)}, not {pair!r}"
            )
        overrides[name.strip()] = normalize_column_name(column)
    return overrides


def describe_header(header: Collection[str]) -> str:
    return "It has " + ", ".join(column[:40] for column in list(header)[:_MAX_LISTED_COLUMNS])


def read_table_rows[T](
    path: Path,
    required: Sequence[str],
    optional: Sequence[str],
    overrides: Mapping[str, str],
    parse_row: Callable[[Row], T],
) -> Iterator[T]:
    """Yield `parse_row` of each row's `required` columns, and of those `optional` ones that it has.

    `overrides` are from `parse_column_option`. A `ValueError` becomes a `WmirError` with the row's location.
    """
    columns = {name: name for name in (*required, *optional) if name not in overrides.values()} | dict(overrides)
    required_columns = list(({name: name for name in required} | dict(overrides)).values())

    def list_used_columns(header: Header) -> list[str]:
        if missing := [column for column in required_columns if column not in header]:
            raise ValueError(f"it has no column {missing[0]}. {describe_header(header)}")
        return [column for column in columns.values() if column in header]

    def parse_stored_row(header: Header, row: Row) -> T:
        used_columns = list_used_columns(header)
        values = {name: row[column] for name, column in columns.items() if column in used_columns}
        return parse_row(dict.fromkeys(required) | values)

    with report_read_errors(path):
        if path.suffix.lower() in NON_CSV_SUFFIXES:
            yield from read_typed_rows(path, list_used_columns, parse_stored_row)
        else:
            file = CsvFile.find_header(
                path, [required_columns], f"a table with the columns {', '.join(required_columns)}"
            )
            yield from file.read_rows(lambda row: parse_stored_row(tuple(row), row), IMAGE_SUFFIXES)


def read_typed_rows[T](
    path: Path, list_used_columns: Callable[[Header], list[str]], parse_row: Callable[[Header, Row], T]
) -> Iterator[T]:
    """Yield `parse_row` of each row of a file with one of `NON_CSV_SUFFIXES`, with normalized column names.

    Of a Parquet file, only the columns from `list_used_columns` are read.
    """
    if path.suffix.lower() in PARQUET_SUFFIXES:
        return _read_parquet(path, list_used_columns, parse_row)
    return read_json_rows(path, parse_row, is_list=path.suffix.lower() == ".json")


def read_json_rows[T](path: Path, parse_row: Callable[[Header, Row], T], is_list: bool) -> Iterator[T]:
    """Yield `parse_row` of each object in a JSON list, or on a line of JSON Lines."""
    if is_list:
        require_json_size(path)
    items = json.loads(path.read_bytes()) if is_list else read_lines(path)
    if is_list and not isinstance(items, list):
        raise ValueError("it is not a JSON list of rows")
    for number, item in enumerate(items, 1):
        if is_list or item.strip():
            with report_read_errors(f"{path}, {'entry' if is_list else 'line'} {number}"):
                row = item if is_list else json.loads(item)
                if not isinstance(row, dict):
                    raise ValueError("it is not a JSON object")
                row = {normalize_column_name(key): value for key, value in row.items()}
                yield parse_row(tuple(row), row)


def _read_parquet[T](
    path: Path, list_used_columns: Callable[[Header], list[str]], parse_row: Callable[[Header, Row], T]
) -> Iterator[T]:
    try:
        with path.open("rb") as file, pq.ParquetFile(file) as parquet_file:
            stored_names = {normalize_column_name(name): name for name in parquet_file.schema_arrow.names}
            header = tuple(stored_names)
            names = list(dict.fromkeys(list_used_columns(header)))
            batches = parquet_file.iter_batches(256, columns=[stored_names[name] for name in names])
            stored_rows = (row for batch in batches for row in batch.to_pylist())
            for row_number, stored_row in enumerate(stored_rows, 1):
                with report_read_errors(f"{path}, row {row_number}"):
                    yield parse_row(header, {name: stored_row[stored_names[name]] for name in names})
    except (pa.ArrowException, OSError) as error:
        raise WmirError(f"cannot read {path}: {get_first_line(error)}") from error
