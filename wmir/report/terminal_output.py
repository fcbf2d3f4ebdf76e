"""What `evaluate`, `report` and `train` print."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from wmir.metrics.scorer import Category, MetricSpec
from wmir.metrics.summary import Summary
from wmir.report.metric_tables import INTERVAL_HEADING, build_group_table, describe_difference
from wmir.report.registry import get_renderer
from wmir.report.summary import describe_coverage, describe_tuning, format_fields, get_unit
from wmir.report.table import COUNT, TEXT, IntervalFormat, Table
from wmir.results import Run, TrainingResult, describe_regression
from wmir.runs.directory import REPORT
from wmir.terminal import escape_text, format_count

_RANKED_GROUP_COUNT = 5
_MIN_RANKED_ROWS = 10


def format_run(run: Run, report_directory: Path | None = None) -> str:
    """Return the summary of `run`, whose report is in `report_directory` or else in the run's directory."""
    renderer, scorer_class = get_renderer(run.task.name), run.task.scorer_class
    fields = renderer.describe_run(run)
    if run.reuses_all_answers:
        fields["Answers"] = "no model was run: all are stored from an earlier command"
    fields |= renderer.describe_metrics(run)

    groups_by_heading: dict[str, Mapping[str, Summary]] = {}
    column, category = scorer_class.get_main_group(), scorer_class.category
    if column and not (category and category.column == column):
        groups_by_heading[column.capitalize()] = run.summary.get_groups(column)
    if category:
        groups_by_heading |= _rank_groups(run.summary, category, scorer_class.metric_specs[0])
    tables = [
        build_group_table(heading, groups, scorer_class.metric_specs).format_text()
        for heading, groups in groups_by_heading.items()
    ]
    directory = report_directory or run.folder
    footer = escape_text(f"Results are in {directory}. The report is {directory / REPORT}")
    return "\n\n".join([format_fields(fields), *tables, footer])


def format_training(result: TrainingResult) -> str:
    """Return the best validation and, where there was a test, the trained model beside any base model."""
    spec, history = result.task.scorer_class.metric_specs[0], result.history
    fields = {}
    if history.steps:
        best_step, last_step = history.find_best_step(), max(history.steps)
        validation = f"{spec.format_value(history.get_main_metric(best_step))} at step {best_step:,} of {last_step:,}"
        if history.is_validated(0):
            validation = f"{spec.format_value(history.get_main_metric(0))} before training, {validation}"
        fields["Validation"] = f"{validation}, which is kept"
        fields["Warning"] = describe_regression(history.summarize_validation(), spec)
    fields["Tuning"] = describe_tuning(result.tuning, spec)
    tables = []
    if trained := result.adapter:
        renderer, unit = get_renderer(result.task.name), get_unit(trained)
        environments = format_count(trained.summary.environment_count or 0, unit)
        fields["Test"] = f"{format_count(trained.summary.row_count, 'row')} of {environments}"
        coverage = describe_coverage(trained)
        fields |= {label: coverage.get(label, "") for label in ("Left out", "Skipped")}
        if result.base and result.comparison:
            fields |= renderer.describe_test(result.base, trained)
            fields["Difference"] = describe_difference(result.comparison.main_difference, spec, unit)
        else:
            fields |= renderer.describe_caveats(trained) | renderer.describe_metrics(trained)
        if result.base or result.task.scorer_class.get_main_group():
            tables.append(_build_test_table(list(filter(None, [result.base, trained])), spec).format_text())
    if result.retention:
        base, _, comparison = result.retention
        difference = comparison.main_difference
        fields["Retention"] = (
            f"{spec.format_value(difference.before)} before and {spec.format_value(difference.after)} after, on "
            f"{format_count(comparison.row_count, 'row')} of {base.record['data']['root']}"
        )
        if left_out := describe_coverage(base).get("Left out"):
            fields["Retention"] += f", without {left_out}"
        fields[""] = describe_difference(difference, spec, get_unit(base))
    return "\n\n".join([format_fields(fields), *tables, escape_text(f"The checkpoint is {result.directory}")])


def _build_test_table(runs: Sequence[Run], spec: MetricSpec) -> Table:
    """A run's directory is named for its role."""
    column = runs[0].task.scorer_class.get_main_group()
    rows = []
    for groups in zip(*([("all", run.summary), *run.summary.get_groups(column).items()] for run in runs), strict=True):
        label, first_group = groups[0]
        estimates = [values[spec.name] for _, group in groups for values in (group.values, group.intervals)]
        rows.append([label, first_group.row_count, *estimates])
    columns = [((column or "group").capitalize(), TEXT), ("Rows", COUNT)]
    for run in runs:
        columns.append((run.folder.name.capitalize(), spec.format_value))
        columns.append((INTERVAL_HEADING, IntervalFormat(spec.format_value)))
    return Table(columns, rows)


def _rank_groups(summary: Summary, category: Category, spec: MetricSpec) -> dict[str, Mapping[str, Summary]]:
    """Return the best and the worst groups. A rare group ranks by chance, so it is omitted if enough others remain."""
    groups = summary.get_groups(category.column)
    frequent_groups = {label: group for label, group in groups.items() if group.row_count >= _MIN_RANKED_ROWS}
    if len(frequent_groups) >= 2 * _RANKED_GROUP_COUNT:
        groups = frequent_groups
    best = sorted(groups.items(), key=lambda item: (-item[1].values[spec.name], -item[1].row_count))
    if len(best) <= 2 * _RANKED_GROUP_COUNT:
        return {category.column.capitalize(): dict(best)}
    worst = sorted(best[_RANKED_GROUP_COUNT:], key=lambda item: (item[1].values[spec.name], -item[1].row_count))
    return {
        f"Best {category.plural}": dict(best[:_RANKED_GROUP_COUNT]),
        f"Worst {category.plural}": dict(worst[:_RANKED_GROUP_COUNT]),
    }
