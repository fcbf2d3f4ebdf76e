"""What the readers of tasks' tables share: the source, the common columns, and the form of a cell."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from decimal import Decimal
from itertools import batched, compress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from wmir.data.dataset import Source
from wmir.data.splits import parse_split
from wmir.data.tables import Row, parse_column_option, read_table_rows
from wmir.data.values import normalize_name, remove_base_directory, report_read_errors
from wmir.errors import WmirError
from wmir.hashing import hash_file, hash_json, hash_keys
from wmir.settings import DataSettings

_ROWS_PER_TABLE = 10_000
_VALIDATION_DIVISOR = 10


def create_table_source(
    path: Path,
    settings: DataSettings,
    required: Sequence[str],
    optional: Sequence[str],
    build_rows: Callable[[Iterator[Row]], Iterable[Row]],
    image_columns: Sequence[str] = ("image",),
) -> Source:
    """Return the source for a user's table with these columns, and with the optional `environment` and `split`.

    `build_rows` converts its rows, whose cells are texts and which have every column and a `problem`, to the task's.
    """
    if not path.is_file():
        raise WmirError(f"data.root must be a table with the columns {', '.join(required)}, but {path} is not a file")
    image_directory = Path(settings.images).expanduser().absolute() if settings.images else path.parent
    optional = [*optional, "environment", "split"]
    overrides = parse_column_option(settings.columns, [*required, *optional])

    def parse_row(cells: Row) -> Row:
        row = {}
        for column in (*required, *optional):
            value = cells.get(column)
            if column not in image_columns:
                row[column] = format_cell(value, column)
            elif isinstance(value, str | None):
                row[column] = remove_base_directory(value or "", image_directory.as_posix())
            else:
                raise ValueError(f"{column} must be a file's path")
        row["split"] = parse_split(cells["split"]) if "split" in cells else ""
        row["problem"] = "environment is empty" if "environment" in cells and not row["environment"] else ""
        return row

    def read_tables() -> Iterator[pa.Table]:
        with report_read_errors(path):
            rows = list(build_rows(read_table_rows(path, required, optional, overrides, parse_row)))
            hold_out_validation(rows, settings.split_seed)
            yield from build_tables(rows)

    key = [list(required), path.suffix, hash_file(path), overrides, str(image_directory), settings.split_seed]
    return Source(root=str(path), image_directory=image_directory, cache_key=hash_json(key), read_tables=read_tables)


def format_cell(value: Any, column: str) -> str:
    """Return the text of a cell of any scalar type. A missing value gives "", and line breaks stay."""
    if isinstance(value, bool | Decimal):
        return str(value)
    if isinstance(value, float) and math.isfinite(value) and not value.is_integer():
        return str(np.float32(value)) if float(np.float32(value)) == value else str(value)
    if not isinstance(value, str | int | float | None):
        raise ValueError(f"{column} must be one text or number, not a {type(value).__name__}")
    if isinstance(value, str):
        return "\n".join(filter(None, map(normalize_name, value.splitlines())))
    return normalize_name(value)


def hold_out_validation(rows: Sequence[Row], seed: int) -> None:
    """If `rows` have a training split but none for validation, move about a tenth of its environments there."""
    training_rows = [row for row in rows if row["split"] == "train"]
    keys = [row["environment"] or row["image"] for row in training_rows]
    if len(set(keys)) < 2 or any(row["split"] == "validation" for row in rows):
        return
    hashes = hash_keys(keys, "validation", seed)
    is_held_out = hashes % _VALIDATION_DIVISOR == 0
    if is_held_out.all() or not is_held_out.any():
        is_held_out = hashes == hashes.min()
    for row in compress(training_rows, is_held_out):
        row["split"] = "validation"


def build_tables(rows: Iterable[Row]) -> Iterator[pa.Table]:
    """Yield `rows` as Arrow tables. Raise `ValueError` if there is none."""
    has_rows = False
    for batch in batched(rows, _ROWS_PER_TABLE, strict=False):
        has_rows = True
        yield pa.Table.from_pylist(list(batch))
    if not has_rows:
        raise ValueError("it has no row")
