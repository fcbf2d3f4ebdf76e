"""A task's part of the summaries, the report and the comparison. The base class serves any task."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, ClassVar

import pandas as pd

from wmir.metrics.scorer import MetricSpec
from wmir.metrics.summary import Summary, rank_rows
from wmir.report.comparison import Pair, RunComparison
from wmir.report.metric_tables import build_group_table, describe_interval
from wmir.report.plots import PlotWriter
from wmir.report.summary import describe_coverage, describe_inputs, describe_model_caveats, get_unit, has_older_scoring
from wmir.report.table import DECIMAL, TEXT, CellFormat, Column, Table
from wmir.results import Run

type PageContext = dict[str, Any]  # the variables of a template

_MAX_PAGE_ROWS = 200


class ReportRenderer:
    """Stateless, like a task.

    Attributes:
        report_template, comparison_template: The pages in `templates/`.
        file_names: The files that `render_run` adds to a run directory, other than plots.
        further_columns: Those that a sweep has for the values of `list_further_values`.
        older_rules: How the task was scored before the current `SCORING_VERSION`.
    """

    report_template: ClassVar[str] = "report.html"
    comparison_template: ClassVar[str] = "comparison.html"
    file_names: ClassVar[Sequence[str]] = ()
    further_columns: ClassVar[Sequence[Column]] = ()
    older_rules: ClassVar[str] = "those of an earlier release"

    def describe_run(self, run: Run) -> dict[str, str]:
        """Return every labelled field above a run's metrics."""
        fields = describe_inputs(run.record) | self.describe_options(run) | describe_coverage(run)
        if seconds := run.record.get("seconds_per_image"):
            fields["Time"] = f"{seconds:.3g} s per image on one device, without loading the model"
        fields |= self.describe_caveats(run)
        if has_older_scoring(run.record):
            fields["Rules"] = self.older_rules
        return {label: text for label, text in fields.items() if text}

    def describe_options(self, run: Run) -> dict[str, str]:
        """Return the fields for the task's options."""
        return {}

    def describe_caveats(self, run: Run) -> dict[str, str]:
        """Return the fields for what limits the meaning of the metrics. A comparison repeats them."""
        return describe_model_caveats(run)

    def describe_metrics(self, run: Run) -> dict[str, str]:
        """Return the fields for the overall metrics."""
        fields = {}
        for spec in run.task.scorer_class.metric_specs:
            interval = describe_interval(run.summary.intervals[spec.name], spec, get_unit(run))
            fields[spec.label] = f"{spec.format_value(run.summary.values[spec.name])} ({interval})"
        return fields

    def describe_test(self, base: Run, adapter: Run) -> dict[str, str]:
        """Return further fields for the test at the end of training."""
        return {}

    def build_results_table(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Return `results.csv`."""
        return rows

    def render_run(self, run: Run, directory: Path, plots: PlotWriter, images_option: str | None) -> PageContext:
        """Write the task's files and plots, and return its variables for `report_template`.

        `images_option` is the value of `--images`, for a page that prints a command.
        """
        return {"breakdowns": self.render_breakdowns(run, plots), "rows": _build_row_table(run)}

    def render_breakdowns(self, run: Run, plots: PlotWriter) -> list[Table]:
        """Write the plot of the first breakdown, and return the table of each."""
        scorer_class = run.task.scorer_class
        specs = scorer_class.metric_specs
        if column := scorer_class.get_main_group():
            summaries = {run.folder.absolute().name: run.summary}
            plots.plot_metric_by_group(summaries, specs[0], column, self.list_main_groups([run.summary], column))
        breakdowns = run.summary.breakdowns.items()
        return [build_group_table(column.capitalize(), groups, specs) for column, groups in breakdowns]

    def list_main_groups(self, summaries: Iterable[Summary], column: str | None) -> list[str]:
        """Return the groups of the scorer's first breakdown, in the order of display."""
        return list(dict.fromkeys(label for summary in summaries for label in summary.get_groups(column)))

    def list_run_properties(self, run: Run, is_older: bool) -> list[tuple[str, CellFormat, object]]:
        """Return the heading, format and value of each further column for `run` in a comparison's summary."""
        return []

    def list_further_values(self, run: Run) -> list[float | None]:
        """Return the value of each of `further_columns`, or None where `run` has none."""
        return []

    def list_seed_columns(self, specs: Sequence[MetricSpec]) -> list[Column]:
        """Return the columns for each metric's mean and sample deviation over seeds."""
        columns: list[Column] = []
        for spec in specs:
            columns += [(f"{spec.label}: mean", spec.format_value), (f"{spec.label}: deviation", spec.format_value)]
        return columns

    def render_comparison(self, comparison: RunComparison, plots: PlotWriter) -> PageContext:
        """Write the task's further plots, and return its variables for `comparison_template`."""
        return {}

    def render_pair(self, comparison: RunComparison, pair: Pair, images_option: str | None) -> PageContext:
        """Return the task's variables for one pair in `comparison_template`."""
        return {}


def _build_row_table(run: Run) -> Table:
    """Return the worst rows, with their references, their answer and their statistics."""
    statistic_columns = list(run.task.scorer_class.statistic_columns)
    text_columns = [column for column in run.rows if column not in ("environment", *statistic_columns)]
    rows = rank_rows(run.task.scorer_class, run.rows).head(_MAX_PAGE_ROWS)
    rows = rows[text_columns].map(str).join(rows[statistic_columns])
    columns = [(column.capitalize(), TEXT) for column in text_columns]
    columns += [(column.capitalize(), DECIMAL) for column in statistic_columns]
    return Table(columns, rows.itertuples(index=False))
