"""A sweep's table, plot and page: one row per method and dataset, over its seeds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, stdev

import pandas as pd

from wmir.metrics.paired import Difference, compare_rows, correct_p_values, hash_row_keys, pair_rows
from wmir.metrics.scorer import MetricSpec, Scorer
from wmir.metrics.summary import Summary, summarize_rows
from wmir.report.metric_tables import INTERVAL_HEADING
from wmir.report.pages import write_page
from wmir.report.plots import COLORS, PlotWriter, add_legend
from wmir.report.registry import get_renderer
from wmir.report.table import COUNT, RATIO, TEXT, Column, IntervalFormat, Table, format_p_value
from wmir.results import Run
from wmir.runs.files import write_text
from wmir.terminal import escape_text

PAGE = "sweep.html"

type RunsBySeed = Mapping[int | None, Run]

_MAX_LABEL_LENGTH = 40


@dataclass(frozen=True)
class MethodResult:
    """A method's `runs` on one dataset, the `summary` of all their rows, and its `difference` from the baseline."""

    method: str
    dataset: str
    runs: RunsBySeed
    summary: Summary
    difference: Difference | None
    paired_row_count: int | None


def summarize_methods(runs: Mapping[tuple[str, str], RunsBySeed], baseline: str) -> list[MethodResult]:
    """`runs` are by method and dataset. Seeds are pooled, and an environment is one unit in all of them."""
    results = []
    for (method, dataset), method_runs in runs.items():
        scorer_class = next(iter(method_runs.values())).task.scorer_class
        rows, repeat_factor = _pool_rows(scorer_class, [run.rows for run in method_runs.values()])
        summary = summarize_rows(scorer_class, rows, repeat_factor)
        baseline_runs = {} if method == baseline else runs.get((baseline, dataset), {})
        difference, row_count = _compare_seeds(scorer_class, baseline_runs, method_runs)
        results.append(MethodResult(method, dataset, method_runs, summary, difference, row_count))
    datasets = list(dict.fromkeys(result.dataset for result in results))
    return sorted(results, key=lambda result: datasets.index(result.dataset))


def build_sweep_table(results: Sequence[MethodResult], spec: MetricSpec) -> Table:
    """Holm's method corrects over all the tests in the table. A column without any value is omitted."""
    tests = {index: result.difference for index, result in enumerate(results) if result.difference}
    p_values = {index: test.p_value for index, test in tests.items() if test.p_value is not None}
    corrected_p_values = dict(zip(p_values, correct_p_values(list(p_values.values())), strict=True))
    columns: list[Column] = [
        *(("Dataset", TEXT), ("Method", TEXT), ("Seeds", COUNT), ("Rows", COUNT), (spec.label, spec.format_value)),
        ("Deviation", lambda value: spec.format_difference(value).removeprefix("+")),
        (INTERVAL_HEADING, IntervalFormat(spec.format_value)),
        *(("Seconds per image", "{:.3g}".format), ("Passes", RATIO), ("Paired rows", COUNT)),
        *(("Difference", spec.format_difference), ("Its interval", IntervalFormat(spec.format_difference))),
        ("Corrected p", format_p_value),
    ]
    renderer = get_renderer(next(iter(results[0].runs.values())).task.name)
    columns += renderer.further_columns
    rows = []
    for index, result in enumerate(results):
        runs, test = list(result.runs.values()), tests.get(index)
        values = [run.summary.values[spec.name] for run in runs]
        row_count = result.summary.row_count / len(runs)
        paired_row_count = (result.paired_row_count or 0) / len(runs)
        rows.append(
            [
                *(result.dataset, result.method, len(runs), round(row_count), fmean(values)),
                stdev(values) if len(runs) > 1 else None,
                result.summary.intervals[spec.name],
                _average([run.record.get("seconds_per_image") for run in runs]),
                _average([run.record.get("passes_per_image") for run in runs]),
                None if result.paired_row_count in (None, result.summary.row_count) else round(paired_row_count),
                *((test.difference, test.interval) if test else (None, None)),
                corrected_p_values.get(index),
                *map(_average, zip(*map(renderer.list_further_values, runs), strict=True)),
            ]
        )
    kept = [index for index in range(len(columns)) if any(row[index] is not None for row in rows)]
    return Table([columns[index] for index in kept], ([row[index] for index in kept] for row in rows))


