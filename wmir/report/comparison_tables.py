"""The tables of a comparison."""

import statistics
from collections import Counter
from collections.abc import Callable, Iterator

from wmir.hashing import hash_json
from wmir.metrics.paired import PairedSummary
from wmir.report.comparison import Pair, RunComparison
from wmir.report.metric_tables import INTERVAL_HEADING, list_metric_columns, list_metric_values
from wmir.report.renderer import ReportRenderer
from wmir.report.summary import has_provenance
from wmir.report.table import COUNT, TEXT, Column, IntervalFormat, Table, format_p_value
from wmir.settings import DataSettings

_COMMON_TO_ALL = "shared by all runs"
_DATA_SEEDS = ("seed", "split_seed")


class ComparisonTables:
    """Builds the tables of `comparison`. Those by category are empty for a scorer without one."""

    def __init__(self, comparison: RunComparison, renderer: ReportRenderer) -> None:
        self._comparison = comparison
        self._renderer = renderer
        scorer_class = comparison.task.scorer_class
        self._specs = scorer_class.metric_specs
        self._main_group = scorer_class.get_main_group()
        self._category = scorer_class.category

    def build_tables(self, category_value: str | None) -> dict[str, Table]:
        """Return the tables that have rows, by file name. `category_value` gets a separate table."""
        tables = {"summary": self._build_summary()}
        if self._category:
            tables[self._category.plural] = self._build_category_table()
        tables["differences"] = self._concatenate_pairs(self.build_group_differences)
        if self._category:
            tables[f"{self._category.column}_differences"] = self._concatenate_pairs(self.build_category_differences)
        tables["seeds"] = self._build_seed_table()
        if self._category and category_value:
            tables[self._category.column] = self._build_value_table(self._category.column, category_value)
        return {name: table for name, table in tables.items() if table.rows}

    def list_category_values(self) -> list[str]:
        """Return the category's values in any run, most frequent first."""
        row_counts: Counter[str] = Counter()
        for summary in self._comparison.summaries.values():
            groups = summary.get_groups(self._category and self._category.column)
            row_counts.update({label: group.row_count for label, group in groups.items()})
        return sorted(row_counts, key=lambda label: (-row_counts[label], label))

    def build_group_differences(self, pair: Pair) -> Table:
        """Return the paired difference overall and for each group of the first breakdown."""
        groups = [("all", pair.summary), *pair.summary.breakdowns.get(self._main_group or "", {}).items()]
        columns = [((self._main_group or "group").capitalize(), TEXT), *self._list_difference_columns()]
        return Table(columns, ([label, *_list_difference_values(group)] for label, group in groups))

    def build_category_differences(self, pair: Pair) -> Table:
        """Return the paired difference and the verdict for each of the category's values, largest gain first."""
        column = self._category.column if self._category else ""
        groups = pair.summary.breakdowns.get(column, {}).items()
        rows = (
            [label, *_list_difference_values(group), group.corrected_p_value, group.verdict]
            for label, group in sorted(groups, key=lambda item: -item[1].main_difference.difference)
        )
        verdict_columns: list[Column] = [("Corrected p", format_p_value), ("Verdict", TEXT)]
        return Table([(column.capitalize(), TEXT), *self._list_difference_columns(), *verdict_columns], rows)

    def _build_summary(self) -> Table:
        comparison, spec = self._comparison, self._specs[0]
        labels = self._renderer.list_main_groups(comparison.summaries.values(), self._main_group)
        has_restricted_run = any(map(comparison.is_restricted, comparison.runs))
        rows = []
        for name, run in comparison.runs.items():
            summary = comparison.summaries[name]
            properties = self._renderer.list_run_properties(run, name in comparison.older_names)
            groups = summary.get_groups(self._main_group)
            row = [name, *(value for _, _, value in properties), *list_metric_values(summary, self._specs)]
            row += [groups[label].values[spec.name] if label in groups else None for label in labels]
            if comparison.is_restricted(name):
                row += [run.summary.row_count, run.summary.values[spec.name]]
            elif has_restricted_run:
                row += [None, None]
            rows.append(row)

        columns: list[Column] = [("Run", TEXT), *((heading, cell_format) for heading, cell_format, _ in properties)]
        columns += [*list_metric_columns(self._specs), *((label, spec.format_value) for label in labels)]
        if has_restricted_run:
            columns += [("Own rows", COUNT), (f"{spec.short_label or spec.label} on them", spec.format_value)]
        return self._add_coverage(Table(columns, rows), _COMMON_TO_ALL)

    def _build_category_table(self) -> Table:
        """Return each value's metric in each run, and its row count: once if all runs agree, else for each."""
        assert self._category
        labels, spec = self.list_category_values(), self._specs[0]
        metric_values, row_counts = {}, {}
        for name, summary in self._comparison.summaries.items():
            groups = list(map(summary.get_groups(self._category.column).get, labels))
            metric_values[name] = [group.values[spec.name] if group else None for group in groups]
            row_counts[name] = [group.row_count if group else None for group in groups]

        label_column = [(self._category.column.capitalize(), TEXT, labels)]
        metric_columns = [
            (self._comparison.get_label(name), spec.format_value, values) for name, values in metric_values.items()
        ]
        first_counts = next(iter(row_counts.values()))
        if all(counts == first_counts for counts in row_counts.values()):
            columns = [*label_column, ("Rows", COUNT, first_counts), *metric_columns]
        else:
            count_columns = [(f"Rows of {name}", COUNT, counts) for name, counts in row_counts.items()]
            columns = [*label_column, *metric_columns, *count_columns]
        rows = zip(*(values for _, _, values in columns), strict=True)
        table = Table([(heading, cell_format) for heading, cell_format, _ in columns], rows)
        return self._add_coverage(table, _COMMON_TO_ALL)

    def _build_value_table(self, column: str, label: str) -> Table:
        rows = (
            [self._comparison.get_label(name), *list_metric_values(summary.get_groups(column).get(label), self._specs)]
            for name, summary in self._comparison.summaries.items()
        )
        return self._add_coverage(Table([("Run", TEXT), *list_metric_columns(self._specs)], rows), _COMMON_TO_ALL)

    def _build_seed_table(self) -> Table:
        """Return the mean and the sample deviation of runs that differ only in a seed, each on all its rows."""
        rows = []
        for names in self._group_by_recipe():
            row: list[object] = [", ".join(names), len(names)]
            for spec in self._specs:
                values = [self._comparison.runs[name].summary.values[spec.name] for name in names]
                row += [statistics.fmean(values), statistics.stdev(values)]
            rows.append(row)
        return Table([("Runs", TEXT), ("Seeds", COUNT), *self._renderer.list_seed_columns(self._specs)], rows)

    def _group_by_recipe(self) -> Iterator[list[str]]:
        """Yield the names of each set of two or more runs that differ only in seeds. Equal seeds count once."""
        names_by_recipe: dict[str, dict[str, str]] = {}
        for name, run in self._comparison.runs.items():
            if not has_provenance(run.record):
                continue
            model, data, options = run.record["model"], run.record["data"], dict(run.record["options"])
            training = model.get("training")
            seeds = [options.pop(f"data.{seed}", getattr(DataSettings, seed)) for seed in _DATA_SEEDS]
            seeds.append(training and training["seed"])
            options.pop("data.unseen_by", None)  # the test after training names its checkpoint here
            recipe = [
                *(model["revision"], model.get("precision"), model.get("quantization")),
                training and training["recipe"],
                *(data["root"], data["split"], data["prompt"], options, run.scoring.protocol, run.record.get("zoom")),
            ]
            names_by_recipe.setdefault(hash_json(recipe), {}).setdefault(hash_json(seeds), name)
        return (list(names.values()) for names in names_by_recipe.values() if len(names) > 1)

    def _list_difference_columns(self) -> list[Column]:
        spec = self._specs[0]
        return [
            ("Rows", COUNT),
            ("Before", spec.format_value),
            ("After", spec.format_value),
            ("Difference", spec.format_difference),
            (INTERVAL_HEADING, IntervalFormat(spec.format_difference)),
            ("Gained", COUNT),
            ("Lost", COUNT),
            ("p", format_p_value),
        ]

    def _concatenate_pairs(self, build_table: Callable[[Pair], Table]) -> Table:
        columns: list[Column] = []
        rows = []
        for pair in self._comparison.pairs:
            table = build_table(pair)
            columns = table.columns
            rows += [[pair.after, pair.before, *row] for row in table.rows]
        return self._add_coverage(Table([("Run", TEXT), ("Against", TEXT), *columns], rows), "shared by the pair")

    def _add_coverage(self, table: Table, description: str) -> Table:
        """Where the runs' rows differ, a table that is copied out of context must say which rows it covers."""
        if not any(map(self._comparison.is_restricted, self._comparison.runs)):
            return table
        return Table([*table.columns, ("Rows covered", TEXT)], ([*row, description] for row in table.rows))


def _list_difference_values(summary: PairedSummary) -> list[object]:
    difference = summary.main_difference
    estimates = [difference.before, difference.after, difference.difference, difference.interval]
    return [summary.row_count, *estimates, summary.gained_count, summary.lost_count, difference.p_value]
