"""A run's identity: its weights, its data, and the settings that change its answers."""

import platform
from collections.abc import Mapping
from dataclasses import asdict
from importlib.metadata import version

import wmir
from wmir.runs.records import Identity, Record, Versions
from wmir.settings import DEFAULT_TASK, FitSettings, LoraSettings, ModelSettings, ScoringProtocol, WebSettings, Zoom

_LIBRARIES = ("torch", "transformers", "peft", "lightning", "torchmetrics", "datasets", "pillow")
_HASH_DESCRIPTIONS = {
    "data": "other rows, prompts or images",
    "model.pretrained": "other weights, or another source file for a model without weights",
    "model.predictions": "other predictions",
    "model.code": "other code",
    "model.adapter": "another adapter",
    "model.vocabulary": "another network_config.json",
    "model.datastore": "another datastore or parent checkpoint",
}


def build_run_identity(
    task: str,
    model: ModelSettings,
    model_versions: Mapping[str, str],
    protocol: ScoringProtocol,
    zoom: Zoom | None,
    data_fingerprint: str,
) -> Identity:
    """Weights count by their `model_versions` and data by its fingerprint, so either may be moved or renamed."""
    options = asdict(model) | dict(model_versions)
    del options["revision"], options["concurrency"]
    # Unset options are left out, so that a later release can add one without changing earlier identities.
    identity = {f"model.{name}": value for name, value in options.items() if value is not None}
    return identity | {"protocol": protocol, "zoom": zoom, "data": data_fingerprint} | build_task_record(task)


def build_training_identity(
    run_identity: Identity, lora: LoraSettings, fit: FitSettings, web: WebSettings, threshold: float, process_count: int
) -> Identity:
    """Add every setting that changes the trained weights, or which step's weights are kept."""
    options = {f"lora.{name}": value for name, value in asdict(lora).items()}
    options |= {f"train.{name}": value for name, value in asdict(fit).items() if value is not None}
    del options["train.gradient_checkpointing"], options["train.save_every"]
    if web.root:  # its files count in the data's fingerprint
        options |= {f"web.{name}": value for name, value in asdict(web).items() if name not in ("root", "images")}
    return run_identity | options | {"threshold": threshold, "processes": process_count}


def build_task_record(task: str) -> Record:
    """Format version 1 predates tasks, so the default task has no key."""
    return {} if task == DEFAULT_TASK else {"task": task}


def get_library_versions() -> Versions:
    """Return the versions that are recorded with an identity, but are no part of it."""
    versions = {"wmir": wmir.__version__, "python": platform.python_version()}
    return versions | {library: version(library) for library in _LIBRARIES}


def build_version_record(continued_record: Record | None) -> Record:
    """Return the current `versions`, and as `earlier_versions` the other ones that a continued run has used."""
    record: Record = {"versions": get_library_versions()}
    if continued_record is not None:
        used_versions = [*continued_record.get("earlier_versions", []), continued_record["versions"]]
        if earlier_versions := [versions for versions in used_versions if versions != record["versions"]]:
            record["earlier_versions"] = earlier_versions
    return record


def describe_differences(stored: Identity, current: Identity) -> list[str]:
    """Return how the `stored` identity differs from the `current` one."""
    if stored.get("model.family") != current.get("model.family"):
        return [f"another model, of the {stored.get('model.family')} family"]
    return [
        _HASH_DESCRIPTIONS.get(name, f"{name} {stored.get(name)}, not {current.get(name)}")
        for name in current | stored
        if stored.get(name) != current.get(name)
    ]
