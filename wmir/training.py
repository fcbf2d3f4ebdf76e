"""`wmir train`: from settings to a checkpoint and its comparison with the base model, for any task."""

import sys
from contextlib import ExitStack
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save

from wmir.data.training_set import TrainingSet
from wmir.engine.datastore import write_tuned_datastore
from wmir.engine.fit import create_fit_trainer, fit_model
from wmir.engine.loading import open_checkpoint, resolve_run_settings, resolve_trained_model, select_task, suggest_task
from wmir.engine.tracking import Tracker
from wmir.engine.trainers import select_thread_count
from wmir.engine.wandb_run import open_wandb_run
from wmir.errors import WmirError
from wmir.final_evaluation import calibrate_adapter, list_test_answer_sizes, run_tests
from wmir.hardware import select_accelerator
from wmir.hashing import hash_json
from wmir.models.model import Model
from wmir.models.registry import ResolvedModel
from wmir.models.scratch import ScratchModel
from wmir.report.model_card import write_model_card
from wmir.report.summary import describe_unknown_tokens
from wmir.results import TrainingResult
from wmir.runs import checkpoint
from wmir.runs.files import write_config
from wmir.runs.history import History
from wmir.runs.identity import build_run_identity, build_task_record, build_training_identity
from wmir.runs.records import CheckpointRecord, Identity
from wmir.runs.state import State
from wmir.runs.trained import DATASTORE, TrainedModel
from wmir.settings import FitSettings, LoraSettings, ScoringSettings, TrainSettings
from wmir.settings.options import find_overrides
from wmir.settings.validation import require_option
from wmir.tasks.training_data import TrainingData, load_training_data
from wmir.terminal import escape_text, format_count

_LORA_SHAPE_OPTIONS = ("rank", "alpha", "language", "projection", "vision")
_RECIPE_OPTIONS = ("optimizer", "learning_rate", "weight_decay", "batch_size")
_STEP_OPTIONS = ("checkpoint", "devices", "nodes")
_DATASTORE_EXAMPLES = 512


