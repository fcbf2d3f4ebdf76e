"""Accuracy by question type, and NLVR's consistency."""

from collections.abc import Mapping

import pandas as pd

from wmir.answers import Answer, Query
from wmir.data.questions.words import normalize_answer
from wmir.metrics.scorer import MetricSpec, Scorer
from wmir.metrics.summary import Summary, summarize_rows
from wmir.settings import ScoringSettings


class QuestionScorer(Scorer):
    """An answer is right if its `normalize_answer` is that of the row's `answer`."""

    metric_specs = (MetricSpec("accuracy", "Accuracy", is_binary=True),)
    statistic_columns = ("accuracy",)
    group_columns = ("type",)

    def __init__(self, references: pd.DataFrame, settings: ScoringSettings) -> None:
        super().__init__(references, settings)
        self._expected = self.references["answer"].tolist()

    def compute_row_statistics(self, answers: Mapping[Query, Answer]) -> list[tuple[int, bool]]:
        return [
            (index, normalize_answer(answer.text) == normalize_answer(self._expected[index]))
            for query, answer in answers.items()
            for index in self.row_indices[query]
        ]


def summarize_consistency(rows: pd.DataFrame) -> Summary:
    """Return a summary whose `accuracy` is the fraction of the environments with only right answers."""
    environments = rows.groupby("environment").agg({"accuracy": "min", "type": "first"})
    return summarize_rows(QuestionScorer, environments.reset_index())
