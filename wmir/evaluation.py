"""`wmir evaluate`: from settings to a finished run directory, for any task.

The lazy imports take seconds, so they resolve only after the data has been validated.
"""

from collections.abc import Collection, Mapping
from contextlib import nullcontext
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from wmir.data.dataset import Dataset
from wmir.data.leakage import find_seen_environments
from wmir.data.splits import get_environment_noun
from wmir.engine.loading import (
    ModelCache,
    open_checkpoint,
    resolve_run_settings,
    resolve_trained_model,
    select_task,
    suggest_task,
)
from wmir.engine.tracking import Tracker
from wmir.engine.wandb_run import open_wandb_run
from wmir.errors import WmirError
from wmir.hashing import hash_file, hash_json
from wmir.metrics.summary import Scores
from wmir.results import Run, score_run
from wmir.runs.checkpoint import Checkpoint, read_seen_hashes
from wmir.runs.directory import METRICS, REFERENCES, SKIPPED, RunDirectory
from wmir.runs.files import write_config
from wmir.runs.identity import build_run_identity, build_task_record
from wmir.runs.records import DataRecord, Identity, RunRecord
from wmir.runs.tables import write_csv, write_references
from wmir.runs.trained import TrainedModel
from wmir.settings import SAMPLE, Accelerator, DataSettings, EvaluateSettings, ModelSettings
from wmir.tasks.task import Task
lazy from wmir.engine.predict import list_queries, predict_answers
lazy from wmir.engine.trainers import create_trainer, select_thread_count
lazy from wmir.hardware import get_device_name, list_gpus, select_accelerator
lazy from wmir.metrics.metric import score_with_metric
lazy from wmir.models.model import Model
lazy from wmir.models.registry import ResolvedModel
lazy from wmir.report.registry import get_renderer
lazy from wmir.report.run_report import write_report

_MIN_IMAGES_TO_PREPACK = 32  # which repay the seconds of `prepare_for_inference`
# The options that a record has under `model` and `data`, and not under `options`.
_RECORDED_OPTIONS = (
    *("root", "images", "split", "prompt"),
    *("family", "pretrained", "revision", "precision", "quantization"),
)


@dataclass(frozen=True)
class EvaluationPlan:
    """An evaluation whose settings, data and model have been checked. No weights are loaded yet.

    Attributes:
        settings: With every default filled in.
        trained: The checkpoint or the merged model, if there is one.
        model: None for another tool's predictions.
        seen_hashes: Of the images that the model was trained on.
    """

    settings: EvaluateSettings
    task: Task[Any, Any]
    dataset: Dataset
    trained: TrainedModel | None
    model: ResolvedModel | None
    accelerator: Accelerator
    seen_hashes: set[str]
    identity: Identity


def plan_evaluation(settings: EvaluateSettings) -> EvaluationPlan:
    """Load the data and find the model. Raise `WmirError` for any invalid input that shows without running it."""
    checkpoint = open_checkpoint(settings.checkpoint) if settings.checkpoint else None
    if checkpoint:
        settings = replace(settings, checkpoint=str(checkpoint.directory))
    if trained := checkpoint or TrainedModel.find_merged(settings.model.pretrained):
        settings = trained.fill_run_settings(settings)
    task = select_task(settings)
    if settings.predictions is not None:
        settings = replace(settings, data=task.select_prediction_data(settings.data))
    known_checkpoint = None if checkpoint and checkpoint.is_from_peft else settings.checkpoint
    seen_hashes = read_seen_hashes(settings.model.pretrained, known_checkpoint, settings.data.unseen_by)
    excluded_hashes = seen_hashes if settings.data.split in (None, "test") else ()
    with suggest_task(settings):
        dataset = task.load_dataset(settings.data, excluded_hashes, settings.protocol)
    if settings.data.shuffle_images:
        dataset = dataset.shuffle_images(settings.data.seed)
    settings = resolve_run_settings(settings, task, dataset)

    accelerator = select_accelerator(settings.accelerator, settings.devices)
    if settings.spread and accelerator != "cuda":
        raise WmirError(f"--spread is for CUDA GPUs, not for {accelerator}")
    if settings.predictions is None:
        model = resolve_trained_model(settings.model, accelerator, task.name, checkpoint, dataset.get_answer_size())
        model.require_weights()
        settings, versions = replace(settings, model=model.settings), model.versions
    else:
        path = Path(settings.predictions).expanduser().absolute()
        if not path.is_file():
            raise WmirError(f"--predictions {settings.predictions} is not a file")
        settings, model, versions = replace(settings, predictions=str(path)), None, {"predictions": hash_file(path)}
    identity = build_run_identity(
        task.name, settings.model, versions, dataset.source.protocol, settings.zoom, dataset.fingerprint
    )
    return EvaluationPlan(settings, task, dataset, trained, model, accelerator, seen_hashes, identity)


