"""One table, formatted for a terminal, a spreadsheet, Markdown or LaTeX. Each format escapes its texts."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from tabulate import tabulate

from wmir.runs.files import write_text
from wmir.runs.tables import write_csv
from wmir.terminal import escape_text

type CellFormat = Callable[[Any], str]
type Column = tuple[str, CellFormat]  # a heading and the format of its cells

TEXT: CellFormat = str
COUNT: CellFormat = "{:,.0f}".format
PERCENT: CellFormat = "{:.1%}".format
PRECISE_PERCENT: CellFormat = "{:.2%}".format
DECIMAL: CellFormat = "{:.3f}".format
RATIO: CellFormat = "{:.1f}".format

_MARKDOWN_SPECIAL = re.compile(r"([\\`*_\[\]<>|&~$:@#!])")
_LATEX_ESCAPES = str.maketrans(
    {char: f"\\{char}" for char in "&%$#_{}"}
    | {char: f"{{{char}}}" for char in "[]*"}  # after the end of a row, they would be its arguments
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)


def format_p_value(value: float) -> str:
    return "<0.001" if value < 0.001 else f"{value:.3f}"


@dataclass(frozen=True)
class IntervalFormat:
    """Formats both bounds of an interval with `bound_format`."""

    bound_format: CellFormat

    def __call__(self, bounds: list[float]) -> str:
        return " to ".join(map(self.bound_format, bounds))


class Table:
    """Columns and rows of values. None is a missing value."""

    def __init__(self, columns: Mapping[str, CellFormat] | Iterable[Column], rows: Iterable[Iterable[Any]]) -> None:
        self.columns = list(columns.items() if isinstance(columns, Mapping) else columns)
        self.rows = [list(row) for row in rows]

    @property
    def headings(self) -> list[str]:
        return [escape_text(heading) for heading, _ in self.columns]

    @property
    def numeric_mask(self) -> list[bool]:
        return [cell_format is not TEXT for _, cell_format in self.columns]

    def format_cells(self) -> list[list[str]]:
        return [
            [
                "-" if value is None else escape_text(cell_format(value))
                for value, (_, cell_format) in zip(row, self.columns, strict=True)
            ]
            for row in self.rows
        ]

    def get_sort_keys(self) -> list[list[Any]]:
        """Return the value by which each cell sorts. For an interval, that is its lower bound."""
        return [[value[0] if isinstance(value, list) else value for value in row] for row in self.rows]

    def format_text(self) -> str:
        return self._format_layout("plain", str)

    def format_markdown(self) -> str:
        return self._format_layout("pipe", lambda cell: _MARKDOWN_SPECIAL.sub(r"\\\1", cell)) + "\n"

    def format_latex(self) -> str:
        """Return a `tabular` for the booktabs package. tabulate's own escaping omits brackets and bars."""
        header, *body = (
            " & ".join(cell.translate(_LATEX_ESCAPES) for cell in row) + r" \\"
            for row in (self.headings, *self.format_cells())
        )
        alignments = "".join("r" if is_numeric else "l" for is_numeric in self.numeric_mask)
        lines = [rf"\begin{{tabular}}{{{alignments}}}", r"\toprule", header, r"\midrule", *body, r"\bottomrule"]
        return "\n".join([*lines, r"\end{tabular}", ""])

    def build_dataframe(self) -> pd.DataFrame:
        """Return the unrounded values, with rates from 0 to 1 and an interval in two columns."""
        series = []
        for index, (heading, cell_format) in enumerate(self.columns):
            values = [row[index] for row in self.rows]
            if isinstance(cell_format, IntervalFormat):
                series.append(pd.Series([value and value[0] for value in values], name=f"{heading} low"))
                series.append(pd.Series([value and value[1] for value in values], name=f"{heading} high"))
            else:
                series.append(pd.Series(values, name=heading, dtype={TEXT: "str", COUNT: "Int64"}.get(cell_format)))
        return pd.concat(series, axis=1)

    def write_files(self, directory: Path, name: str) -> None:
        """Write `name.csv`, `name.md` and `name.tex`."""
        write_csv(directory / f"{name}.csv", self.build_dataframe())
        write_text(directory / f"{name}.md", self.format_markdown())
        write_text(directory / f"{name}.tex", self.format_latex())

    def _format_layout(self, table_format: str, escape: Callable[[str], str]) -> str:
        return tabulate(
            [list(map(escape, row)) for row in self.format_cells()],
            list(map(escape, self.headings)),
            table_format,
            disable_numparse=True,
            colalign=["right" if is_numeric else "left" for is_numeric in self.numeric_mask] if self.rows else None,
        )
