"""The plot of a training run's loss and validation metric."""

from itertools import cycle
from pathlib import Path

import matplotlib
import pandas as pd
from matplotlib.figure import Figure

from wmir.metrics.scorer import MetricSpec
from wmir.runs.files import replace_atomically
from wmir.runs.history import VALIDATION_PREFIX
from wmir.terminal import escape_text

_GROUP_COLORS = ("#D55E00", "#E69F00", "#009E73", "#0072B2", "#CC79A7", "#56B4E9")
_MAX_GROUPS = 12


@matplotlib.rc_context({"text.parse_math": False})
def write_curves(path: Path, history_table: pd.DataFrame, spec: MetricSpec) -> None:
    """Plot the loss, and the metric `spec` overall and for each logged group."""
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    loss_axes, metric_axes = figure.subplots(1, 2, sharex=True)
    loss_axes.plot(history_table["train/loss"].dropna(), color="black", linewidth=1)
    loss_axes.set(title="Training loss", xlabel="Step", ylim=0)

    scale, unit = (100, " (%)") if spec.is_binary else (1, "")
    metric_column = f"{VALIDATION_PREFIX}/{spec.name}"
    metric_axes.plot(history_table[metric_column].dropna() * scale, "o-", color="black", linewidth=2, label="all")
    group_columns = [column for column in history_table if column.startswith(f"{metric_column}/")]
    for column, color in zip(group_columns[:_MAX_GROUPS], cycle(_GROUP_COLORS)):
        label = escape_text(column.removeprefix(f"{metric_column}/"))
        metric_axes.plot(history_table[column].dropna() * scale, ".-", color=color, linewidth=1, label=label)
    metric_axes.set(title=f"Validation {spec.label.lower()}{unit}", xlabel="Step")
    metric_axes.set_ylim(-0.02 * scale * spec.upper_bound, 1.02 * scale * spec.upper_bound)
    metric_axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)

    for axes in (loss_axes, metric_axes):
        axes.grid(alpha=0.3)
    with replace_atomically(path) as temporary_path:
        figure.savefig(temporary_path, format="png", dpi=110)
