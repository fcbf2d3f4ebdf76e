"""The task `placement`: say what will happen when a held object is put down at a destination."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from wmir.answers import Answer, Query
from wmir.data.dataset import Source
from wmir.data.placement.dataset import PlacementDataset
from wmir.data.placement.reader import find_placement_source
from wmir.data.placement.views import PlacementInputs, load_checked_view
from wmir.data.placement.words import Outcome
from wmir.data.training_set import CachedTrainingSet, TrainingSet
from wmir.errors import WmirError
from wmir.metrics.placement import RATE_SPECS, PlacementScorer, summarize_rate
from wmir.metrics.summary import Scores
from wmir.runs.records import RunRecord
from wmir.settings import AskSettings, DataSettings, FitSettings, ScoringSettings, Zoom
from wmir.tasks.table_task import TableTask, group_targets
from wmir.tasks.task import Analysis


class PlacementTask(TableTask[Outcome]):
    """An answer's score is the log-probability of a collision, and its `attention` a map of the destination."""

    name = "placement"
    scorer_class = PlacementScorer
    dataset_class = PlacementDataset
    target_column = "captions"
    options = ("data.columns",)

    def find_source(self, settings: DataSettings, path: Path) -> Source:
        return find_placement_source(settings, path)

    def load_training_set(self, data: DataSettings, fit: FitSettings, zoom: Zoom | None) -> TrainingSet[Outcome]:
        """Each epoch draws one caption of each placement."""
        dataset = self.load_dataset(data, (), None)
        is_precise = dataset.images["has_high_depth"].to_dict()
        targets = (
            (
                row.image,
                row.prompt,
                Outcome(caption, row.collision == "true" if row.collision else None, is_precise[row.depth]),
            )
            for row in dataset.rows.itertuples()
            for caption in row.captions.split("\n")
        )
        return CachedTrainingSet([dataset], group_targets(targets))

    def validate_answer(self, answer: Answer) -> Answer:
        text_answer = super().validate_answer(answer)
        scores = tuple(map(float, answer.scores[:1]))
        if not all(score <= 0 for score in scores):
            raise ValueError("an Answer whose score is the log-probability of a collision")
        attention = tuple(tuple(map(float, weights)) for weights in answer.attention)
        neighbors = tuple((str(caption), float(weight)) for caption, weight in answer.neighbors)
        return replace(text_answer, scores=scores, attention=attention, neighbors=neighbors)

    def read_example(self, settings: AskSettings) -> tuple[Any, str]:
        if len(settings.images) != 4 or settings.text or settings.title:
            raise WmirError(
                "the task placement takes no text, and four images: "
                "the destination's colour and depth images, then the held object's"
            )
        image, depth, object_image, object_depth = (Path(name).expanduser() for name in settings.images)
        objects = {str(object_image): load_checked_view(object_image, object_depth)}
        return PlacementInputs(load_checked_view(image, depth), objects), str(object_image)

    def format_answer(self, answer: Answer) -> list[str]:
        return [answer.text, *(f"Collision probability: {math.exp(score):.1%}" for score in answer.scores)]

    def describe_answer(self, answer: Answer) -> dict[str, Any]:
        return {
            "collision_probability": math.exp(answer.scores[0]) if answer.scores else None,
            "neighbors": [{"caption": caption, "weight": weight} for caption, weight in answer.neighbors],
            "attention": answer.attention,
        }

    def analyze_scores(
        self,
        scores: Scores,
        references: pd.DataFrame,
        read_answers: Callable[[], Iterable[tuple[Query, Answer]]],
        settings: ScoringSettings,
        record: RunRecord,
    ) -> Analysis:
        details: dict[str, Any] = {}
        for spec in RATE_SPECS:
            if summary := summarize_rate(scores.rows, spec):
                details[spec.name] = summary.values[spec.name]
                details[f"{spec.name}_interval"] = summary.intervals[spec.name]
                details[f"{spec.name}_rows"] = summary.row_count
        return Analysis(scores, details)
