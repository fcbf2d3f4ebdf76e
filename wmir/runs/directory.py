"""A run directory: its files, its record and its answers."""

import uuid
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from wmir.answers import Answer, Query
from wmir.hashing import hash_json
from wmir.runs.files import CONFIG, write_json
from wmir.runs.identity import build_version_record
from wmir.runs.journal import append_answers, merge_answers, read_answers
from wmir.runs.ownership import DirectoryLayout, claim_directory
from wmir.runs.records import Identity, RunRecord, read_record
from wmir.settings import DataSettings

FORMAT_VERSION = 1
SCORING_VERSION = 2  # of the rules that turn data into rows and answers into metrics; a run without one has 1

RECORD = "run.json"
ANSWERS = "answers.jsonl"
REFERENCES = "objects.parquet"
SKIPPED = "skipped.csv"
RESULTS = "results.csv"
REPORT = "report.html"
PLOTS = "plots"
METRICS = "metrics.json"  # written last: a run is finished exactly when this exists
JOURNALS = "journal"


class RunDirectory:
    """One process's access to the directory of the run `identity`."""

    def __init__(self, path: Path, identity: Identity) -> None:
        self.path = path
        self.identity = identity
        # Each process appends to a new file named for its run. So no line ever follows a truncated one, and a
        # process that outlives a killed run cannot write into a different run's answers.
        self._journal_prefix = hash_json(identity)
        self._journal_path = path / JOURNALS / f"{self._journal_prefix}-{uuid.uuid4().hex}.jsonl"

    def claim_ownership(self, data: DataSettings, task_files: Sequence[str] = ()) -> AbstractContextManager[None]:
        """Return `claim_directory` for a run that also writes `task_files`."""
        layout = DirectoryLayout(
            RECORD,
            FORMAT_VERSION,
            setup_files=(CONFIG, JOURNALS),
            result_files=(ANSWERS, REFERENCES, SKIPPED, RESULTS, *task_files, REPORT, PLOTS, METRICS),
            result_markers=(ANSWERS, METRICS),
            output_patterns=(ANSWERS, METRICS, f"{JOURNALS}/*-*.jsonl"),
        )
        return claim_directory(self.path, layout, self.identity, data)

    def start_run(self, provenance: RunRecord) -> None:
        """Make the run unfinished, and record the model that is about to answer."""
        (self.path / METRICS).unlink(missing_ok=True)
        continued_record = read_run_record(self.path) if self._list_answer_files() else None
        record: RunRecord = {"format_version": FORMAT_VERSION, "identity": self.identity, **provenance}
        # Stored answers keep the version under which they were produced.
        record["scoring_version"] = continued_record.get("scoring_version", 1) if continued_record else SCORING_VERSION
        write_json(self.path / RECORD, record | build_version_record(continued_record))

    def update_record(self, metadata: RunRecord) -> None:
        """Add `metadata`, which is no part of the identity and so may change between two commands."""
        write_json(self.path / RECORD, read_run_record(self.path) | metadata)

    def append_answers(self, answers: Mapping[Query, Answer]) -> None:
        """Write `answers` durably to this process's journal."""
        self._journal_path.parent.mkdir(exist_ok=True)
        append_answers(self._journal_path, answers)

    def read_answered_queries(self) -> set[Query]:
        """Return every query with an answer so far, from all processes."""
        return {query for path in self._list_answer_files() for query, _ in read_answers(path)}

    def merge_journals(self) -> None:
        """Move the journals' answers into `answers.jsonl`."""
        if journal_paths := self._list_journal_files():
            merge_answers(self._list_answer_files(), self.path / ANSWERS)
            for path in journal_paths:
                path.unlink()
            with suppress(OSError):  # it contains files that this run did not write
                (self.path / JOURNALS).rmdir()

    def _list_journal_files(self) -> list[Path]:
        return sorted((self.path / JOURNALS).glob(f"{self._journal_prefix}-*.jsonl"))

    def _list_answer_files(self) -> list[Path]:
        return [*self._list_journal_files(), *self.path.glob(ANSWERS)]


def read_run_record(directory: Path) -> RunRecord:
    return read_record(directory / RECORD, RunRecord, FORMAT_VERSION)
