"""The part of the report for the task `keywords`: each image with its right, wrong and missed words."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from wmir.data.keywords.documents import split_prompt
from wmir.data.keywords.reader import describe_missing_documents
from wmir.data.keywords.words import CUTOFFS
from wmir.data.leakage import CONTENT_HASH
from wmir.metrics.keywords import split_keywords
from wmir.report.metric_tables import INTERVAL_HEADING
from wmir.report.pages import encode_thumbnail
from wmir.report.plots import PlotWriter
from wmir.report.renderer import PageContext, ReportRenderer
from wmir.report.table import COUNT, DECIMAL, IntervalFormat, Table
from wmir.results import Run
from wmir.terminal import escape_text

_MAX_CARDS = 300
_THUMBNAIL_SIDE = 256
_NAMES = ("precision", "recall", "f1")


class Card(NamedTuple):
    """A row. `words` are the best ones, each with whether it is right."""

    image: str
    image_url: str | None
    title: str
    caption: str
    words: list[tuple[str, bool]]
    missed_words: list[str]


class KeywordsRenderer(ReportRenderer):
    report_template = "keywords/report.html"
    further_columns = (
        ("Precision at 10", DECIMAL),
        ("Recall at 10", DECIMAL),
        ("F1 at 15", DECIMAL),
        ("F1 at 20", DECIMAL),
    )

    def describe_metrics(self, run: Run) -> dict[str, str]:
        fields = super().describe_metrics(run)
        lines = {}
        for cutoff in CUTOFFS:
            precision, recall = (DECIMAL(run.summary.values[f"{name}_at/{cutoff}"]) for name in _NAMES[:2])
            lines[f"F1 at {cutoff}"] = f"{fields[f'F1 at {cutoff}']}; precision {precision}, recall {recall}"
        return lines

    def describe_options(self, run: Run) -> dict[str, str]:
        return {"Text": describe_missing_documents(run.rows["prompt"])}

    def list_further_values(self, run: Run) -> list[float | None]:
        return [run.summary.values[name] for name in ("precision_at/10", "recall_at/10", "f1_at/15", "f1_at/20")]

    def build_results_table(self, rows: pd.DataFrame) -> pd.DataFrame:
        """A spreadsheet's cell may not hold an entire document, so only the title is kept."""
        titles = rows["prompt"].map(lambda prompt: split_prompt(prompt)[0]).astype("str")
        return rows.drop(columns=CONTENT_HASH).assign(prompt=titles).rename(columns={"prompt": "title"})

    def render_run(self, run: Run, directory: Path, plots: PlotWriter, images_option: str | None) -> PageContext:
        columns = [("Words", COUNT)]
        for name in _NAMES:
            columns += [(name.capitalize(), DECIMAL), (INTERVAL_HEADING, IntervalFormat(DECIMAL))]
        estimates = run.summary.values, run.summary.intervals
        rows = [
            [cutoff, *(values[f"{name}_at/{cutoff}"] for name in _NAMES for values in estimates)] for cutoff in CUTOFFS
        ]
        return {"metric_table": Table(columns, rows), "cards": list(_build_cards(run)), "cutoff": CUTOFFS[0]}


def _build_cards(run: Run) -> Iterator[Card]:
    """Yield evenly spaced rows, from the lowest precision to the highest."""
    rows = run.rows.sort_values(["precision_at_10", "recall_at_10"], kind="stable")
    indices = np.linspace(0, len(rows) - 1, min(len(rows), _MAX_CARDS)).round().astype(int)
    for row in rows.iloc[indices].itertuples():
        words, expected = split_keywords(row.text)[: CUTOFFS[0]], row.keywords.split()
        yield Card(
            image=escape_text(row.image),
            image_url=encode_thumbnail(run.image_directory / row.image, _THUMBNAIL_SIDE),
            title=escape_text(split_prompt(row.prompt)[0]),
            caption=escape_text(row.caption),
            words=[(escape_text(word), word in expected) for word in words],
            missed_words=[word for word in expected if word not in words],
        )