def train(settings: TrainSettings) -> TrainingResult | None:
    """Train from the step at which the directory's run stopped, then test. Only the first process returns a result."""
    parent = open_checkpoint(settings.checkpoint) if settings.checkpoint else None
    if parent:
        settings = _inherit_settings(settings, parent)
    if trained := parent or TrainedModel.find_merged(settings.model.pretrained):
        settings = trained.fill_run_settings(settings)
    task = select_task(settings)
    inherited_hashes = checkpoint.read_seen_hashes(settings.model.pretrained, settings.checkpoint)
    with suggest_task(settings):
        data = load_training_data(task, settings.data, settings.train, settings.zoom, settings.web, inherited_hashes)
    seen_hashes = data.seen_hashes
    answer_size = max([data.validation.get_answer_size(), *list_test_answer_sizes(task, settings, seen_hashes)])

    accelerator = select_accelerator(settings.accelerator, settings.devices)
    resolved = resolve_trained_model(settings.model, accelerator, task.name, parent, answer_size)
    if resolved.trains_all_weights:
        _require_scratch_options(settings, resolved)
    files = checkpoint.NETWORK_FILES if resolved.trains_all_weights else checkpoint.ADAPTER_FILES
    previous = resolve_trained_model(resolved.get_previous_settings(), accelerator, task.name, parent, answer_size)
    settings = replace(resolve_run_settings(settings, task, data.validation), model=resolved.settings)
    trainer = create_fit_trainer(
        accelerator, settings.devices, settings.nodes, settings.model.precision, settings.train
    )
    run_identity = build_run_identity(
        task.name, settings.model, resolved.versions, "instance", settings.zoom, data.fingerprint
    )
    identity = build_training_identity(
        run_identity, settings.lora, settings.train, settings.web, settings.threshold, settings.devices * settings.nodes
    )
    default_path = f"checkpoints/{Path(resolved.name).name}-{hash_json(identity)[:8]}"
    directory = Path(settings.out or default_path).expanduser()
    is_first_process = trainer.is_global_zero

    with ExitStack() as stack:
        if is_first_process:
            stack.enter_context(checkpoint.claim_checkpoint(directory, identity, settings.data))
        # Without steps there is no state to save, and the run is finished once it has been tuned.
        state = (
            State.read_from(directory, files)
            if resolved.has_gradient_steps
            else State(finished=checkpoint.is_tuned(directory))
        )
        history = History(state.history, [spec.name for spec in task.scorer_class.metric_specs])
        group = f"{Path(resolved.name).name}-{hash_json(identity | {'train.seed': None})[:8]}"  # equal for all seeds
        project = settings.wandb if is_first_process else None
        wandb_run = stack.enter_context(open_wandb_run(project, directory, "train", asdict(settings), group))
        tracker = Tracker(wandb_run, task, data.validation.source.image_directory)
        if is_first_process:
            state.require_no_foreign_results(directory, history)
            state.repair_best_weights(directory / files.weights, history)

        if not state.finished or not checkpoint.has_setup_files(directory):
            model = resolved.load(trainer.strategy.root_device)
            model.prepare_for_training()
            notes = []
            for stage in data.stages:
                notes += [*_remove_unreadable_prompts(model, stage.training_set), *stage.training_set.notes]
            if is_first_process:
                record = _build_record(settings, task.name, data.training_set.labels, identity)
                if resolved.allows_empty_answers:
                    record["allows_empty_answers"] = True
                if resolved.trains_all_weights:
                    record["has_all_weights"] = True
                if isinstance(model, ScratchModel) and model.has_datastore:
                    record["further_files"] = [DATASTORE]  # so that the checkpoint does not open without it
                checkpoint.start_checkpoint(directory, record, seen_hashes, is_resumed=state.step > 0 or state.finished)
                write_config(directory, settings)
                for line in (*notes, _describe_data(data)):
                    print(escape_text(line), file=sys.stderr)
            thread_count = select_thread_count(settings.workers, model.device)
            scoring = ScoringSettings("instance", settings.threshold, settings.buckets)
            scorer = task.create_scorer(data.validation.build_references(), scoring)
            if resolved.has_gradient_steps:
                fit_model(
                    trainer,
                    model,
                    task.wrap_model(model, settings.zoom, thread_count=thread_count),
                    data,
                    scorer,
                    settings=settings.train,
                    lora=settings.lora,
                    state=state,
                    history=history,
                    directory=directory,
                    files=files,
                    tracker=tracker,
                    thread_count=thread_count,
                    add_datastore=partial(
                        _add_datastore, model, previous, data, settings, parent, directory, is_first_process
                    ),
                )
            if is_first_process and isinstance(model, ScratchModel) and model.has_datastore:
                write_tuned_datastore(model, data, scorer, directory, settings.train.seed)
            del model
        if torch.distributed.is_initialized():
            trainer.strategy.barrier()
            torch.distributed.destroy_process_group()
        if not is_first_process:
            return None

        del trainer  # the test loads the model again, as a user of the checkpoint would
        if settings.data.split != "all" and (data.training_set.has_empty_targets or resolved.can_decline):
            calibrate_adapter(task, data, settings, directory)
        finished_checkpoint = checkpoint.Checkpoint.open_directory(str(directory))
        tracker.log_adapter(directory, finished_checkpoint.list_evaluation_files())
        tuning = finished_checkpoint.record.get("tuning")
        best_step = history.find_best_step() if history.steps else 0
        tracker.log_summary({"best_step": best_step, "data_fingerprint": data.fingerprint})
        tracker.log_summary({"tuning": tuning} if tuning else {})
        result = TrainingResult(directory, task, history, tuning=tuning)
        base_model = previous.settings if resolved.can_answer else None
        result = run_tests(result, settings, files.noun, base_model, tracker, state.step)
        write_model_card(
            result, finished_checkpoint, str(settings.data.root), _describe_data(data).removeprefix("Training on ")
        )
        return result


