"""Reading CSV files as people and spreadsheets save them."""

import csv
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Self

from wmir.data.limits import MAX_LINE_LENGTH
from wmir.errors import WmirError, get_first_line

_DELIMITERS = ",;\t|"
_MAX_TITLE_LINES = 100
_MAX_HEADER_LENGTH = 10_000


def normalize_column_name(heading: str) -> str:
    """Return `heading` in lower case, with underscores between its words.

    >>> normalize_column_name(" Entity  Type")
    'entity_type'
    """
    return re.sub(r"[\s-]+", "_", heading.strip().lower())


@dataclass(frozen=True)
class CsvFile:
    """A file and its `header`, which is on the line at `header_index`."""

    path: Path
    header_index: int
    delimiter: str
    header: list[str]

    @classmethod
    def find_header(cls, path: Path, layouts: Collection[Collection[str]], description: str) -> Self:
        """Find the first line that has all the columns of one of `layouts`. `description` names the file type."""
        best_match_count, best_missing = 0, list(next(iter(layouts)))
        for index, line in enumerate(islice(read_lines(path), _MAX_TITLE_LINES)):
            for delimiter in _DELIMITERS:
                cells = next(csv.reader([line[:_MAX_HEADER_LENGTH]], delimiter=delimiter, skipinitialspace=True), [])
                header = list(map(normalize_column_name, cells))
                for layout in layouts:
                    missing = [name for name in layout if name not in header]
                    if not missing:
                        _require_unique_columns(header, f"{path}, line {index + 1}")
                        return cls(path, index, delimiter, header)
                    if len(layout) - len(missing) > best_match_count:
                        best_match_count, best_missing = len(layout) - len(missing), missing
        raise WmirError(f"{path} is not {description}: it has no column {', '.join(best_missing)}")

    def read_rows[T](
        self, convert: Callable[[dict[str, str]], T], row_suffixes: Collection[str] = ("",)
    ) -> Iterator[T]:
        """Yield `convert` of each row that is not blank. A `ValueError` becomes a `WmirError` with its line number.

        Every row has a cell that ends in one of `row_suffixes`. That tells paragraphs from rows after a stray quote.
        """
        csv.field_size_limit(MAX_LINE_LENGTH)
        lines = islice(read_lines(self.path), self.header_index + 1, None)
        reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True)
        column_count = len(self.header)
        try:
            for cells in reader:
                cells = [cell.strip() for cell in cells]
                if any("\n" in cell and self._contains_rows(cell, row_suffixes) for cell in cells):
                    raise ValueError('a " on an earlier line opens a cell that contains entire rows, up to this one')
                if any(cells[column_count:]):
                    raise ValueError(f"it has {len(cells)} cells, but the header names {column_count}")
                if any(cells):
                    yield convert(dict(zip(self.header, cells + [""] * column_count, strict=False)))
        except (ValueError, csv.Error) as error:
            line_number = self.header_index + 1 + reader.line_num
            raise WmirError(f"{self.path}, line {line_number}: {get_first_line(error)}") from error

    def _contains_rows(self, cell: str, row_suffixes: Collection[str]) -> bool:
        parts = (part for line in cell.lower().splitlines() for part in line.split(self.delimiter))
        has_suffix = any(part.strip().endswith(tuple(row_suffixes)) for part in parts)
        return has_suffix and cell.count(self.delimiter) >= len(self.header) - 1


def _require_unique_columns(header: list[str], location: str) -> None:
    if repeated := [name for name in header if name and header.count(name) > 1]:
        raise WmirError(f"{location}: the column {repeated[0]} appears twice")


def normalize_number(row: dict[str, str], column: str) -> str:
    """Return the cell in `column` with a point as its decimal separator. Raise `ValueError` if that is ambiguous."""
    cell = row[column]
    if re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", cell):
        raise ValueError(f"{column} is {cell}, whose comma may separate decimals or thousands; write it without")
    return cell.replace(",", ".")


def parse_number(row: dict[str, str], column: str) -> float:
    cell = normalize_number(row, column)
    try:
        return float(cell)
    except ValueError:
        raise ValueError(f"{column} must be a number, not {row[column][:60]!r}") from None


def read_lines(path: Path) -> Iterator[str]:
    """Yield the lines of a UTF-8 file, with their endings."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            for line in iter(partial(file.readline, MAX_LINE_LENGTH), ""):
                if len(line) == MAX_LINE_LENGTH:
                    raise WmirError(
                        f"{path} has a line of over {MAX_LINE_LENGTH:,} characters; a table needs one row per line"
                    )
                yield line
    except UnicodeDecodeError as error:
        raise WmirError(f'{path} is not UTF-8 text; save it as UTF-8 (in Excel, "CSV UTF-8")') from error
