"""Locking an output directory, and checking that a run would overwrite nothing in it."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

import yaml
from filelock import FileLock, Timeout

from wmir.errors import WmirError
from wmir.runs.files import CONFIG
from wmir.runs.identity import describe_differences
from wmir.runs.records import Identity, Record, read_record
from wmir.settings import DataSettings

_LOCK_FILE = ".lock"


@dataclass(frozen=True)
class DirectoryLayout:
    """The files that a type of run writes into its directory.

    Attributes:
        record_file: Its record.
        format_version: The highest that can be read.
        setup_files: Those that it writes from its start.
        result_files: Those that it writes only once one of `result_markers` exists. Until then they are a user's.
        result_markers: See `result_files`.
        output_patterns: The files whose existence reserves the directory for the record's identity.
    """

    record_file: str
    format_version: int
    setup_files: Sequence[str]
    result_files: Sequence[str]
    result_markers: Sequence[str]
    output_patterns: Sequence[str]


@contextmanager
def claim_directory(directory: Path, layout: DirectoryLayout, identity: Identity, data: DataSettings) -> Iterator[None]:
    """Lock `directory` for the run `identity`. Raise `WmirError` if it has a user's file or another run's output.

    `data` serves to describe how the two runs differ.
    """
    with lock_directory(directory):
        record_path = directory / layout.record_file
        record = read_record(record_path, Record, layout.format_version) if record_path.exists() else None
        _require_no_foreign_files(directory, layout, has_record=record is not None)
        has_output = any(any(directory.glob(pattern)) for pattern in layout.output_patterns)
        if record and record["identity"] != identity and has_output:
            differences = describe_differences(record["identity"], identity) + _describe_data_changes(directory, data)
            raise WmirError(
                f"{directory} contains a different run ({'; '.join(differences)}). "
                "Specify another --out, or delete that directory"
            )
        yield


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Lock `directory` against other commands. A missing one is created, and removed again if it stays empty."""
    if directory.exists() and not directory.is_dir():
        raise WmirError(f"--out {directory} is a file, not a directory")
    is_new = not directory.exists()
    directory.mkdir(parents=True, exist_ok=True)
    lock = FileLock(directory / _LOCK_FILE)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise WmirError(f"another command is writing to {directory}") from None
    try:
        yield
    finally:
        is_unused = is_new and [path.name for path in directory.iterdir()] == [_LOCK_FILE]
        lock.release()
        if is_unused:
            shutil.rmtree(directory)


def _require_no_foreign_files(directory: Path, layout: DirectoryLayout, has_record: bool) -> None:
    has_results = has_record and any((directory / name).exists() for name in layout.result_markers)
    unwritten_names = [] if has_record else [*layout.setup_files]
    unwritten_names += [] if has_results else layout.result_files
    if existing_names := [name for name in unwritten_names if (directory / name).exists()]:
        cause = "that its unfinished run did not write" if has_record else f"but no {layout.record_file}"
        raise WmirError(f"--out {directory} contains {existing_names[0]} {cause}; specify another directory")


def _describe_data_changes(directory: Path, data: DataSettings) -> list[str]:
    """An identity has only a hash of the data, but the directory's config has the settings that produced it."""
    try:
        stored = yaml.safe_load((directory / CONFIG).read_bytes())["data"]
    except OSError, yaml.YAMLError, KeyError, TypeError:
        return []
    return [
        f"data.{name} {stored.get(name)}, not {value}"
        for name, value in asdict(data).items()
        if stored.get(name) != value
    ]
