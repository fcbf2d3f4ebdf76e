"""The study's results as runs: its CSVs of rows, and its 15-column tables."""

import math
from dataclasses import replace
from pathlib import Path

import pandas as pd

from wmir.answers import Answer, Query
from wmir.boxes import compute_iou, is_in_fractions
from wmir.data.csv_file import CsvFile, parse_number
from wmir.data.grounding.study_csv import REQUIRED_COLUMNS, parse_study_row
from wmir.data.schema import Annotation, build_table, compute_areas
from wmir.data.values import parse_four_numbers, report_read_errors
from wmir.errors import WmirError
from wmir.metrics.grounding.scorer import OTHER_THRESHOLDS, GroundingScorer
from wmir.metrics.summary import Scores, Summary, score_answers
from wmir.results import Run, build_run
from wmir.runs.directory import METRICS
from wmir.runs.records import RunRecord
from wmir.settings import ScoringSettings, SizeBuckets
from wmir.tasks.grounding.task import GroundingTask
from wmir.tasks.task import Analysis

STUDY_THRESHOLD = 0.5

_TABLE_COLUMNS = ("entity_type", "number_of_occurrences", "percentage_of_matches", "average_overlapping_index")
_BOX_COLUMN_SUFFIX = "_bounding_box"
_NO_BOX_CELLS = {"", "none", "nan", "null", "()", "[]", "-"}
_IOU_TOLERANCE = 0.01  # between a file's rounded IoU and that of its boxes


class _StudyScorer(GroundingScorer):
    """The study chose each row's one box at its threshold. At another, it would have kept other boxes."""

    @classmethod
    def select_statistics(cls, rows: pd.DataFrame) -> pd.DataFrame:
        return super().select_statistics(rows).drop(columns=list(OTHER_THRESHOLDS.values()))


def load_study_file(path: Path, buckets: SizeBuckets) -> Run:
    """Return the run of a result CSV, or one without rows for a 15-column table."""
    if (path.parent / METRICS).exists() and path.name in ("results.csv", "entities.csv", "words.csv"):
        raise WmirError(f"{path} belongs to a wmir run, whose protocol it does not state; specify the run's directory")
    file = CsvFile.find_header(
        path, [REQUIRED_COLUMNS, _TABLE_COLUMNS], "a result CSV or a 15-column table of the study"
    )
    scoring = ScoringSettings("study", STUDY_THRESHOLD, buckets)
    with report_read_errors(path):
        has_rows = set(REQUIRED_COLUMNS) <= set(file.header)
        return _load_results(file, scoring) if has_rows else _load_table(file, scoring)


def _load_results(file: CsvFile, scoring: ScoringSettings) -> Run:
    box_column = _find_box_column(file)
    results = list(file.read_rows(lambda row: _parse_result(row, box_column)))
    problems = pd.Series([annotation.problem for annotation, _ in results if annotation.problem], dtype="str")
    results = [(annotation, answer) for annotation, answer in results if not annotation.problem]
    if not results:
        cause = f": {problems[0]}" if len(problems) else ""
        raise WmirError(f"{file.path} has no row that can be scored{cause}")

    # Rows with the same image and prompt have separate boxes here, so each is a separate query.
    targets = build_table([annotation for annotation, _ in results]).to_pandas()
    targets = targets.assign(
        prompt=targets.index.astype(str), word="", split=None, cut=False, scored=True, area=compute_areas(targets)
    )
    answers = {Query(annotation.image, str(index)): answer for index, (annotation, answer) in enumerate(results)}
    scores = score_answers(_StudyScorer(targets, scoring), [answers])
    summary = replace(scores.summary, breakdowns=scores.summary.breakdowns | {"frame": {}})

    record = _build_record(file.path, box_column.removesuffix(_BOX_COLUMN_SUFFIX))
    record["skipped"] = {"rows": len(problems), "by_reason": problems.value_counts().to_dict()}
    task = GroundingTask()
    analysis = task.analyze_scores(
        Scores(scores.rows.assign(prompt="", text=""), summary), targets, tuple, scoring, record
    )
    analysis.details["match_rate_at"] = {}
    counts = {"images": targets["image"].nunique()}
    return build_run(file.path, task, record, scoring, counts, analysis, file.path.parent)


def _find_box_column(file: CsvFile) -> str:
    if "predicted_box" in file.header:
        raise WmirError(
            f"{file.path} is from a wmir run, whose protocol it does not state; specify the run's directory"
        )
    columns = [name for name in file.header if name.endswith(_BOX_COLUMN_SUFFIX)]
    if len(columns) != 1:
        actual = f"it has {' and '.join(columns)}" if columns else "it has none, so it is data for `wmir evaluate`"
        raise WmirError(
            f"{file.path} needs one column of a model's boxes, such as kosmos{_BOX_COLUMN_SUFFIX}; {actual}"
        )
    return columns[0]


def _parse_result(row: dict[str, str], box_column: str) -> tuple[Annotation, Answer]:
    annotation, answer, cell = parse_study_row(row), Answer(""), row[box_column]
    if cell.lower() not in _NO_BOX_CELLS:
        if not (box := parse_four_numbers(cell)):
            raise ValueError(f"{box_column} must be four numbers or empty, not {cell[:60]!r}")
        if not is_in_fractions(box):
            raise ValueError(f"{box_column} must be in fractions of the image, not {cell[:60]!r}")
        answer = Answer("", (box,))
    if row.get("overlap_index") and not annotation.problem:
        target = (annotation.x1, annotation.y1, annotation.x2, annotation.y2)
        iou = compute_iou(answer.boxes[0], target) if answer.boxes else 0.0
        if abs(iou - parse_number(row, "overlap_index")) > _IOU_TOLERANCE:
            raise ValueError(f"overlap_index is {row['overlap_index']}, but the two boxes have an IoU of {iou:.4f}")
    return annotation, answer


def _load_table(file: CsvFile, scoring: ScoringSettings) -> Run:
    summaries: dict[str, Summary] = {}

    def add_summary(row: dict[str, str]) -> None:
        row_count, percentage, iou = (parse_number(row, column) for column in _TABLE_COLUMNS[1:])
        if not (1 <= row_count < math.inf and row_count % 1 == 0 and 0 <= percentage <= 100 and 0 <= iou <= 1):
            raise ValueError("expected a count, a percentage and an IoU")
        is_total = row["entity_type"].lower() == "total" and "Total" not in summaries
        name = "Total" if is_total else row["entity_type"]
        if name in summaries:
            raise ValueError(f"{name} is listed twice")
        values = {"match_rate": percentage / 100, "mean_iou": iou}
        summaries[name] = Summary(int(row_count), None, values, dict.fromkeys(values))

    list(file.read_rows(add_summary))
    if "Total" not in summaries:
        raise WmirError(f"{file.path} has no row whose entity_type is Total")
    summary = replace(summaries.pop("Total"), breakdowns={"entity": summaries})
    analysis = Analysis(Scores(pd.DataFrame(), summary), {})
    record = _build_record(file.path, file.path.stem)
    return build_run(file.path, GroundingTask(), record, scoring, {}, analysis, file.path.parent)


def _build_record(path: Path, model_name: str) -> RunRecord:
    return {
        "model": {"family": "kosmos2" if model_name.startswith("kosmos") else model_name, "pretrained": model_name},
        "data": {"root": str(path), "lists_every_object": False},
    }
