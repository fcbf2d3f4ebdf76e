"""Plots of match rates, of recall against false alarms, and of a dataset's box areas."""

from collections.abc import Mapping
from itertools import cycle

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from wmir.metrics.grounding.presence import PresenceMetrics
from wmir.report.plots import COLORS, PlotWriter, add_legend, shorten_label

_LINE_STYLES = ("-", "--", "-.", ":")
_DECIMAL_FORMATTER = FuncFormatter(lambda value, _: f"{value:g}")
_MAX_LABELLED_POINTS = 30
_POINT_FONT_SIZE = 6


def plot_rate_by_area(plots: PlotWriter, rows: pd.DataFrame) -> None:
    """Draw the study's plot: one point per entity, coloured by its row count."""
    entities = rows.groupby("entity").agg(rows=("match", "size"), rate=("match", "mean"), area=("area", "mean"))
    entities = entities[entities["area"] > 0].sort_values("rows", ascending=False, kind="stable")
    if entities.empty:
        return
    x, y = entities["area"] * 100, entities["rate"] * 100
    norm = LogNorm(1, max(entities["rows"].max(), 10))
    with plots.create_plot("match_rate_by_area", "Mean box area (% of the image)", "Match rate (%)") as axes:
        points = axes.scatter(x, y, c=entities["rows"], norm=norm, edgecolors="black", linewidths=0.4)
        colorbar = axes.figure.colorbar(points, label="Rows", format=_DECIMAL_FORMATTER, fraction=0.05, pad=0.02)
        colorbar.minorticks_off()
        axes.set(xlim=(min(x.min() / 1.5, x.max() / 10), x.max() * 3), ylim=(-4, 106))
        _set_log_scale(axes)
        _label_points(axes, entities.index[:_MAX_LABELLED_POINTS], np.column_stack([x, y])[:_MAX_LABELLED_POINTS])


def plot_rate_by_threshold(plots: PlotWriter, rows_by_name: Mapping[str, pd.DataFrame], threshold: float) -> None:
    """Draw one curve for each set of scored rows."""
    thresholds = np.arange(100) / 100
    with plots.create_plot("match_rate_by_threshold", "IoU threshold", "Match rate (%)") as axes:
        for rows, color, line_style in zip(rows_by_name.values(), cycle(COLORS), cycle(_LINE_STYLES)):
            miss_counts = np.searchsorted(np.sort(rows["best_iou"]), thresholds, side="right")
            axes.plot(thresholds, 100 * (1 - miss_counts / len(rows)), line_style, color=color)
        add_legend(axes, axes.lines, rows_by_name)
        axes.axvline(threshold, color="grey", linewidth=0.8)
        axes.set(xlim=(0, 1), ylim=(0, 102))


def plot_presence_curve(plots: PlotWriter, metrics: PresenceMetrics) -> None:
    """Draw recall against false alarms over the thresholds, and the point at the model's threshold."""
    curve = pd.DataFrame(metrics["curve"])
    with plots.create_plot("recall_by_false_alarms", "False alarms (% of the absent queries)", "Recall (%)") as axes:
        axes.plot(100 * curve["false_alarm_rate"], 100 * curve["recall"], ".-", color=COLORS[0])
        axes.plot(100 * metrics["false_alarm_rate"], 100 * metrics["recall"], "D", color=COLORS[4], clip_on=False)
        add_legend(axes, axes.lines, ["other thresholds", "the model's threshold"])
        axes.set_xscale("symlog", linthresh=1, linscale=0.5)
        axes.set(xlim=(0, 100), ylim=(0, 102), xticks=[0, 1, 2, 5, 10, 20, 50, 100])
        axes.xaxis.set_major_formatter(_DECIMAL_FORMATTER)


def plot_areas(plots: PlotWriter, areas: pd.Series, bucket_bounds: Mapping[str, float]) -> None:
    """Draw the histogram of `areas`, with the bounds of the size buckets."""
    percentages = areas[areas > 0] * 100
    bins = np.geomspace(min([0.01, *percentages.nsmallest(1)]), 100, 41).tolist()
    with plots.create_plot("sizes", "Box area (% of the image)", "Rows") as axes:
        axes.hist(percentages, bins, color=COLORS[0])
        _set_log_scale(axes)
        for name, bound in bucket_bounds.items():
            axes.axvline(bound * 100, color="black", linewidth=0.8)
            axes.text(bound * 90, 1.01, name, ha="right", va="bottom", transform=axes.get_xaxis_transform())


def _set_log_scale(axes: Axes) -> None:
    axes.set_xscale("log")
    axes.xaxis.set(
        major_formatter=_DECIMAL_FORMATTER, minor_formatter=NullFormatter(), minor_locator=LogLocator(subs=(2, 5))
    )


def _label_points(axes: Axes, names: pd.Index, points: np.ndarray) -> None:
    """Label each point whose label would not overlap an earlier one."""
    em = _POINT_FONT_SIZE * axes.figure.dpi / 72
    occupied: list[tuple[float, float, float]] = []  # each label's left, right and baseline, in pixels
    for label, point, (left, y) in zip(
        map(shorten_label, names), points, axes.transData.transform(points), strict=True
    ):
        right = left + (0.6 * len(label) + 1) * em
        if not any(start < right and left < end and abs(other_y - y) < 1.2 * em for start, end, other_y in occupied):
            occupied.append((left, right, y))
            axes.annotate(label, point, (3, 3), textcoords="offset points", fontsize=_POINT_FONT_SIZE)
