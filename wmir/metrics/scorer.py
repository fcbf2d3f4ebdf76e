"""The interface by which a task turns answers into row statistics, and statistics into metrics. It needs no torch."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd

from wmir.answers import Answer, Query
from wmir.settings import ScoringSettings

ROW_COUNT = "rows"  # the statistic that the harness adds to every row, with the value 1

type Totals = Mapping[str, Any]  # each statistic's sum, or an array of sums


@dataclass(frozen=True)
class MetricSpec:
    """A metric that gets an interval and a paired test. Higher is better, and its minimum is 0.

    Attributes:
        name: Its key in `Scorer.compute_metrics`.
        label: Its name in summaries.
        is_binary: Whether it is the mean of one 0 or 1 per row. It then gets Wilson's interval and McNemar's test, and
            is displayed in percent.
        upper_bound: Its maximum.
        short_label: Its name in table headings, if that differs from `label`.
    """

    name: str
    label: str
    is_binary: bool = False
    upper_bound: float = 1.0
    short_label: str | None = None

    def format_value(self, value: float) -> str:
        return f"{value:.1%}" if self.is_binary else f"{value:.3f}"

    def format_difference(self, difference: float) -> str:
        """A difference of rates is in percentage points."""
        return f"{100 * difference:+.1f}" if self.is_binary else f"{difference:+.3f}"


class Category(NamedTuple):
    """A column of the rows with many values, such as the entity type, and the plural of its name."""

    column: str
    plural: str


class Scorer(ABC):
    """Scores answers against `references`, which have at least `environment`, `image` and `prompt`.

    A metric is any function of the sums of row statistics, so that it can be accumulated over batches and processes,
    and jackknifed over environments.

    Attributes:
        metric_specs: The first selects the best training step and decides comparisons. The others break ties.
        statistic_columns: The names of the values that `compute_row_statistics` returns for each row.
        group_columns: The columns by which metrics are broken down. The first, which should have few values, also
            appears in summaries, curves and comparisons.
        category: One of `group_columns` that also gets a macro average, and a corrected paired test for each value.
        row_indices: For each query, the indices of its `references`.
    """

    metric_specs: ClassVar[Sequence[MetricSpec]]
    statistic_columns: ClassVar[Sequence[str]]
    group_columns: ClassVar[Sequence[str]] = ()
    category: ClassVar[Category | None] = None

    def __init__(self, references: pd.DataFrame, settings: ScoringSettings) -> None:
        self.references = references.reset_index(drop=True)
        self.settings = settings
        self.row_indices: Mapping[Query, np.ndarray] = self.references.groupby(["image", "prompt"], sort=False).indices

    @abstractmethod
    def compute_row_statistics(self, answers: Mapping[Query, Answer]) -> Sequence[Sequence[float]]:
        """Return, for each row of these queries, its index in `references` followed by its `statistic_columns`."""

    def build_rows(self, indices: np.ndarray, statistics: pd.DataFrame) -> pd.DataFrame:
        """Return the scored rows: the `references` at `indices`, with their `statistics`."""
        return self.references.iloc[indices].reset_index(drop=True).assign(**statistics)

    @classmethod
    def select_statistics(cls, rows: pd.DataFrame) -> pd.DataFrame:
        """Return the columns of scored `rows` whose sums `compute_metrics` takes."""
        return rows[list(cls.statistic_columns)]

    @classmethod
    def compute_metrics(cls, totals: Totals) -> dict[str, Any]:
        """Return every metric, elementwise if `totals` are arrays. By default each is the mean of one statistic.

        A slash in a name nests the value in `metrics.json`.
        """
        return {name: total / totals[ROW_COUNT] for name, total in totals.items() if name != ROW_COUNT}

    @classmethod
    def get_group_labels(cls, rows: pd.DataFrame, column: str) -> Any:
        """Return each row's group in the breakdown `column`. A row with a missing label is in no group."""
        return rows[column]

    @classmethod
    def build_pairing_keys(cls, runs: Sequence[pd.DataFrame]) -> list[pd.DataFrame]:
        """Return, for the scored rows of each run, the columns whose values identify a row across runs."""
        keys = [rows[["image", "prompt"]] for rows in runs]
        return [run_keys.assign(occurrence=run_keys.groupby(["image", "prompt"]).cumcount()) for run_keys in keys]

    @classmethod
    def get_main_group(cls) -> str | None:
        """Return the first of `group_columns`, if there is one."""
        return next(iter(cls.group_columns), None)
