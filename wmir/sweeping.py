"""`wmir sweep`: train and evaluate every cell of a sweep's file, and write one table."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from wmir.engine.loading import ModelCache
from wmir.engine.tracking import log_table
from wmir.engine.wandb_run import open_wandb_run
from wmir.errors import WmirError, get_first_line
from wmir.evaluation import evaluate, plan_evaluation
from wmir.report.output import stage_output
from wmir.report.registry import get_renderer
from wmir.report.summary import describe_coverage
from wmir.report.sweep import PAGE, build_sweep_table, summarize_methods, write_sweep_report
from wmir.report.table import Table
from wmir.results import Run
from wmir.settings import SweepSettings
from wmir.settings.sweep import Cell, name_directory, read_sweep
from wmir.terminal import escape_text, format_count
lazy from wmir.training import train

_RUNS = "runs"
_CHECKPOINTS = "checkpoints"


@dataclass(frozen=True)
class SweepResult:
    """The `table` in `directory`, its `notes`, and the error of each cell that failed, by the cell's name."""

    directory: Path
    table: Table
    notes: list[str]
    errors: dict[str, str]

    def summary(self) -> str:
        notes = "\n".join(escape_text(f"Note: {note}") for note in self.notes)
        footer = escape_text(f"Tables are in {self.directory}. The page is {self.directory / PAGE}")
        return "\n\n".join(filter(None, [notes, self.table.format_text(), footer]))


def sweep(settings: SweepSettings) -> SweepResult:
    """Check every cell, evaluate those that are unfinished, and report all that succeed."""
    definition = read_sweep(settings.file)
    title = Path(settings.file).stem
    directory = Path(settings.out or f"runs/{title}").expanduser()
    cells = definition.list_cells(directory / _CHECKPOINTS)
    methods = list(dict.fromkeys(cell.method for cell in cells))
    baseline = methods[0] if definition.baseline is None else str(definition.baseline)
    if baseline not in methods:
        raise WmirError(f"baseline must be one of {'; '.join(methods)}, not {baseline!r}")
    if any(cell.training for cell in cells):
        _check_cells([cell for cell in cells if not cell.training], directory)
    errors = _train_cells(cells, settings.wandb)
    cells = _check_cells([cell for cell in cells if cell.name not in errors], directory)

    runs: dict[tuple[str, str], dict[int | None, Run]] = {}
    model_cache = ModelCache()
    for number, cell in enumerate(cells, 1):
        print(escape_text(f"Cell {number} of {len(cells)}: {cell.name}"), file=sys.stderr)
        try:
            group = f"{title}: {cell.method} on {cell.dataset}"
            run = evaluate(replace(cell.settings, wandb=settings.wandb), model_cache=model_cache, wandb_group=group)
        except Exception as error:  # a model may raise any type, and the other cells do not depend on it
            errors[cell.name] = get_first_line(error)
            print(escape_text(f"It failed: {errors[cell.name]}"), file=sys.stderr)
            continue
        assert run
        runs.setdefault((cell.method, cell.dataset), {})[cell.seed] = run
    if not runs:
        raise WmirError(f"every cell failed, the first with: {next(iter(errors.values()))}")

    results = summarize_methods(runs, baseline)
    table = build_sweep_table(results, next(iter(results[0].runs.values())).task.scorer_class.metric_specs[0])
    notes = [f"{name} failed: {error}" for name, error in errors.items()] + _list_notes(runs)
    if baseline not in {result.method for result in results}:
        notes.append(f"there are no differences, because every cell of the baseline {baseline} failed")
    with stage_output(directory, "sweep") as staging_directory:
        plot_path = write_sweep_report(staging_directory, title, results, table, baseline, notes)
    with open_wandb_run(settings.wandb, directory, "sweep", asdict(definition), title) as wandb_run:
        log_table(wandb_run, "sweep", table.build_dataframe(), directory / plot_path)
    return SweepResult(directory, table, notes, errors)


def _train_cells(cells: Sequence[Cell], wandb_project: str | None) -> dict[str, str]:
    """Finish each distinct training in order. Return the error for each cell whose training failed."""
    cells_by_path = {cell.training.out: cell for cell in cells if cell.training}
    errors_by_path: dict[str | None, str] = {}
    for number, (path, cell) in enumerate(cells_by_path.items(), 1):
        print(escape_text(f"Training {number} of {len(cells_by_path)}: {path}"), file=sys.stderr)
        assert cell.training
        try:
            if cell.training.checkpoint in errors_by_path:
                raise WmirError(f"the training that it continues, {cell.training.checkpoint}, failed")
            train(replace(cell.training, wandb=wandb_project))
        except Exception as error:  # as for a cell
            errors_by_path[path] = get_first_line(error)
            print(escape_text(f"It failed: {errors_by_path[path]}"), file=sys.stderr)
    failed_cells = (cell for cell in cells if cell.settings.checkpoint in errors_by_path)
    return {cell.name: errors_by_path[cell.settings.checkpoint] for cell in failed_cells}


def _check_cells(cells: Sequence[Cell], directory: Path) -> list[Cell]:
    """Return `cells` with their output directories. Raise one `WmirError` that names the invalid ones.

    A directory is named for its run's identity, so an edited file reuses the cells that it does not change.
    """
    if cells:
        print(f"Checking {format_count(len(cells), 'cell')}", file=sys.stderr)
    checked_cells, names_by_error, tasks = [], dict[str, list[str]](), set()
    for cell in cells:
        try:
            plan = plan_evaluation(cell.settings)
        except WmirError as error:
            names_by_error.setdefault(str(error), []).append(cell.name)
            continue
        tasks.add(plan.task.name)
        path = directory / _RUNS / name_directory(cell.method, cell.dataset, plan.identity)
        checked_cells.append(replace(cell, settings=replace(cell.settings, out=str(path))))
    if names_by_error:
        causes = [
            f"{names[0]}{f' and {len(names) - 1} more' if names[1:] else ''}: {error}"
            for error, names in names_by_error.items()
        ]
        raise WmirError(f"no cell was run, because some are invalid. {' | '.join(causes)}")
    if len(tasks) > 1:
        raise WmirError(f"a sweep is for one task, but its cells are for {' and '.join(sorted(tasks))}")
    return checked_cells


def _list_notes(runs: Mapping[tuple[str, str], Mapping[int | None, Run]]) -> list[str]:
    """Return what limits the meaning of each row of the table."""
    notes = []
    for (method, dataset), runs_by_seed in runs.items():
        run = next(iter(runs_by_seed.values()))
        caveats = get_renderer(run.task.name).describe_caveats(run)
        fields = describe_coverage(run) | caveats
        notes += [
            f"{method} on {dataset}. {label}: {text}" for label, text in fields.items() if text and label != "Scored"
        ]
        if len({seed_run.folder for seed_run in runs_by_seed.values()}) < len(runs_by_seed):
            notes.append(f"{method} on {dataset}: some seeds give the same run, since they change no row and no weight")
    return notes
