"""Finished runs of any task: scoring a run directory from its stored answers. No model is involved."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass
from functools import partial
from itertools import batched
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from wmir.answers import Answer, Query
from wmir.boxes import Box
from wmir.data.dataset import SAMPLE_ROOT
from wmir.errors import WmirError, get_first_line
from wmir.metrics.paired import PairedSummary
from wmir.metrics.scorer import MetricSpec, Scorer
from wmir.metrics.summary import Scores, Summary, score_answers
from wmir.runs.directory import ANSWERS, FORMAT_VERSION, METRICS, REFERENCES, read_run_record
from wmir.runs.history import History
from wmir.runs.journal import read_answers
from wmir.runs.records import RunRecord, Tuning, Validation
from wmir.runs.tables import read_references
from wmir.settings import SAMPLE, ScoringSettings, SizeBuckets
from wmir.tasks.registry import get_task
from wmir.tasks.task import Analysis, Task

type ScoreFunction = Callable[[Scorer, Iterable[Mapping[Query, Answer]]], Scores]

_ANSWERS_PER_BATCH = 10_000


@dataclass(frozen=True)
class Run:
    """A finished run, scored.

    Attributes:
        folder: Its directory or, for one of the study's result files, that file.
        metrics: The contents of its `metrics.json`: `record`, `scoring`, `summary` and the task's analysis.
        rows: Its scored rows, with each answer's raw `text`. A table of the study has none.
        image_directory: The directory that the rows' image paths are relative to.
        reuses_all_answers: Whether the evaluation found every answer stored, and so ran no model.
    """

    folder: Path
    metrics: dict[str, Any]
    rows: pd.DataFrame
    summary: Summary
    record: RunRecord
    scoring: ScoringSettings
    task: Task[Any, Any]
    image_directory: Path
    reuses_all_answers: bool = False


class PairedRuns(NamedTuple):
    """The base model and the adapter on the same rows."""

    base: Run
    adapter: Run
    comparison: PairedSummary


@dataclass(frozen=True)
class TrainingResult:
    """A finished training run.

    Attributes:
        directory: The checkpoint.
        base, adapter: The two models' runs on the test split, unless the data was not split. A network that was
            trained from scratch has no base model.
        comparison: Their paired summary, as in `comparison.json`.
        retention: The same for the second dataset, if there is one.
        tuning: For a model with a tuned datastore.
    """

    directory: Path
    task: Task[Any, Any]
    history: History
    base: Run | None = None
    adapter: Run | None = None
    comparison: PairedSummary | None = None
    retention: PairedRuns | None = None
    tuning: Tuning | None = None


def read_scoring_settings(directory: Path) -> ScoringSettings:
    """Return the settings of a finished run's `metrics.json`. Those that its task lacks are at their defaults."""
    if not (directory / METRICS).exists():
        raise WmirError(f"{directory} is unfinished: it has no {METRICS}. Repeat its command")
    try:
        metrics = asdict(ScoringSettings()) | json.loads((directory / METRICS).read_bytes())
        return ScoringSettings(metrics["protocol"], float(metrics["threshold"]), SizeBuckets(**metrics["buckets"]))
    except (ValueError, TypeError) as error:
        raise WmirError(
            f"{directory / METRICS} is damaged ({get_first_line(error)}). Repeat the run's command"
        ) from error


def score_run(
    directory: Path, threshold: float, buckets: SizeBuckets, compute_scores: ScoreFunction = score_answers
) -> Run:
    """Score every row with `compute_scores`. Nothing is written."""
    record = read_run_record(directory)
    task = get_task(record.get("task"))
    scoring = ScoringSettings(record.pop("identity")["protocol"], threshold, buckets)
    references = read_references(directory / REFERENCES)
    scorer = task.create_scorer(references, scoring)
    texts: dict[Query, str] = {}
    crops: set[tuple[str, Box]] = set()

    def read_batches() -> Iterator[dict[Query, Answer]]:
        stored_answers = read_answers(directory / ANSWERS) if (directory / ANSWERS).exists() else ()
        for batch in batched(stored_answers, _ANSWERS_PER_BATCH, strict=False):
            answers = {query: answer for query, answer in batch if query in scorer.row_indices}
            texts.update((query, answer.text) for query, answer in answers.items())
            crops.update((query.image, crop) for query, answer in batch for crop in answer.crops)
            yield answers
        if missing_count := len(scorer.row_indices) - len(texts):
            raise WmirError(
                f"{directory} is unfinished: {missing_count} of {len(scorer.row_indices)} queries have no answer. "
                "Repeat its command"
            )

    scores = compute_scores(scorer, read_batches())
    rows = scores.rows
    rows["text"] = [texts[query] for query in map(Query, rows["image"].tolist(), rows["prompt"].tolist(), strict=True)]
    counts: dict[str, float] = {"images": rows["image"].nunique(), "queries": len(texts)}
    if "zoom" in task.options:
        record["passes_per_image"] = 1 + len(crops) / counts["images"]
    image_directory = SAMPLE_ROOT if record["data"]["root"] == SAMPLE else Path(str(record["data"]["images"]))
    analysis = task.analyze_scores(scores, references, partial(read_answers, directory / ANSWERS), scoring, record)
    return build_run(directory, task, record, scoring, counts, analysis, image_directory)


def build_run(
    path: Path,
    task: Task[Any, Any],
    record: RunRecord,
    scoring: ScoringSettings,
    counts: Mapping[str, float],
    analysis: Analysis,
    image_directory: Path,
) -> Run:
    """Return the run at `path`, with its `metrics` assembled. `counts` are further keys of those."""
    scores = analysis.scores
    scoring_options = {name: value for name, value in asdict(scoring).items() if name in task.options}
    metrics = {**record, "format_version": FORMAT_VERSION, **scoring_options, **counts}
    metrics.pop("seconds_per_image", None)  # so that equal answers give equal metrics
    metrics |= scores.summary.to_json() | analysis.details
    return Run(path, metrics, scores.rows, scores.summary, record, scoring, task, image_directory)


def describe_regression(validation: Validation | None, spec: MetricSpec) -> str:
    """Return a warning if a checkpoint's `validation` is no better than the base model's, else ""."""
    if not validation or f"base_{spec.name}" not in validation:
        return ""
    value, base_value = validation[spec.name], validation[f"base_{spec.name}"]
    if value > base_value:
        return ""
    return (
        f"training did not improve on the base model: it validated at {spec.format_value(value)}, "
        f"and the base model at {spec.format_value(base_value)}"
    )
