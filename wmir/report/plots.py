"""Plots, as PDF for a paper and as PNG for a page."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from wmir.metrics.scorer import MetricSpec
from wmir.metrics.summary import Summary
from wmir.report.pages import encode_data_url
from wmir.runs.directory import PLOTS
from wmir.runs.files import replace_atomically
from wmir.terminal import escape_text

COLORS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#D55E00", "#56B4E9", "#000000")

# Names are never parsed as formulas, and publishers require TrueType fonts.
_STYLE = {"text.parse_math": False, "text.usetex": False, "pdf.fonttype": 42, "font.size": 9, "axes.axisbelow": True}
_HATCHES = ("", "//", "..", "xx", "\\\\")
_MAX_LABEL_LENGTH = 24
_BAR_GROUP_WIDTH = 0.8


class PlotWriter:
    """Writes plots into the `plots/` of `directory`.

    Attributes:
        data_urls: Each plot so far, by name, for a page to embed.
    """

    def __init__(self, directory: Path) -> None:
        self._directory = directory / PLOTS
        self._directory.mkdir(exist_ok=True)
        self.data_urls: dict[str, str] = {}

    @contextmanager
    def create_plot(self, name: str, x_label: str, y_label: str) -> Iterator[Axes]:
        """Yield the axes to draw on, and then write the plot."""
        with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
            figure = Figure(figsize=(5.5, 3.7), dpi=200)
            axes = figure.add_axes((0.11, 0.125, 0.8, 0.77), xlabel=x_label, ylabel=y_label)
            axes.grid(alpha=0.25)
            axes.spines[["top", "right"]].set_visible(False)
            yield axes
            for file_format, metadata in (("pdf", {"CreationDate": None}), ("png", {})):
                with replace_atomically(self._directory / f"{name}.{file_format}") as temporary_path:
                    figure.savefig(temporary_path, format=file_format, metadata=metadata)
        self.data_urls[name] = encode_data_url((self._directory / f"{name}.png").read_bytes(), "png")

    def plot_metric_by_group(
        self, summaries: Mapping[str, Summary], spec: MetricSpec, column: str, labels: Sequence[str]
    ) -> None:
        """Plot each run's metric with its interval, overall and for those of the groups `labels` that any run has."""
        labels = [label for label in labels if any(label in run.get_groups(column) for run in summaries.values())]
        scale, unit = (100, " (%)") if spec.is_binary else (1, "")
        width, bars = _BAR_GROUP_WIDTH / len(summaries), []
        name = f"{spec.name.replace('/', '_')}_by_{column}"
        with self.create_plot(name, column.capitalize(), spec.label + unit) as axes:
            for index, (summary, color, hatch) in enumerate(zip(summaries.values(), cycle(COLORS), cycle(_HATCHES))):
                offset = (index + 0.5) * width - _BAR_GROUP_WIDTH / 2
                groups = enumerate([summary, *map(summary.get_groups(column).get, labels)])
                groups_by_x = {position + offset: group for position, group in groups if group}
                heights = [scale * group.values[spec.name] for group in groups_by_x.values()]
                bars.append(axes.bar(list(groups_by_x), heights, width, color=color, hatch=hatch, edgecolor="white"))
                for x, group in groups_by_x.items():
                    if interval := group.intervals[spec.name]:
                        axes.plot([x, x], [scale * bound for bound in interval], "_-", color="black", linewidth=0.9)
            add_legend(axes, bars, summaries)
            axes.set(xticks=range(len(labels) + 1), xticklabels=["all", *map(shorten_label, labels)])
            axes.set_ylim(0, 1.02 * scale * spec.upper_bound)
            axes.grid(False, axis="x")


def shorten_label(label: str) -> str:
    label = escape_text(label)
    return label if len(label) <= _MAX_LABEL_LENGTH else f"{label[: _MAX_LABEL_LENGTH - 1]}…"


def add_legend(axes: Axes, handles: Iterable[Any], names: Iterable[str]) -> None:
    """Add a legend above `axes`, in as many columns as fit."""
    labels = list(map(shorten_label, names))
    column_count = max(1, min(len(labels), 70 // (max(map(len, labels)) + 7)))
    axes.legend(
        list(handles),
        labels,
        ncols=column_count,
        frameon=False,
        fontsize=8,
        loc="lower left",
        bbox_to_anchor=(0, 1),
        borderaxespad=0.1,
    )