def _inherit_settings(settings: TrainSettings, parent: checkpoint.Checkpoint) -> TrainSettings:
    """Return `settings` with the shape of the adapters of `parent`, or the recipe of its network.

    Raise `WmirError` if they specify another shape.
    """
    if settings.out and Path(settings.out).expanduser().resolve() == parent.directory.resolve():
        raise WmirError(f"--out must be a new directory, since {parent.directory} is the checkpoint to train further")
    if parent.is_from_peft:
        raise WmirError(
            f"wmir did not train {settings.checkpoint}; merge it, and pass the result to --model.pretrained"
        )
    shape = {name: parent.record["identity"][f"lora.{name}"] for name in _LORA_SHAPE_OPTIONS}
    for name, value in shape.items():
        is_valid = getattr(settings.lora, name) in (value, getattr(LoraSettings(), name))
        require_option(is_valid, f"lora.{name}", getattr(settings.lora, name), f"{value}, as in the checkpoint")
    fit = settings.train
    if parent.record.get("has_all_weights"):  # the defaults are for adapters
        names = (name for name in _RECIPE_OPTIONS if getattr(fit, name) == getattr(FitSettings(), name))
        fit = replace(fit, **{name: parent.record["identity"].get(f"train.{name}") for name in names})  # type: ignore[arg-type]
    return replace(settings, checkpoint=str(parent.directory), lora=replace(settings.lora, **shape), train=fit)


def _require_scratch_options(settings: TrainSettings, model: ResolvedModel) -> None:
    """Raise `WmirError` for an option that needs an adapter or a base model."""
    if settings.lora != LoraSettings():
        raise WmirError(f"the options under lora do not apply to a {model.settings.family} model: it has no adapter")
    if not model.has_gradient_steps:
        options = [name for name in find_overrides(settings) if name.startswith("train.") or name in _STEP_OPTIONS]
        if unsupported := [name for name in options if name not in ("train.seed", "train.validation_rows")]:
            raise WmirError(f"--{unsupported[0]} does not apply to a {model.settings.family} model: it takes no steps")
    if settings.retention.root and not model.can_answer:
        raise WmirError(f"--retention.root needs --checkpoint, since a new {model.settings.family} model knows nothing")


def _add_datastore(
    model: Model[Any],
    previous: ResolvedModel,
    data: TrainingData,
    settings: TrainSettings,
    parent: checkpoint.Checkpoint | None,
    directory: Path,
    is_first_process: bool,
) -> None:
    """Build, set and write the datastore, if `model` has one. `previous` is `model` before training."""
    images = data.training_set.sample_images(_DATASTORE_EXAMPLES, settings.train.seed)
    examples = data.training_set.iterate_inputs(images)
    if datastore := model.build_datastore((environment, model.preprocess(inputs)) for environment, inputs in examples):
        model.set_datastore(datastore, previous.load(model.device))
        if is_first_process:
            checkpoint.write_datastore(directory, save(datastore), parent)


def _remove_unreadable_prompts(model: Model[Any], training_set: TrainingSet[Any]) -> list[str]:
    """Remove the prompts that `model` cannot distinguish, and return the notes for the user."""
    prompts = training_set.list_prompts()
    model.estimate_cost(prompts)  # raises for an invalid prompt
    unreadable_prompts = list(filter(model.has_unknown_tokens, prompts)) if model.learns_prompts else []
    if not unreadable_prompts:
        return []
    if unreadable_prompts == prompts:
        raise WmirError(f"there is nothing to train on: the data has only {describe_unknown_tokens(prompts)}")
    training_set.remove_prompts(set(unreadable_prompts))
    return [f"Training leaves out {describe_unknown_tokens(unreadable_prompts)}"]


def _build_record(settings: TrainSettings, task_name: str, labels: list[str], identity: Identity) -> CheckpointRecord:
    return {
        **build_task_record(task_name),
        "model": asdict(settings.model),
        "base_version": identity["model.pretrained"],
        "prompt": settings.data.prompt,
        "fallback": settings.data.fallback,
        "zoom": settings.zoom,
        "labels": labels,
        "identity": identity,
    }


def _describe_data(data: TrainingData) -> str:
    dataset, image_count = data.training_set.datasets[0], len(data.training_set.targets_by_image)
    text = f"Training on {format_count(len(dataset.rows), 'row')} in {format_count(image_count, 'image')}"
    if further_count := len(data.training_set) - image_count:
        text += f" and {further_count:,} {data.training_set.further_examples}"
    text += f", validating on {format_count(len(data.validation.rows), 'row')}"
    if skipped_count := len(dataset.skipped) + len(data.validation.skipped):
        text += f"; {skipped_count:,} rows with a bad image or annotation are left out"
    return text
