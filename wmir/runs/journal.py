"""Answers on disk: JSON Lines, one line per query."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from wmir.answers import Answer, Query
from wmir.runs.files import replace_atomically, report_write_errors


def append_answers(path: Path, answers: Mapping[Query, Answer]) -> None:
    """Append `answers`, and return once they are on the disk."""
    with report_write_errors(path), path.open("a", encoding="utf-8") as file:
        file.writelines(json.dumps(query._asdict() | answer.to_json()) + "\n" for query, answer in answers.items())
        file.flush()
        os.fsync(file.fileno())


def read_answers(path: Path) -> Iterator[tuple[Query, Answer]]:
    """Yield the answers in a file. A line that a crash truncated is skipped, so its query is repeated."""
    return ((query, answer) for query, answer, _ in _parse_lines(path))


def merge_answers(source_paths: Sequence[Path], path: Path) -> None:
    """Replace `path` with each query's last line in `source_paths`, sorted by image and prompt."""
    locations = {
        query: (file_index, offset)
        for file_index, source_path in enumerate(source_paths)
        for query, _, offset in _parse_lines(source_path)
    }
    with replace_atomically(path) as temporary_path, temporary_path.open("wb") as merged_file, ExitStack() as stack:
        files = [stack.enter_context(source_path.open("rb")) for source_path in source_paths]
        for query in sorted(locations):
            file_index, offset = locations[query]
            files[file_index].seek(offset)
            merged_file.write(files[file_index].readline().rstrip() + b"\n")


def _parse_lines(path: Path) -> Iterator[tuple[Query, Answer, int]]:
    """Yield each valid line's query, answer and byte offset."""
    offset = 0
    with path.open("rb") as file:
        for line in file:
            try:
                values = json.loads(line)
                yield Query(values["image"], values["prompt"]), Answer.from_json(values), offset
            except ValueError, KeyError, TypeError:
                pass
            offset += len(line)
