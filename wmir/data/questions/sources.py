"""Recognizing question data: a table, or the directory of NLVR or of CLEVR."""

from collections.abc import Iterator
from pathlib import Path

from wmir.data.dataset import Source
from wmir.data.questions.published import find_published_source
from wmir.data.questions.rows import build_row
from wmir.data.table_source import create_table_source
from wmir.data.tables import Row
from wmir.errors import WmirError
from wmir.settings import DataSettings

QUESTIONS_FILE = "questions.jsonl"


def find_question_source(settings: DataSettings, path: Path) -> Source:
    """Return the source at `path`. Raise `WmirError` if it is none."""
    if not path.exists():
        raise WmirError(f"data.root {settings.root} does not exist")
    image_directory = Path(settings.images).expanduser().absolute() if settings.images else None
    if not settings.columns and (source := find_published_source(path, image_directory, settings.split_seed)):
        return source
    table_path = path / QUESTIONS_FILE if path.is_dir() else path
    if not table_path.is_file():
        raise WmirError(
            f"{path} is not a table of questions, is not NLVR's or CLEVR's directory, and has no {QUESTIONS_FILE}, "
            "which `wmir render --with questions` writes"
        )
    return create_table_source(table_path, settings, ("image", "question", "answer"), ("type",), _build_rows)


def _build_rows(rows: Iterator[Row]) -> Iterator[Row]:
    for cells in rows:
        columns = {column: cells[column] for column in ("environment", "split")}
        row = build_row(cells["image"], cells["question"], cells["answer"], cells["type"], **columns)
        yield row | {"problem": row["problem"] or cells["problem"]}
