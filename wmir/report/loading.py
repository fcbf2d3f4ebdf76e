"""Loading the runs that `report`, `gallery` and `compare` name."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path

from wmir.errors import WmirError
from wmir.report.grounding.study_files import STUDY_THRESHOLD, load_study_file
from wmir.results import Run, read_scoring_settings, score_run
from wmir.runs import checkpoint
from wmir.runs.directory import METRICS, RECORD
from wmir.settings import OtherBuckets, ReadSettings, ScoringSettings


def load_runs(names: Sequence[str], settings: ReadSettings, allows_tables: bool = False) -> list[Run]:
    """Score all with one threshold and one set of buckets: those of `settings`, else those of the first run.

    With `allows_tables`, a name may be one of the study's tables, which has no rows.
    """
    paths = [_validate_run_path(name) for name in names]
    stored_settings = [read_scoring_settings(path) for path in paths if path.is_dir()]
    defaults = stored_settings[0] if stored_settings else ScoringSettings()
    threshold = defaults.threshold if settings.threshold is None else settings.threshold
    if files := [path for path in paths if not path.is_dir()]:
        if settings.threshold not in (None, STUDY_THRESHOLD):
            raise WmirError(f"{files[0]} keeps only what counted at IoU {STUDY_THRESHOLD}, so it takes no --threshold")
        threshold = STUDY_THRESHOLD
    buckets = settings.buckets.apply_to(defaults.buckets)
    image_directory = Path(settings.images).expanduser() if settings.images else None
    if image_directory and not image_directory.is_dir():
        raise WmirError(f"--images {settings.images} is not a directory")

    runs: list[Run] = []
    for path in paths:
        run = score_run(path, threshold, buckets) if path.is_dir() else load_study_file(path, buckets)
        if run.rows.empty and not allows_tables:
            raise WmirError(f"{path} is a table without rows; only `wmir compare` takes it")
        if runs and run.task.name != runs[0].task.name:
            raise WmirError(f"{paths[0]} is a run of the task {runs[0].task.name}, but {path} of {run.task.name}")
        runs.append(replace(run, image_directory=image_directory or run.image_directory))
    is_explicit = {"threshold": settings.threshold is not None, "buckets": settings.buckets != OtherBuckets()}
    runs[0].task.require_options([option for option in is_explicit if is_explicit[option]])
    return runs


def name_runs(paths: Sequence[Path]) -> list[str]:
    """Return the shortest suffix of each of `paths` that distinguishes it from the others."""
    all_parts = [(*path.resolve().parts[:-1], path.stem if path.is_file() else path.resolve().name) for path in paths]
    if duplicates := [path for index, path in enumerate(paths) if all_parts[index] in all_parts[:index]]:
        raise WmirError(f"{duplicates[0]} is given twice; to compare it with itself, name the two with --names")
    names = []
    for parts in all_parts:
        others = [other for other in all_parts if other is not parts]
        length = next(length for length in count(1) if all(other[-length:] != parts[-length:] for other in others))
        names.append("/".join(parts[-length:]))
    return names


def _validate_run_path(name: str) -> Path:
    path = Path(name).expanduser()
    if not path.exists():
        raise WmirError(f"{name} does not exist")
    if (path / checkpoint.RECORD).exists():
        runs = ", ".join(str(record.parent) for record in sorted(path.glob(f"{checkpoint.TEST_RUNS}/*/{RECORD}")))
        raise WmirError(f"{name} is a checkpoint, not a run. Its runs: {runs or 'none'}")
    if path.is_dir() and not (path / RECORD).exists():
        hint = ". It is a report: specify its run, with --threshold if necessary" if (path / METRICS).exists() else ""
        raise WmirError(f"{name} is not a run directory: it has no {RECORD}{hint}")
    return path
