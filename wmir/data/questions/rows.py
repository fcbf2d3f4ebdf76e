"""A row of question data, whichever file it is from."""

from typing import Any

from wmir.data.limits import MAX_PHRASE_LENGTH
from wmir.data.questions.words import split_words
from wmir.data.table_source import format_cell
from wmir.data.tables import Row
from wmir.data.values import normalize_name

_DEFAULT_TYPE = "untyped"
_SPREADSHEET_ERRORS = ("#n/a", "#value!", "#ref!", "#div/0!", "#name?", "#num!")


def build_row(image: Any, question: Any, answer: Any, question_type: Any = None, **columns: str) -> Row:
    """Return the row, with its `problem` if it cannot be scored. Raise `ValueError` for a value of the wrong type."""
    if not isinstance(image, str | None):
        raise ValueError("image must be a file's path")
    prompt, answer = (
        normalize_name(format_cell(question, "question")),
        normalize_name(format_cell(answer, "answer")).lower(),
    )
    problem = ""
    if not split_words(prompt):
        problem = "question is empty"
    elif len(prompt) > MAX_PHRASE_LENGTH:
        prompt, problem = prompt[:MAX_PHRASE_LENGTH], f"question has more than {MAX_PHRASE_LENGTH:,} characters"
    elif not answer:
        problem = "answer is empty"
    elif answer in _SPREADSHEET_ERRORS:
        problem = "answer is a spreadsheet's error"
    question_type = format_cell(question_type, "type") or _DEFAULT_TYPE
    return {
        "image": image or "",
        "prompt": prompt,
        "answer": answer,
        "type": question_type,
        "problem": problem,
    } | columns
