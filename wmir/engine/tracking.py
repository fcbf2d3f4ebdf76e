"""What a run logs to Weights & Biases. `wandb` is imported only if a project is named."""

import math
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
lazy import wandb

from wmir.data.images import open_image
from wmir.engine.wandb_run import STEP_KEY
from wmir.errors import get_first_line
from wmir.metrics.paired import PairedSummary
from wmir.metrics.scorer import Scorer
from wmir.metrics.summary import Scores, Summary
from wmir.tasks.task import Task

_IMAGE_COUNT = 8
_MAX_TABLE_ROWS = 2000


def flatten_summary(summary: Summary, scorer_class: type[Scorer], prefix: str) -> dict[str, float]:
    """Return each `MetricSpec`'s value as `<prefix>/<metric>`, and per main group as `<prefix>/<metric>/<group>`."""
    groups = summary.get_groups(scorer_class.get_main_group())
    summaries_by_suffix = {"": summary} | {f"/{label}": group for label, group in groups.items()}
    return {
        f"{prefix}/{spec.name}{suffix}": group.values[spec.name]
        for spec in scorer_class.metric_specs
        for suffix, group in summaries_by_suffix.items()
    }


class Tracker:
    """Logs to `wandb_run`, or does nothing if that is None. A failure to log never stops a run."""

    def __init__(self, wandb_run: Any, task: Task[Any, Any], image_directory: Path) -> None:
        self._run = wandb_run
        self._task = task
        self._image_directory = image_directory

    @property
    def is_active(self) -> bool:
        return self._run is not None

    def log_summary(self, values: Mapping[str, Any]) -> None:
        if self._run:
            with report_logging_errors():
                self._run.summary.update(dict(values))

    def log_values(self, values: Mapping[str, Any], step: int = 0) -> None:
        if self._run:
            with report_logging_errors():
                self._run.log({**values, STEP_KEY: step})

    def log_scores(self, prefix: str, scores: Scores, step: int = 0) -> None:
        """Log the flattened summary, a table of the scorer's category, one of the rows, and some images."""
        if not self._run:
            return
        scorer_class = self._task.scorer_class
        with report_logging_errors():
            values: dict[str, Any] = flatten_summary(scores.summary, scorer_class, prefix)
            if category := scorer_class.category:
                names = [spec.name for spec in scorer_class.metric_specs]
                table_rows = [
                    [label, group.row_count, *(group.values[name] for name in names)]
                    for label, group in scores.summary.get_groups(category.column).items()
                ]
                values[f"{prefix}/{category.plural}"] = wandb.Table([category.column, "rows", *names], table_rows)
            values[f"{prefix}/images"] = self._create_images(scores.rows)
            values[f"{prefix}/rows"] = _create_row_table(scores.rows)
            self.log_values(values, step)

    def log_comparison(self, prefix: str, comparison: PairedSummary, step: int) -> None:
        values = {}
        for name, difference in comparison.differences.items():
            key = f"{prefix}/{name}"
            values[key] = difference.difference
            if difference.interval and difference.p_value is not None:
                values[f"{key}/low"], values[f"{key}/high"] = difference.interval
                values[f"{key}/p_value"] = difference.p_value
        self.log_values(values, step)

    def log_adapter(self, directory: Path, file_names: Iterable[str]) -> None:
        if self._run:
            with report_logging_errors():
                artifact = wandb.Artifact(f"adapter-{self._run.id}", type="model")
                for name in file_names:
                    artifact.add_file(str(directory / name), name)
                self._run.log_artifact(artifact)

    def _create_images(self, rows: pd.DataFrame) -> list[Any]:
        names = rows["image"].unique()
        stride = max(1, len(names) // _IMAGE_COUNT)
        images = []
        for name in names[::stride][:_IMAGE_COUNT]:
            overlays = self._task.build_wandb_overlays(rows[rows["image"] == name])
            image = open_image(self._image_directory / name)
            images.append(wandb.Image(image, caption=name, file_type="jpg", **overlays))
        return images


def log_table(wandb_run: Any, name: str, table: pd.DataFrame, plot_path: Path) -> None:
    """Log `table` and its plot to `wandb_run`, unless that is None."""
    if wandb_run:
        with report_logging_errors():
            wandb_run.log(
                {
                    f"{name}/table": wandb.Table(dataframe=table),
                    f"{name}/plot": wandb.Image(str(plot_path)),
                    STEP_KEY: 0,
                }
            )


def _create_row_table(rows: pd.DataFrame) -> Any:
    """Return evenly spaced rows. A cell such as a box, which is no number or text, becomes its text."""
    rows = rows.iloc[:: math.ceil(len(rows) / _MAX_TABLE_ROWS)]
    text_columns = rows.select_dtypes(exclude=["number", "bool"]).columns
    return wandb.Table(dataframe=rows.assign(**{column: rows[column].map(str) for column in text_columns}))


@contextmanager
def report_logging_errors() -> Iterator[None]:
    """Print an error instead of raising it."""
    try:
        yield
    except Exception as error:
        print(f"W&B: continuing without this log entry ({get_first_line(error)})", file=sys.stderr)
