"""Several runs of one task: the rows that they have in common, and their paired differences."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce

import pandas as pd

from wmir.metrics.paired import PairedSummary, compare_rows, hash_row_keys, pair_rows
from wmir.metrics.summary import summarize_rows
from wmir.report.summary import get_unit, has_older_scoring
from wmir.results import Run
from wmir.terminal import format_count


@dataclass(frozen=True)
class Pair:
    """The runs named `before` and `after`, their common rows in alignment, and the `summary` of their difference."""

    before: str
    after: str
    before_rows: pd.DataFrame
    after_rows: pd.DataFrame
    summary: PairedSummary

    @property
    def title(self) -> str:
        return f"{self.after} against {self.before}"


class RunComparison:
    """Compares `runs`, by name, which were scored with the same threshold and buckets.

    Attributes:
        rows: The rows of each run that has any, restricted to those in all the runs of its protocol.
        summaries: Each run's summary on those rows.
        pairs: Each run against the first of its protocol.
        older_names: The runs with an earlier scoring version, unless all have one.
        notes: What a reader must know before comparing the metrics.
    """

    def __init__(self, runs: Mapping[str, Run]) -> None:
        self.runs = runs
        self.task = next(iter(runs.values())).task
        self.rows: dict[str, pd.DataFrame] = {}
        self.summaries = {name: run.summary for name, run in runs.items()}
        self.pairs: list[Pair] = []
        self.notes: list[str] = []
        older_names = [name for name, run in runs.items() if has_older_scoring(run.record)]
        self.older_names = older_names if len(older_names) < len(runs) else []

        names_by_protocol: dict[str, list[str]] = {}
        for name, run in runs.items():
            names_by_protocol.setdefault(run.scoring.protocol, []).append(name)
        self._has_several_protocols = len(names_by_protocol) > 1
        if self._has_several_protocols:
            listing = "; ".join(f"{protocol}: {', '.join(names)}" for protocol, names in names_by_protocol.items())
            self.notes.append(f"These metrics are NOT comparable, and are not paired, across protocols ({listing}).")
        for names in names_by_protocol.values():
            if rows_by_name := {name: runs[name].rows for name in names if len(runs[name].rows)}:
                self._select_common_rows(rows_by_name)
                self._add_pairs(rows_by_name)
        for name, run in runs.items():
            if run.rows.empty:
                self.notes.append(
                    f"{name} is a table without rows. It stands unpaired, as of the study protocol at IoU 0.5."
                )
            elif seen := run.record["data"].get("seen_homes_scored"):
                self.notes.append(
                    f"{name} was trained or validated on {format_count(len(seen), get_unit(run))} of its run."
                )

    def is_restricted(self, name: str) -> bool:
        """Return whether the run `name` has rows that another lacks."""
        return self.summaries[name] is not self.runs[name].summary

    def get_label(self, name: str) -> str:
        """Return `name` with what a table that is copied out of context must still show."""
        label = f"{name} ({self.runs[name].scoring.protocol} protocol)" if self._has_several_protocols else name
        return f"{label} (rules of 0.2)" if name in self.older_names else label

    def _select_common_rows(self, rows_by_name: Mapping[str, pd.DataFrame]) -> None:
        keys = hash_row_keys(self.task.scorer_class, list(rows_by_name.values()))
        common_keys = reduce(pd.Index.intersection, keys)
        if common_keys.empty:
            self.rows |= rows_by_name
            self.notes.append(f"No row is in all of {', '.join(rows_by_name)}, so each is summarized on all its rows.")
            return
        omissions = []
        for (name, rows), run_keys in zip(rows_by_name.items(), keys, strict=True):
            self.rows[name] = rows[run_keys.isin(common_keys)]
            if omitted_count := len(rows) - len(self.rows[name]):
                self.summaries[name] = summarize_rows(self.task.scorer_class, self.rows[name])
                omissions.append(f"{omitted_count:,} of {len(rows):,} from {name}")
        if omissions:
            self.notes.append(
                f"The runs have different rows. Metrics are on the {format_count(len(common_keys), 'row')} that all "
                f"share, which leaves out {', '.join(omissions)}."
            )

    def _add_pairs(self, rows_by_name: Mapping[str, pd.DataFrame]) -> None:
        scorer_class = self.task.scorer_class
        columns = [scorer_class.get_main_group(), scorer_class.category and scorer_class.category.column]
        group_columns = list(dict.fromkeys(filter(None, columns)))
        (first_name, first_rows), *others = rows_by_name.items()
        for name, rows in others:
            before, after = pair_rows(scorer_class, first_rows, rows)
            if before.empty:
                continue
            if any(keys.has_duplicates for keys in hash_row_keys(scorer_class, [first_rows, rows])):
                self.notes.append(
                    f"Only one of {first_name} and {name} queries an object by several words. In their paired "
                    "difference, the other's one answer stands against each of them."
                )
            self.pairs.append(
                Pair(first_name, name, before, after, compare_rows(scorer_class, before, after, group_columns))
            )
