"""Tables on disk: references in Parquet, results in CSV."""

from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from wmir.errors import WmirError
from wmir.runs.files import replace_atomically

# A spreadsheet evaluates a cell that starts with one of these, unless an apostrophe precedes it.
_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")


def write_references(path: Path, references: pd.DataFrame) -> None:
    table = pa.Table.from_pandas(references, preserve_index=False).replace_schema_metadata()
    with replace_atomically(path) as temporary_path:
        pq.write_table(table, temporary_path)


def read_references(path: Path) -> pd.DataFrame:
    """Return the table of `write_references`. Lists of structs stay in Arrow memory, and become no Python objects."""

    def select_dtype(arrow_type: pa.DataType) -> pd.ArrowDtype | None:
        is_nested = pa.types.is_list(arrow_type) and pa.types.is_struct(arrow_type.value_type)
        return pd.ArrowDtype(arrow_type) if is_nested else None

    try:
        with path.open("rb") as file:
            return pq.read_table(file).to_pandas(types_mapper=select_dtype)
    except pa.ArrowException as error:
        raise WmirError(f"{path} is damaged. Repeat the run's command") from error


def write_csv(path: Path, table: pd.DataFrame, **options: str) -> None:
    """Write `table` so that a spreadsheet evaluates none of its texts. `options` go to pandas."""
    escaped_table = pd.concat([_escape_formulas(cells) for _, cells in table.items()], axis=1)
    header = _escape_formulas(table.columns.to_series()).tolist()
    with replace_atomically(path) as temporary_path:
        escaped_table.to_csv(temporary_path, index=False, header=header, **options)


def _escape_formulas(cells: pd.Series) -> pd.Series:
    return cells.mask(cells.str.startswith(_FORMULA_PREFIXES), "'" + cells) if cells.dtype == "str" else cells
