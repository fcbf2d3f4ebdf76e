"""The tables of a grounding run."""

import pandas as pd

from wmir.boxes import EDGES
from wmir.metrics.grounding.misses import MissCounts
from wmir.metrics.grounding.scorer import GroundingScorer
from wmir.metrics.summary import Summary
from wmir.report.metric_tables import list_metric_columns, list_metric_values
from wmir.report.table import COUNT, PERCENT, PRECISE_PERCENT, TEXT, Table
from wmir.settings import SizeBuckets

_SPECS = GroundingScorer.metric_specs
_MISS_DESCRIPTIONS = {
    "no_answer": "The row got no box.",
    "loose_box": "The box is about the target, but overlaps it too little.",
    "another_object": "The box is on another annotated object.",
    "elsewhere": "The box is on neither.",
}


def build_study_results(rows: pd.DataFrame) -> pd.DataFrame:
    """Return scored `rows` in the study's columns."""
    return pd.DataFrame(
        {
            "environment": rows["environment"],
            "entity_type": rows["entity"],
            "lexical_references": [repr(list(words)) for words in rows["words"]],
            "image_bbox": rows["drawn_image"],
            "image_normal": rows["image"],
            "bounding_box": [repr(tuple(box)) for box in rows[EDGES].to_numpy().tolist()],
            "parent_entity": rows["parent"],
            "prompt": rows["prompt"],
            "predicted_box": [repr(box) if box else "" for box in rows["box"]],
            "overlap_index": rows["iou"],
            "Match": rows["match"],
        }
    )


def build_size_table(summary: Summary, buckets: SizeBuckets, grid_ceiling: dict[str, float] | None) -> Table:
    ranges = {size: f"below {100 * bound:g}%" for size, bound in vars(buckets).items()}
    ranges |= {"large": "the rest", "all": ""}
    columns = [("Size", TEXT), ("Share of the image", TEXT), *list_metric_columns(_SPECS)]
    groups = summary.breakdowns["size"] | {"all": summary}
    rows = {size: [size, ranges[size], *list_metric_values(group, _SPECS)] for size, group in groups.items()}
    if not grid_ceiling:
        return Table(columns, rows.values())
    columns.append(("Best that the grid allows", PERCENT))
    return Table(columns, ([*row, grid_ceiling[size]] for size, row in rows.items()))


def build_entity_table(summary: Summary, rows: pd.DataFrame, misses: MissCounts) -> Table:
    """Return each entity's metrics, mean area and fraction of each type of miss, most frequent first."""
    outcome_fractions = rows.groupby("entity")["outcome"].value_counts(normalize=True).to_dict()
    areas = rows.groupby("entity")["area"].mean()
    columns = [("Entity", TEXT), *list_metric_columns(_SPECS), ("Mean area", PRECISE_PERCENT)]
    columns += [(miss_type.replace("_", " ").capitalize(), PERCENT) for miss_type in misses["by_kind"]]
    table_rows = []
    for entity, group in sorted(summary.breakdowns["entity"].items(), key=lambda item: -item[1].row_count):
        miss_fractions = [outcome_fractions.get((entity, miss_type), 0.0) for miss_type in misses["by_kind"]]
        table_rows.append([entity, *list_metric_values(group, _SPECS), areas[entity], *miss_fractions])
    return Table(columns, table_rows)


def build_miss_table(misses: MissCounts) -> Table:
    total = sum(misses["by_kind"].values())
    rows = (
        [miss_type.replace("_", " "), count, count / total if total else None, _MISS_DESCRIPTIONS[miss_type]]
        for miss_type, count in misses["by_kind"].items()
    )
    return Table({"Kind of miss": TEXT, "Rows": COUNT, "Of the misses": PERCENT, "Meaning": TEXT}, rows)


def build_confusion_table(misses: MissCounts) -> Table:
    rows = (confusion.values() for confusion in misses["confusions"])
    return Table({"Expected": TEXT, "Predicted": TEXT, "Rows": COUNT}, rows)
