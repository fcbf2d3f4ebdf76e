"""The parts of the task `questions`."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from math import exp
from pathlib import Path
from typing import Any

import pandas as pd

from wmir.answers import Answer, Query
from wmir.data.dataset import Source
from wmir.data.questions.published import NLVR_EXAMPLE
from wmir.data.questions.sources import find_question_source
from wmir.data.questions.web import load_web_data
from wmir.data.questions.words import Label, normalize_answer, split_words
from wmir.data.training_set import Stage, TrainingSet
from wmir.errors import WmirError
from wmir.metrics.questions import QuestionScorer, summarize_consistency
from wmir.metrics.summary import Scores
from wmir.runs.records import RunRecord
from wmir.settings import AskSettings, DataSettings, FitSettings, ScoringSettings, WebSettings, Zoom
from wmir.tasks.questions.training_sets import NlvrTrainingSet, QuestionTrainingSet, WebTrainingSet
from wmir.tasks.table_task import TableTask
from wmir.tasks.task import Analysis
lazy from wmir.models.model import Model


class QuestionsTask(TableTask[Label]):
    name = "questions"
    scorer_class = QuestionScorer
    target_column = "answer"
    options = ("data.columns", "train.recolor", "train.synthetic", "web")

    def normalize_target(self, target: str) -> str:
        return normalize_answer(target)

    def find_source(self, settings: DataSettings, path: Path) -> Source:
        return find_question_source(settings, path)

    def load_training_set(self, data: DataSettings, fit: FitSettings, zoom: Zoom | None) -> TrainingSet[Label]:
        dataset = self.load_dataset(data, (), None)
        if NLVR_EXAMPLE in dataset.rows:
            return NlvrTrainingSet(dataset, bool(fit.recolor), fit.synthetic or 0)
        if fit.recolor or fit.synthetic:
            raise WmirError(f"--train.recolor and --train.synthetic are for NLVR's directory, not for {data.root}")
        return QuestionTrainingSet(dataset, dataset.rows.sort_values("image", kind="stable"))

    def load_web_stage(
        self, settings: WebSettings, clean_set: TrainingSet[Label], excluded_image_hashes: Collection[str], seed: int
    ) -> Stage[Label]:
        clean_texts = (f"{prompt} {label.answer}" for prompt, label in clean_set.iterate_targets())
        web_data = load_web_data(settings, clean_texts, excluded_image_hashes, seed)
        return Stage(WebTrainingSet(web_data, settings), settings.epochs, rate_factor=settings.rate_factor)

    def validate_answer(self, answer: Answer) -> Answer:
        text_answer = super().validate_answer(answer)
        attention = tuple(tuple(map(float, weights)) for weights in answer.attention)
        scores = tuple(map(float, answer.scores[:1]))
        return replace(text_answer, scores=scores, ignored=str(answer.ignored), attention=attention)

    def read_example(self, settings: AskSettings) -> tuple[Any, str]:
        if settings.text and not split_words(settings.text):
            raise WmirError("--text must be a question with at least one word")
        return super().read_example(settings)

    def describe_answer(self, answer: Answer) -> dict[str, Any]:
        probability = exp(answer.scores[0]) if answer.scores else None
        return {"probability": probability, "unknown_words": answer.ignored.split(), "attention": answer.attention}

    def describe_model(self, model: Model[Label]) -> RunRecord:
        known_answers = getattr(model, "known_answers", None)
        return {} if known_answers is None else {"known_answers": known_answers}

    def analyze_scores(
        self,
        scores: Scores,
        references: pd.DataFrame,
        read_answers: Callable[[], Iterable[tuple[Query, Answer]]],
        settings: ScoringSettings,
        record: RunRecord,
    ) -> Analysis:
        rows = scores.rows
        details: dict[str, Any] = {}
        if NLVR_EXAMPLE in rows and "data.limit" not in record["options"]:  # a sample has parts of environments
            summary = summarize_consistency(rows)
            details["consistency"] = summary.values["accuracy"]
            details["consistency_interval"] = summary.intervals["accuracy"]
        if "known_answers" in record:
            known_answers = set(map(normalize_answer, record["known_answers"]))
            details["unknown_answer_rows"] = int((~rows["answer"].map(normalize_answer).isin(known_answers)).sum())
            queries = {query for query, answer in read_answers() if answer.ignored}
            details["unknown_word_rows"] = sum(
                query in queries for query in map(Query, rows["image"], rows["prompt"], strict=True)
            )
        return Analysis(scores, details)
