"""The part of the report for the task `questions`: wrong answers with their images and the attention to their words."""

from collections.abc import Iterator
from math import exp
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from wmir.answers import Answer, Query
from wmir.data.leakage import LEAKAGE_KEY
from wmir.data.questions.words import split_words
from wmir.hashing import hash_keys
from wmir.metrics.scorer import MetricSpec
from wmir.report.metric_tables import describe_interval
from wmir.report.pages import encode_thumbnail
from wmir.report.plots import PlotWriter
from wmir.report.renderer import PageContext, ReportRenderer
from wmir.report.summary import get_unit
from wmir.report.table import COUNT, PERCENT, TEXT, Table
from wmir.results import Run
from wmir.runs.directory import ANSWERS
from wmir.runs.journal import read_answers
from wmir.terminal import escape_text, format_count

_MAX_CARDS = 48
_MAX_CONFUSIONS = 20
_THUMBNAIL_SIDE = 400
_CONSISTENCY = MetricSpec("consistency", "Consistency", is_binary=True)


class Card(NamedTuple):
    """A wrong answer. `attention` has each word with its weight, for each step."""

    image: str
    image_url: str | None
    type: str
    question: str
    expected: str
    predicted: str
    probability: float | None
    unknown_words: str
    attention: list[list[tuple[str, float]]]


class QuestionsRenderer(ReportRenderer):
    report_template = "questions/report.html"
    further_columns = ((_CONSISTENCY.label, PERCENT),)

    def describe_metrics(self, run: Run) -> dict[str, str]:
        fields = super().describe_metrics(run)
        if "consistency" in run.metrics:
            interval = describe_interval(run.metrics["consistency_interval"], _CONSISTENCY, get_unit(run))
            fields[_CONSISTENCY.label] = f"{PERCENT(run.metrics['consistency'])} ({interval})"
        return fields

    def describe_caveats(self, run: Run) -> dict[str, str]:
        counts = []
        if row_count := run.metrics.get("unknown_answer_rows"):
            counts.append(
                f"{format_count(row_count, 'row')} with an answer that the model cannot give, scored as wrong"
            )
        if row_count := run.metrics.get("unknown_word_rows"):
            counts.append(f"{format_count(row_count, 'row')} with a word that it was not trained on")
        return super().describe_caveats(run) | ({"Unknown": "; ".join(counts)} if counts else {})

    def list_further_values(self, run: Run) -> list[float | None]:
        return [run.metrics.get("consistency")]

    def build_results_table(self, rows: pd.DataFrame) -> pd.DataFrame:
        table = rows.drop(columns=LEAKAGE_KEY, errors="ignore").astype({"accuracy": bool})
        return table.rename(columns={"prompt": "question", "accuracy": "correct"})

    def render_run(self, run: Run, directory: Path, plots: PlotWriter, images_option: str | None) -> PageContext:
        wrong_rows = run.rows[run.rows["accuracy"] == 0]
        confusions = wrong_rows.value_counts(["type", "answer", "text"]).head(_MAX_CONFUSIONS).reset_index()
        columns = {"Type": TEXT, "Expected": TEXT, "Answered": TEXT, "Rows": COUNT}
        return {
            "breakdowns": self.render_breakdowns(run, plots),
            "confusions": Table(columns, confusions.itertuples(index=False)),
            "wrong_count": len(wrong_rows),
            "cards": list(_build_cards(run, _sample_rows(wrong_rows))),
        }


def _sample_rows(rows: pd.DataFrame) -> pd.DataFrame:
    """Return a fixed random sample, with as many rows of each type as of any other where it has that many."""
    shuffled = rows.iloc[hash_keys(rows["image"] + rows["prompt"], "card", 0).argsort(kind="stable")]
    ranks = shuffled.groupby("type").cumcount().to_numpy()
    return shuffled.iloc[ranks.argsort(kind="stable")[:_MAX_CARDS]].sort_values("type", kind="stable")


def _build_cards(run: Run, rows: pd.DataFrame) -> Iterator[Card]:
    queries = list(map(Query, rows["image"], rows["prompt"], strict=True))
    query_set = set(queries)
    answers: dict[Query, Answer] = {
        query: answer for query, answer in read_answers(run.folder / ANSWERS) if query in query_set
    }
    for query, question_type, expected in zip(queries, rows["type"], rows["answer"], strict=True):
        answer, words = answers[query], split_words(query.prompt)
        yield Card(
            image=escape_text(query.image),
            image_url=encode_thumbnail(run.image_directory / query.image, _THUMBNAIL_SIDE),
            type=escape_text(question_type),
            question=escape_text(query.prompt),
            expected=escape_text(expected),
            predicted=escape_text(answer.text),
            probability=exp(answer.scores[0]) if answer.scores else None,
            unknown_words=answer.ignored,
            attention=[list(zip(words, weights, strict=False)) for weights in answer.attention],
        )
