"""Atomic writes: after a crash, a file has either its old or its new content."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

import yaml

from wmir.errors import WmirError, get_first_line
from wmir.settings import RunSettings

CONFIG = "config.yaml"


@contextmanager
def report_write_errors(path: Path) -> Iterator[None]:
    """Convert an `OSError`, such as that of a full disk, to a `WmirError` that names `path`."""
    try:
        yield
    except OSError as error:
        reason = error.strerror or get_first_line(error)
        raise WmirError(f"cannot write {path}: {reason}. What was finished is kept") from error


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write, and then rename it to `path`."""
    temporary_path = path.with_name(f".{path.name}.partial")
    try:
        with report_write_errors(path):
            yield temporary_path
            with temporary_path.open("rb+") as file:
                os.fsync(file.fileno())
            temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes | memoryview) -> None:
    with replace_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    with replace_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")


def write_json(path: Path, value: object) -> None:
    """Write `value` as strict JSON, without NaN."""
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def write_config(directory: Path, settings: RunSettings) -> None:
    """Write the `config.yaml` that repeats a run."""
    config = {name: value for name, value in asdict(settings).items() if name != "out"}
    write_text(directory / CONFIG, yaml.safe_dump(config, sort_keys=False, allow_unicode=True))