def write_sweep_report(
    directory: Path, title: str, results: Sequence[MethodResult], table: Table, baseline: str, notes: Sequence[str]
) -> Path:
    """Write the table's files, the plot and the page. Return the plot's PNG."""
    spec = next(iter(results[0].runs.values())).task.scorer_class.metric_specs[0]
    table.write_files(directory, "sweep")
    if notes:
        note_table = Table({"Note": TEXT}, ([note] for note in notes))
        write_text(directory / "sweep.md", f"{table.format_markdown()}\n{note_table.format_markdown()}")
    plots = PlotWriter(directory)
    _plot_methods(plots, results, spec)
    write_page(
        directory / PAGE, "sweep.html", title=title, table=table, baseline=baseline, notes=notes, plots=plots.data_urls
    )
    return Path("plots", "methods.png")


def _compare_seeds(
    scorer_class: type[Scorer], before: RunsBySeed, after: RunsBySeed
) -> tuple[Difference | None, int | None]:
    """Runs pair by seed. Those that were scored by different rules do not pair."""
    pairs = [
        pair_rows(scorer_class, before[seed].rows, run.rows)
        for seed, run in after.items()
        if seed in before and before[seed].scoring == run.scoring
    ]
    if not any(len(rows) for rows, _ in pairs):
        return None, None
    before_rows, repeat_factor = _pool_rows(scorer_class, [rows for rows, _ in pairs])
    after_rows = pd.concat([rows for _, rows in pairs], ignore_index=True)
    summary = compare_rows(scorer_class, before_rows, after_rows, repeat_factor=repeat_factor)
    return summary.main_difference, summary.row_count


def _pool_rows(scorer_class: type[Scorer], tables: Sequence[pd.DataFrame]) -> tuple[pd.DataFrame, float]:
    """Return the rows of all `tables`, and their number over that of the distinct ones."""
    distinct_count = len(set().union(*hash_row_keys(scorer_class, tables)))
    return pd.concat(tables, ignore_index=True), sum(map(len, tables)) / distinct_count


def _average(values: Sequence[float | None]) -> float | None:
    known_values = [value for value in values if value is not None]
    return fmean(known_values) if known_values else None


def _plot_methods(plots: PlotWriter, results: Sequence[MethodResult], spec: MetricSpec) -> None:
    methods = list(dict.fromkeys(result.method for result in results))
    datasets = list(dict.fromkeys(result.dataset for result in results))
    scale, unit = (100, " (%)") if spec.is_binary else (1, "")
    handles = {}
    with plots.create_plot("methods", spec.label + unit, "") as axes:
        for result in results:
            index = datasets.index(result.dataset)
            y = methods.index(result.method) + 0.6 * ((index + 0.5) / len(datasets) - 0.5)
            color, marker = COLORS[index % len(COLORS)], "osD^v"[index % 5]
            if interval := result.summary.intervals[spec.name]:
                axes.plot([scale * bound for bound in interval], [y, y], color=color)
            value = fmean(run.summary.values[spec.name] for run in result.runs.values())
            [handles[result.dataset]] = axes.plot(scale * value, y, marker, color=color, clip_on=False)
        labels = [escape_text(method)[:_MAX_LABEL_LENGTH] for method in methods]
        axes.set(yticks=range(len(methods)), yticklabels=labels, ylim=(len(methods) - 0.5, -0.5))
        axes.set_xlim(0, scale if spec.is_binary else None)
        left = 0.04 + 0.0125 * max(map(len, labels))
        axes.set_position((left, 0.125, 0.96 - left, 0.77))
        add_legend(axes, handles.values(), handles)
