"""Grounding as a `Task`. Its readers are in `wmir.data`, and its scorer is in `wmir.metrics.grounding`."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from wmir.answers import Answer, Query, Target
from wmir.boxes import EDGES, Box
from wmir.data.benchmark import Benchmark, load_benchmark
from wmir.data.grounding.absent import find_absence_problem
from wmir.data.grounding.objects import load_objects
from wmir.data.grounding.references import flatten_targets, list_absent_queries
from wmir.data.sources import find_source
from wmir.data.training_set import TrainingSet
from wmir.errors import WmirError
from wmir.metrics.grounding.coco import compute_average_precision
from wmir.metrics.grounding.presence import compute_presence_metrics
from wmir.metrics.grounding.scorer import GroundingScorer
from wmir.metrics.scorer import Scorer
from wmir.metrics.summary import Scores
from wmir.runs.records import Calibration, RunRecord
from wmir.settings import (
    DataSettings,
    EvaluateSettings,
    FitSettings,
    RunSettings,
    ScoringProtocol,
    ScoringSettings,
    Zoom,
)
from wmir.settings.validation import require_option
from wmir.tasks.grounding.analysis import analyze_boxes
from wmir.tasks.grounding.predictions import read_predictions
from wmir.tasks.task import GROUNDING_OPTIONS, Analysis, Task
lazy from wmir.models.grounder import Grounder
lazy from wmir.models.model import Model
lazy from wmir.tasks.grounding.training_set import load_grounding_training_set
lazy from wmir.tasks.grounding.wrapping import wrap_grounder

_CALIBRATION_PROMPTS_PER_IMAGE = 10
_MIN_CALIBRATION_QUERIES = 200  # of which 4 may be false alarms


class GroundingTask(Task[Benchmark, list[Target]]):
    name = "grounding"
    scorer_class = GroundingScorer
    options = GROUNDING_OPTIONS

    def load_dataset(
        self, settings: DataSettings, excluded_image_hashes: Collection[str], protocol: ScoringProtocol | None
    ) -> Benchmark:
        return load_benchmark(settings, protocol, excluded_image_hashes)

    def load_training_set(self, data: DataSettings, fit: FitSettings, zoom: Zoom | None) -> TrainingSet[list[Target]]:
        return load_grounding_training_set(data, fit, zoom or "none")

    def create_scorer(self, references: pd.DataFrame, settings: ScoringSettings) -> Scorer:
        return GroundingScorer(flatten_targets(references), settings)

    def wrap_model(
        self, model: Model[list[Target]], zoom: Zoom | None, batch_size: int | None = None, thread_count: int = 0
    ) -> Model[list[Target]]:
        assert isinstance(model, Grounder)
        return wrap_grounder(model, zoom, batch_size, thread_count)

    def resolve_settings[S: RunSettings](self, settings: S, dataset: Benchmark) -> S:
        data = replace(
            settings.data, prompt=settings.data.prompt or "entity", fallback=settings.data.fallback or "{entity}"
        )
        options: dict[str, Any] = {"data": data, "zoom": settings.zoom or "none"}
        if dataset.source.protocol == "study" and options["zoom"] != "none":
            raise WmirError("the study protocol measures the model on full images, so it needs --zoom none")
        if isinstance(settings, EvaluateSettings):
            options["protocol"] = dataset.source.protocol
        return replace(settings, **options)

    def extend_record(self, record: RunRecord, dataset: Benchmark, settings: RunSettings) -> RunRecord:
        max_boxes = settings.model.max_boxes
        capped_count = 0
        if max_boxes and dataset.source.protocol == "instance":
            capped_count = dataset.count_capped_rows(max_boxes)
        data = record["data"] | {"crowds": dataset.crowd_count, "lists_every_object": dataset.source.lists_every_object}
        if dataset.is_exhaustive:
            data["is_exhaustive"] = True
        return {
            "options": record["options"],
            "capped_rows": capped_count,
            "max_boxes": max_boxes,
            "zoom": settings.zoom,
            **record,
            "data": data,
        }

    def select_prediction_data(self, settings: DataSettings) -> DataSettings:
        """Another tool's results cover every category, so every absent one is scored where the data allows it."""
        require_option(settings.prompt in (None, "entity"), "data.prompt", settings.prompt, "entity with --predictions")
        if settings.absent is None and not find_absence_problem(*load_objects(find_source(settings), 0)[:2]):
            return replace(settings, absent="all")
        return settings

    def read_predictions(self, path: Path, dataset: Benchmark) -> tuple[dict[Query, Answer], RunRecord]:
        return read_predictions(path, dataset), {"presence_threshold": 0.5}

    def describe_model(self, model: Model[list[Target]]) -> RunRecord:
        assert isinstance(model, Grounder)
        return {"presence_threshold": math.exp(model.presence_threshold)}

    def analyze_scores(
        self,
        scores: Scores,
        references: pd.DataFrame,
        read_answers: Callable[[], Iterable[tuple[Query, Answer]]],
        settings: ScoringSettings,
        record: RunRecord,
    ) -> Analysis:
        objects = references if record["data"]["lists_every_object"] else None
        is_grid_limited = record["model"]["family"] == "kosmos2" and record.get("zoom", "none") == "none"
        analysis = analyze_boxes(scores, objects, settings.threshold, is_grid_limited)
        if absent_queries := list_absent_queries(references):
            threshold = record["calibration"]["threshold"] if "calibration" in record else record["presence_threshold"]
            analysis.details["absent"] = compute_presence_metrics(
                scores.rows, absent_queries, read_answers(), threshold
            )
        if record["data"].get("is_exhaustive"):
            analysis.details.update(compute_average_precision(references, read_answers()))
        return analysis

    def calibrate_model(
        self, validation: DataSettings, dataset: Benchmark, evaluate_data: Callable[[DataSettings], Mapping[str, Any]]
    ) -> Calibration | None:
        """Select the presence threshold, if the data has enough absent queries and the scores separate them."""
        if find_absence_problem(dataset.source, dataset.annotations):
            return None
        data = replace(validation, absent=_CALIBRATION_PROMPTS_PER_IMAGE)
        query_count = sum(map(len, load_benchmark(data, "instance").absent_prompts.values()))
        if query_count < _MIN_CALIBRATION_QUERIES:
            return None
        absent = evaluate_data(data)["absent"]
        point = absent["calibrated"]
        if not point["recall"] or point["threshold"] == 1:
            return None
        return Calibration(**point, queries=absent["queries"])  # type: ignore[typeddict-item]

    def build_wandb_overlays(self, rows: pd.DataFrame) -> dict[str, Any]:
        layers = {
            "target": _build_box_layer(rows[EDGES].to_numpy().tolist(), rows["prompt"], "target", 0),
            "predicted": _build_box_layer(rows["box"], rows["prompt"], "predicted", 1),
        }
        return {"boxes": layers}


def _build_box_layer(boxes: Iterable[Box | None], prompts: Iterable[str], name: str, class_id: int) -> dict[str, Any]:
    box_data = [
        {
            "position": dict(zip(("minX", "minY", "maxX", "maxY"), box, strict=True)),
            "class_id": class_id,
            "box_caption": prompt,
        }
        for box, prompt in zip(boxes, prompts, strict=True)
        if box
    ]
    return {"box_data": box_data, "class_labels": {class_id: name}}
