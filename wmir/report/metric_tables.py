"""Table columns and sentences for the metrics of any task."""

from collections.abc import Mapping, Sequence

from wmir.metrics.intervals import MIN_ENVIRONMENTS, Interval
from wmir.metrics.paired import Difference
from wmir.metrics.scorer import MetricSpec
from wmir.metrics.summary import Summary
from wmir.report.table import COUNT, TEXT, Column, IntervalFormat, Table, format_p_value

INTERVAL_HEADING = "95% interval"


def list_metric_columns(specs: Sequence[MetricSpec]) -> list[Column]:
    """Return the columns of the row count, the first metric with its interval, and the other metrics."""
    main_column, *other_columns = ((spec.short_label or spec.label, spec.format_value) for spec in specs)
    return [("Rows", COUNT), main_column, (INTERVAL_HEADING, IntervalFormat(specs[0].format_value)), *other_columns]


def list_metric_values(summary: Summary | None, specs: Sequence[MetricSpec]) -> list[object]:
    """Return the values of `summary` in `list_metric_columns`."""
    if summary is None:
        return [None] * (len(specs) + 2)
    main_value, *other_values = (summary.values[spec.name] for spec in specs)
    return [summary.row_count, main_value, summary.intervals[specs[0].name], *other_values]


def build_group_table(heading: str, groups: Mapping[str, Summary], specs: Sequence[MetricSpec]) -> Table:
    rows = ([label, *list_metric_values(group, specs)] for label, group in groups.items())
    return Table([(heading, TEXT), *list_metric_columns(specs)], rows)


def describe_interval(interval: Interval | None, spec: MetricSpec, unit: str) -> str:
    """`unit` is the noun for an environment."""
    if not interval:
        return f"no interval below {MIN_ENVIRONMENTS} {unit}s"
    return f"{INTERVAL_HEADING} {IntervalFormat(spec.format_value)(interval)}"


def describe_difference(difference: Difference, spec: MetricSpec, unit: str) -> str:
    test = describe_interval(None, spec, unit)
    if difference.interval and difference.p_value is not None:
        p_value = format_p_value(difference.p_value)
        relation = p_value.replace("<", "< ") if "<" in p_value else f"= {p_value}"
        test = f"{INTERVAL_HEADING} {IntervalFormat(spec.format_difference)(difference.interval)}, p {relation}"
    noun = "points" if spec.is_binary else f"in {spec.label}"
    return f"{spec.format_difference(difference.difference)} {noun}, paired ({test})"
