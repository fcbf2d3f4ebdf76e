"""`wmir compare`: from runs of one task to a directory of tables, plots and one page."""

from dataclasses import dataclass
from pathlib import Path

from wmir.data.names import match_names
from wmir.data.splits import get_environment_noun
from wmir.errors import WmirError
from wmir.hashing import hash_json
from wmir.metrics.scorer import Category
from wmir.report.comparison import Pair, RunComparison
from wmir.report.comparison_tables import ComparisonTables
from wmir.report.loading import load_runs, name_runs
from wmir.report.metric_tables import describe_difference
from wmir.report.output import stage_output
from wmir.report.pages import write_page
from wmir.report.plots import PlotWriter
from wmir.report.registry import get_renderer
from wmir.report.renderer import ReportRenderer
from wmir.report.summary import format_fields, get_unit
from wmir.report.table import Table
from wmir.results import read_scoring_settings
from wmir.runs.directory import FORMAT_VERSION
from wmir.runs.files import write_json
from wmir.settings import CompareSettings
from wmir.terminal import escape_text, format_count

PAGE = "comparison.html"
METRICS = "comparison.json"

_MAX_NAMED_GROUPS = 8


@dataclass(frozen=True)
class CompareResult:
    """The `comparison`, the `tables` in `directory` by file name, and the value of `--entity`."""

    directory: Path
    comparison: RunComparison
    tables: dict[str, Table]
    entity: str | None

    def summary(self) -> str:
        """Return the text for a terminal."""
        notes = "\n".join(escape_text(f"Note: {note}") for note in self.comparison.notes)
        sections = [notes, self.tables["summary"].format_text()]
        for pair in self.comparison.pairs:
            heading = f"{escape_text(pair.title)}: {_describe_difference(self.comparison, pair)}"
            sections.append(f"{heading}\n{format_fields(_describe_pair(self.comparison, pair))}")
        if "seeds" in self.tables:
            sections.append(f"Over seeds\n{self.tables['seeds'].format_text()}")
        if self.entity:
            sections.append(f"{escape_text(self.entity)}\n{self.tables['entity'].format_text()}")
        sections.append(escape_text(f"Tables are in {self.directory}. The page is {self.directory / PAGE}"))
        return "\n\n".join(filter(None, sections))


def compare(settings: CompareSettings) -> CompareResult:
    """Score the runs with the same settings, restrict them to their common rows, and test each against the first."""
    paths = [Path(name).expanduser() for name in settings.runs]
    names = settings.names or name_runs(paths)
    comparison = RunComparison(dict(zip(names, load_runs(settings.runs, settings, allows_tables=True), strict=True)))
    renderer, category = get_renderer(comparison.task.name), comparison.task.scorer_class.category
    comparison.notes += _list_run_notes(comparison, renderer, has_explicit_threshold=settings.threshold is not None)

    table_builder, entity = ComparisonTables(comparison, renderer), None
    if settings.entity:
        if not category or category.column != "entity":
            raise WmirError(f"--entity does not apply to the task {comparison.task.name}")
        entity = match_names([settings.entity], table_builder.list_category_values(), "entity")[0]
    tables = table_builder.build_tables(entity)

    default_path = f"runs/comparison-{hash_json([str(path.absolute()) for path in paths])[:8]}"
    output_directory = Path(settings.out or default_path).expanduser()
    with stage_output(output_directory, "compare") as staging_directory:
        for name, table in tables.items():
            table.write_files(staging_directory, name)
        plots = PlotWriter(staging_directory)
        _plot_main_metric(comparison, renderer, plots)
        context = renderer.render_comparison(comparison, plots)
        pairs = [
            {
                "title": pair.title,
                "headline": _describe_difference(comparison, pair),
                "fields": _describe_pair(comparison, pair),
                "groups": table_builder.build_group_differences(pair),
                "categories": table_builder.build_category_differences(pair),
                **renderer.render_pair(comparison, pair, settings.images),
            }
            for pair in comparison.pairs
        ]
        write_page(
            staging_directory / PAGE,
            renderer.comparison_template,
            title=" · ".join(names),
            notes=comparison.notes,
            spec=comparison.task.scorer_class.metric_specs[0],
            category=category,
            entity=entity,
            tables=tables,
            plots=plots.data_urls,
            pairs=pairs,
            **context,
        )
        _write_metrics(staging_directory / METRICS, comparison)
    return CompareResult(output_directory, comparison, tables, entity)