def evaluate(
    settings: EvaluateSettings, *, model_cache: ModelCache | None = None, wandb_group: str | None = None
) -> Run | None:
    """Answer the queries that the run directory has no answer for, then score all.

    With several devices Lightning starts the program again for each further one, and there this returns None.
    """
    plan = plan_evaluation(settings)
    settings, task = plan.settings, plan.task
    name = Path(settings.checkpoint or (plan.model.name if plan.model else "predictions")).name
    default_path = f"runs/{name}-{hash_json(plan.identity)[:8]}"
    directory = RunDirectory(Path(settings.out or default_path).expanduser(), plan.identity)

    trainer = create_trainer(plan.accelerator, 1 if settings.spread or not plan.model else settings.devices)
    task_files = get_renderer(task.name).file_names
    with directory.claim_ownership(settings.data, task_files) if trainer.is_global_zero else nullcontext():
        queries = plan.dataset.queries()
        is_answered = directory.read_answered_queries().issuperset(list_queries(queries))
        if not is_answered and plan.model:
            _query_model(plan, plan.model, queries, trainer, directory, model_cache or ModelCache())
        elif not is_answered:
            _import_predictions(plan, Path(str(settings.predictions)), directory)
        if not trainer.is_global_zero:
            return None
        _write_inputs(plan, directory)
        del plan, queries  # scoring reads the directory, and a large run has no memory for both

        # New, resumed and distributed runs all feed the Metric from the stored answers.
        run = score_run(directory.path, settings.threshold, settings.buckets, score_with_metric)
        (directory.path / METRICS).unlink(missing_ok=True)  # so that it never accompanies another threshold's tables
        write_report(run, directory.path)
        with open_wandb_run(settings.wandb, directory.path, "evaluate", asdict(settings), wandb_group) as wandb_run:
            tracker = Tracker(wandb_run, task, run.image_directory)
            tracker.log_scores("evaluation", Scores(run.rows, run.summary))
            seconds = run.record.get("seconds_per_image")
            tracker.log_summary({"data_fingerprint": run.record["data"]["fingerprint"], "seconds_per_image": seconds})
        return replace(run, reuses_all_answers=is_answered)


def _query_model(
    plan: EvaluationPlan,
    resolved: ResolvedModel,
    queries: dict[str, dict[str, int]],
    trainer: Any,
    directory: RunDirectory,
    model_cache: ModelCache,
) -> None:
    settings = plan.settings
    devices = list_gpus()[: settings.devices] if settings.spread else [trainer.strategy.root_device]
    is_long_run = len(queries) >= _MIN_IMAGES_TO_PREPACK
    model = model_cache.load_model(resolved, devices, plan.dataset.source.protocol, is_long_run)
    if settings.batch_tokens and not model.generates_text:
        raise WmirError("batch_tokens is for language models; use batch_size")
    model.batch_budget = settings.batch_tokens or model.batch_budget
    if trainer.is_global_zero:
        checkpoint = plan.trained if isinstance(plan.trained, Checkpoint) else None
        directory.start_run(_describe_model(plan.task, model, resolved, checkpoint, queries))
        write_config(directory.path, settings)
    thread_count = select_thread_count(settings.workers, model.device)
    model = plan.task.wrap_model(model, settings.zoom, settings.batch_size, thread_count)
    predict_answers(trainer, model, plan.dataset, queries, directory, settings.batch_size, thread_count)


