"""The study's 15-column table."""

import pandas as pd

# For each mean, its column and the `match` of its rows, or None for all. Its deviation follows it as "Std <name>".
_MEANS = {
    "Average Overlapping Index": ("iou", None),
    "Average Overlapping Index (Matched)": ("iou", True),
    "Average Overlapping Index (Unmatched)": ("iou", False),
    "Avg BBox Dimensions (Correct)": ("area", True),
    "Avg BBox Dimensions (Incorrect)": ("area", False),
    "Average BBox Dimensions (All)": ("area", None),
}


def build_study_table(rows: pd.DataFrame, group_column: str = "entity") -> pd.DataFrame:
    """Return a `Total` row, then one row per value of `group_column`, most frequent first.

    Deviations are sample standard deviations. Undefined values are NaN.
    """
    total = _aggregate_groups(rows, pd.Series("Total", index=rows.index))
    groups = _aggregate_groups(rows, rows[group_column])
    groups = groups.sort_values("Number of Occurrences", ascending=False, kind="stable")
    return pd.concat([total, groups]).rename_axis("entity_type").reset_index()


def _aggregate_groups(rows: pd.DataFrame, labels: pd.Series) -> pd.DataFrame:
    matches = rows["match"].groupby(labels)
    columns = {"Number of Occurrences": matches.size(), "Percentage of Matches": matches.mean() * 100}
    for name, (column, is_match) in _MEANS.items():
        values = rows[column] if is_match is None else rows[column].where(rows["match"] == is_match)
        columns[name] = values.groupby(labels).mean()
        columns[f"Std {name}"] = values.groupby(labels).std()
    return pd.DataFrame(columns)
