"""The evaluations that follow training: the calibration, the test and the retention."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from wmir.engine.tracking import Tracker
from wmir.errors import WmirError
from wmir.evaluation import evaluate
from wmir.hardware import release_memory
from wmir.metrics.paired import compare_rows
from wmir.metrics.summary import Scores
from wmir.results import PairedRuns, Run, TrainingResult
from wmir.runs import checkpoint
from wmir.runs.files import write_json
from wmir.settings import DataSettings, EvaluateSettings, ModelSettings, TrainSettings
from wmir.tasks.task import Task
from wmir.tasks.training_data import TrainingData

_TEST = "test"
_RETENTION = "retention"


def list_test_answer_sizes(task: Task[Any, Any], settings: TrainSettings, seen_hashes: set[str]) -> list[int]:
    """Load each test's data, so that a run which could not be tested does not start."""
    return [_get_test_answer_size(task, name, data, seen_hashes) for name, data in _list_test_data(settings).items()]


def calibrate_adapter(task: Task[Any, Any], data: TrainingData, settings: TrainSettings, directory: Path) -> None:
    """Store the task's calibration of the best adapter, unless the checkpoint has one."""

    def evaluate_data(data_settings: DataSettings) -> dict[str, Any]:
        adapter_settings = replace(
            _build_test_settings(settings), data=data_settings, checkpoint=str(directory.absolute())
        )
        return _evaluate_model(adapter_settings, directory, "calibration").metrics

    if "calibration" in checkpoint.Checkpoint.open_directory(str(directory)).record:
        return
    if calibration := task.calibrate_model(data.validation_settings, data.validation, evaluate_data):
        checkpoint.update_checkpoint_record(directory, {"calibration": calibration})


def run_tests(
    result: TrainingResult,
    settings: TrainSettings,
    role: str,
    previous: ModelSettings | None,
    tracker: Tracker,
    step: int,
) -> TrainingResult:
    """Return `result` with its tests. `role` names the trained weights' runs.

    `previous` is the base model as it was used before training, against which retention is measured. A network that was
    trained from scratch has none.
    """
    path = str(result.directory.absolute())
    for name, data in _list_test_data(settings, result.directory).items():
        trained_settings = replace(_build_test_settings(settings), data=data, checkpoint=path)
        settings_by_role = {role: trained_settings}
        if previous:
            base_model = settings.model if name == _TEST else previous
            base_settings = replace(trained_settings, model=base_model, checkpoint=settings.checkpoint)
            settings_by_role = {"base": base_settings} | settings_by_role
        result = _run_test(name, result, settings_by_role, tracker, step)
    return result


def _list_test_data(settings: TrainSettings, directory: Path | None = None) -> dict[str, DataSettings]:
    """Return the data of each comparison, without what the checkpoint in `directory` has seen."""
    unseen_by = str(directory.absolute()) if directory else None
    test_data = {}
    if settings.data.split != "all":
        test_data[_TEST] = replace(settings.data, split="test", unseen_by=unseen_by)
    if settings.retention.root:
        retention = replace(settings.retention, unseen_by=unseen_by)
        if settings.data.prompt:  # the checkpoint's prompt would otherwise apply, and to the adapter's run alone
            retention = replace(retention, prompt=retention.prompt or "entity", fallback=retention.fallback or "entity")
        test_data[_RETENTION] = retention
    return test_data


def _get_test_answer_size(task: Task[Any, Any], name: str, data: DataSettings, seen_hashes: set[str]) -> int:
    try:
        return task.load_dataset(
            data, seen_hashes if data.split in (None, "test") else (), "instance"
        ).get_answer_size()
    except WmirError as error:
        location = "the test split" if name == _TEST else "--retention.root"
        raise WmirError(f"no test would be possible after training. In {location}, {error}") from error


def _build_test_settings(settings: TrainSettings) -> EvaluateSettings:
    """Return what the evaluations after training share."""
    return EvaluateSettings(
        settings.model,
        zoom=settings.zoom,
        threshold=settings.threshold,
        buckets=settings.buckets,
        accelerator=settings.accelerator,
        workers=settings.workers,
        task=settings.task,
    )


def _evaluate_model(settings: EvaluateSettings, directory: Path, name: str) -> Run:
    """Write the run `name` among the tests in `directory`."""
    release_memory()  # two networks may not fit
    run = evaluate(replace(settings, out=str(directory / checkpoint.TEST_RUNS / name)))
    assert run
    return run


def _run_test(
    name: str, result: TrainingResult, settings_by_role: dict[str, EvaluateSettings], tracker: Tracker, step: int
) -> TrainingResult:
    """Return `result` with the runs of the base model, if there is one, and of the best weights on the same rows."""
    prefix = "" if name == _TEST else f"{name}_"
    runs = []
    for role, settings in settings_by_role.items():
        run = _evaluate_model(settings, result.directory, prefix + role)
        tracker.log_scores(f"{name}/{role}", Scores(run.rows, run.summary), step)
        runs.append(run)
    if len(runs) == 1:
        return replace(result, adapter=runs[0])
    base, adapter = runs
    comparison = compare_rows(result.task.scorer_class, base.rows, adapter.rows)
    file_name = checkpoint.COMPARISON if name == _TEST else checkpoint.RETENTION
    write_json(result.directory / file_name, comparison.to_json())
    tracker.log_comparison(f"{name}/difference", comparison, step)
    if name == _TEST:
        return replace(result, base=base, adapter=adapter, comparison=comparison)
    return replace(result, retention=PairedRuns(base, adapter, comparison))