def _list_run_notes(comparison: RunComparison, renderer: ReportRenderer, has_explicit_threshold: bool) -> list[str]:
    notes = []
    if comparison.older_names:
        notes.append(f"Only for {', '.join(comparison.older_names)}, the rules are {renderer.older_rules}.")
    for name, run in comparison.runs.items():
        notes += [f"{name}: {caveat}." for caveat in renderer.describe_caveats(run).values()]
        if not has_explicit_threshold and run.folder.is_dir():
            stored_threshold = read_scoring_settings(run.folder).threshold
            if stored_threshold != run.scoring.threshold:
                notes.append(f"{name} is scored again at IoU {run.scoring.threshold:g}, not at {stored_threshold:g}.")
    return notes


def _plot_main_metric(comparison: RunComparison, renderer: ReportRenderer, plots: PlotWriter) -> None:
    scorer_class = comparison.task.scorer_class
    summaries = {
        comparison.get_label(name): summary for name, summary in comparison.summaries.items() if name in comparison.rows
    }
    if summaries and (column := scorer_class.get_main_group()):
        labels = renderer.list_main_groups(summaries.values(), column)
        plots.plot_metric_by_group(summaries, scorer_class.metric_specs[0], column, labels)


def _write_metrics(path: Path, comparison: RunComparison) -> None:
    runs = {name: run.metrics | comparison.summaries[name].to_json() for name, run in comparison.runs.items()}
    pairs = [{"before": pair.before, "after": pair.after} | pair.summary.to_json() for pair in comparison.pairs]
    write_json(path, {"format_version": FORMAT_VERSION, "notes": comparison.notes, "runs": runs, "pairs": pairs})


def _get_pair_unit(comparison: RunComparison, pair: Pair) -> str:
    return get_environment_noun(pair.after_rows, get_unit(comparison.runs[pair.after]))


def _describe_difference(comparison: RunComparison, pair: Pair) -> str:
    spec = comparison.task.scorer_class.metric_specs[0]
    return describe_difference(pair.summary.main_difference, spec, _get_pair_unit(comparison, pair))


def _describe_pair(comparison: RunComparison, pair: Pair) -> dict[str, str]:
    summary, unit = pair.summary, _get_pair_unit(comparison, pair)
    fields = {
        "Shared": f"{format_count(summary.row_count, 'row')} of {format_count(summary.environment_count, unit)}; "
        f"{summary.gained_count:,} gained, {summary.lost_count:,} lost"
    }
    if category := comparison.task.scorer_class.category:
        fields |= _describe_verdicts(pair, category, unit)
    return fields


def _describe_verdicts(pair: Pair, category: Category, unit: str) -> dict[str, str]:
    groups = pair.summary.breakdowns[category.column]
    ranked_labels = sorted(groups, key=lambda label: -abs(groups[label].main_difference.difference))
    fields = {}
    for verdict in ("improved", "worse", "inconclusive", "untested"):
        labels = [label for label in ranked_labels if groups[label].verdict == verdict]
        text = f"{len(labels):,} {category.column if len(labels) == 1 else category.plural}"
        if verdict == "untested":
            text = f"{text}, in too few {unit}s" if labels else ""
        elif labels and verdict != "inconclusive":
            text += f": {', '.join(labels[:_MAX_NAMED_GROUPS])}{', ...' if len(labels) > _MAX_NAMED_GROUPS else ''}"
        if text:
            fields[verdict.capitalize()] = text
    return fields