def _import_predictions(plan: EvaluationPlan, path: Path, directory: RunDirectory) -> None:
    answers, record = plan.task.read_predictions(path, plan.dataset)
    record["model"] = {"family": "predictions", "pretrained": str(path), "revision": plan.identity["model.predictions"]}
    directory.start_run({**build_task_record(plan.task.name), **record})
    directory.append_answers(answers)


def _write_inputs(plan: EvaluationPlan, directory: RunDirectory) -> None:
    """Write everything that scoring reads."""
    settings, dataset, trained = plan.settings, plan.dataset, plan.trained
    directory.merge_journals()
    write_config(directory.path, settings)
    write_references(directory.path / REFERENCES, dataset.build_references())
    write_csv(directory.path / SKIPPED, dataset.skipped)
    model_defaults = plan.model.defaults if plan.model else settings.model
    record: RunRecord = {
        "options": _find_recorded_options(settings, plan.task, dataset, model_defaults),
        "data": _describe_data(dataset, settings.data, plan.seen_hashes),
        "skipped": {"rows": len(dataset.skipped), "by_reason": dataset.skipped["problem"].value_counts().to_dict()},
        "validation": trained.record.get("validation") if trained else None,
    }
    if trained and "calibration" in trained.record:
        record["calibration"] = trained.record["calibration"]
    directory.update_record(plan.task.extend_record(record, dataset, settings))


def _describe_model(
    task: Task[Any, Any],
    model: Model[Any],
    resolved: ResolvedModel,
    checkpoint: Checkpoint | None,
    queries: Mapping[str, Collection[str]],
) -> RunRecord:
    prompts = sorted({prompt for image_prompts in queries.values() for prompt in image_prompts})
    record: RunRecord = {
        **build_task_record(task.name),
        **task.describe_model(model),
        "model": {
            "family": resolved.settings.family,
            "pretrained": resolved.settings.pretrained,
            "revision": resolved.versions["pretrained"],
            "checkpoint": str(checkpoint.directory) if checkpoint else None,
            "adapter": resolved.versions.get("adapter"),
            "training": checkpoint.describe_training() if checkpoint else None,
            "precision": resolved.settings.precision if model.runs_locally else "its own precision",
            "quantization": resolved.settings.quantization,
            "device": get_device_name(model.device) if model.runs_locally else "a server",
        },
        "unknown_token_prompts": list(filter(model.has_unknown_tokens, prompts)),
    }
    if resolved.trains_all_weights:
        record["model"] |= {"pretrained": None, "revision": resolved.versions["adapter"]}
        if resolved.settings.pretrained:
            record["model"]["backbone"] = resolved.settings.pretrained
    return record


def _describe_data(dataset: Dataset, settings: DataSettings, seen_hashes: Collection[str]) -> DataRecord:
    image_directory = dataset.source.image_directory
    return {
        "root": settings.root,
        "images": None if settings.root == SAMPLE else str(image_directory),
        "split": settings.split or ("unseen" if dataset.excluded_environments else "all"),
        "seen_homes_left_out": dataset.excluded_environments,
        "seen_homes_scored": find_seen_environments(dataset.annotations, image_directory, seen_hashes),
        "prompt": settings.prompt,
        "fingerprint": dataset.fingerprint,
        "unit": get_environment_noun(dataset.annotations, dataset.group_noun),
    }


def _find_recorded_options(
    settings: EvaluateSettings, task: Task[Any, Any], dataset: Dataset, model_defaults: ModelSettings
) -> dict[str, Any]:
    """Return the data and model options that differ from the task's and the family's defaults."""
    defaults = {"data": task.resolve_settings(EvaluateSettings(), dataset).data, "model": model_defaults}
    return {
        f"{group}.{name}": value
        for group, group_defaults in defaults.items()
        for name, value in asdict(getattr(settings, group)).items()
        if value != getattr(group_defaults, name) and name not in _RECORDED_OPTIONS
    }
