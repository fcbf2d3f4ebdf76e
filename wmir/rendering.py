"""`wmir render`: generate the homes that a directory does not have yet."""

import json
import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from tqdm import tqdm

from wmir.data.values import report_read_errors
from wmir.errors import WmirError
from wmir.runs.files import write_json, write_text
from wmir.runs.identity import describe_differences
from wmir.runs.ownership import lock_directory
from wmir.runs.records import Identity, Record, read_record
from wmir.settings import RenderSettings
from wmir.terminal import escape_text, format_count
lazy from wmir.data.placement.reader import PLACEMENTS_FILE
lazy from wmir.data.questions.sources import QUESTIONS_FILE
lazy from wmir.data.questions.web import TAGS_FILE
lazy from wmir.render.home_files import format_credits, get_home_directory, list_home_files
lazy from wmir.render.library import FurnitureLibrary
lazy from wmir.render.placement.files import PLACEMENT_DIRECTORY, read_placement_rows
lazy from wmir.render.question_tables import build_question_rows, build_tag_rows
lazy from wmir.render.workers import render_homes
lazy from wmir.report.output import stage_output

_RECORD = "render.json"
_CREDITS = "CREDITS.md"
_FORMAT_VERSION = 1
_GENERATOR_VERSION = 1  # raised by any change that gives another home for the same id
_MAX_DEFAULT_WORKERS = 16


@dataclass(frozen=True)
class RenderResult:
    """The `directory` of homes, how many were requested, how many of those it did not have, and its new `tables`."""

    directory: Path
    home_count: int
    rendered_count: int
    tables: Sequence[str] = ()

    def summary(self) -> str:
        text = f"Rendered {format_count(self.rendered_count, 'home')} in {self.directory}"
        if existing_count := self.home_count - self.rendered_count:
            text += f", which already had {existing_count:,} of the {self.home_count:,}"
        return "\n".join(map(escape_text, [f"{text}. Use it as --data.root.", *self.tables]))


def render(settings: RenderSettings) -> RenderResult:
    """Write the missing homes. A script must call this under `if __name__ == "__main__"`, since it starts processes."""
    if not all(map(find_spec, ("moderngl", "trimesh"))):
        raise WmirError("render needs an optional extra. In wmir's checkout, run `pip install '.[render]'`")
    credits_text = format_credits(FurnitureLibrary(Path(settings.libraries).expanduser()))
    identity = {
        "furniture": settings.furniture,
        "variation": settings.variation,
        "generator_version": _GENERATOR_VERSION,
    }
    directory = Path(settings.out).expanduser()
    with lock_directory(directory):
        _claim_directory(directory, identity)
        write_text(directory / _CREDITS, credits_text)
        home_ids = range(settings.first_id, settings.first_id + settings.homes)
        last_part = PLACEMENT_DIRECTORY if "placements" in (settings.with_ or ()) else ""
        missing_ids = [
            home_id for home_id in home_ids if not (get_home_directory(directory, home_id) / last_part).exists()
        ]
        worker_count = settings.workers or min(os.process_cpu_count() or 1, _MAX_DEFAULT_WORKERS)
        completions = render_homes(directory, missing_ids, settings, worker_count)
        existing_count = len(home_ids) - len(missing_ids)
        with (
            closing(completions),
            tqdm(desc="Rendering", total=len(home_ids), initial=existing_count, unit=" homes") as bar,
        ):
            for _ in completions:
                bar.update()
    tables = []
    if "questions" in (settings.with_ or ()):
        tables.append(_write_table(directory / QUESTIONS_FILE, build_question_rows))
    if "tags" in (settings.with_ or ()):
        description = _write_table(directory / TAGS_FILE, partial(build_tag_rows, wrong_rate=settings.wrong_tags))
        tables.append(f"{description} Each tag is wrong with probability {settings.wrong_tags:g}.")
    if "placements" in (settings.with_ or ()):
        tables.append(_write_table(directory / PLACEMENTS_FILE, read_placement_rows))
    return RenderResult(directory, len(home_ids), len(missing_ids), tables)


def _write_table(path: Path, build_rows: Callable[[Path, Path], Iterable[dict[str, Any]]]) -> str:
    """Write the rows of every home next to `path`, and return a description. A table that was edited is an error."""
    lines = []
    for home_path in list_home_files(path.parent):
        with report_read_errors(home_path):
            lines += [json.dumps(row) + "\n" for row in build_rows(path.parent, home_path)]
    with stage_output(path.parent, path.stem) as staging_directory:
        write_text(staging_directory / path.name, "".join(lines))
    return f"{path} has {format_count(len(lines), 'row')}."


def _claim_directory(directory: Path, identity: Identity) -> None:
    """Write the record. Raise `WmirError` if `directory` has a user's files, or homes of another `identity`."""
    record_path = directory / _RECORD
    if record_path.exists():
        stored_identity = read_record(record_path, Record, _FORMAT_VERSION)["identity"]
        if differences := describe_differences(stored_identity, identity):
            raise WmirError(f"{directory} is for other homes ({'; '.join(differences)}); specify another directory")
    elif names := sorted(path.name for path in directory.glob("[!.]*")):
        raise WmirError(f"{directory} contains {names[0]} but no {_RECORD}; specify another directory")
    write_json(record_path, {"format_version": _FORMAT_VERSION, "identity": identity})
