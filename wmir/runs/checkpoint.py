"""A training run's directory: the best weights, and the record from which to rebuild the model.

The weights are an adapter in peft's format, or a full network.
"""

import json
import re
from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from safetensors import SafetensorError, safe_open

from wmir.errors import WmirError
from wmir.hashing import hash_json
from wmir.runs.files import CONFIG, write_bytes, write_json
from wmir.runs.identity import build_version_record
from wmir.runs.ownership import DirectoryLayout, claim_directory
from wmir.runs.records import CheckpointRecord, Identity, TrainingRecord, read_record
from wmir.runs.trained import DATASTORE, TrainedModel
from wmir.settings import DataSettings

FORMAT_VERSION = 1

RECORD = "checkpoint.json"
ADAPTER = "adapter_model.safetensors"
ADAPTER_CONFIG = "adapter_config.json"
NETWORK = "network.safetensors"
NETWORK_CONFIG = "network_config.json"
MODEL_CARD = "README.md"
PARENT = "parent"
SEEN_HASHES = "seen_images.json"
STATE = "resume.pt"
HISTORY = "history.csv"
CURVES = "curves.png"
COMPARISON = "comparison.json"
RETENTION = "retention.json"
TEST_RUNS = "test"
_FURTHER_FILE = re.compile(rf"({PARENT}/)*\w+\.\w+")
_LAYOUT = DirectoryLayout(
    RECORD,
    FORMAT_VERSION,
    setup_files=(ADAPTER_CONFIG, NETWORK_CONFIG, SEEN_HASHES, CONFIG, DATASTORE, PARENT),
    result_files=(ADAPTER, NETWORK, STATE, HISTORY, CURVES, COMPARISON, RETENTION, TEST_RUNS),
    result_markers=(ADAPTER, NETWORK, STATE),
    output_patterns=(ADAPTER, NETWORK, STATE),
)


class WeightFiles(NamedTuple):
    """The files of the trained `weights` and of their `config`. `noun` also names their test run."""

    weights: str
    config: str
    noun: str


ADAPTER_FILES = WeightFiles(ADAPTER, ADAPTER_CONFIG, "adapter")
NETWORK_FILES = WeightFiles(NETWORK, NETWORK_CONFIG, "network")


@dataclass(frozen=True)
class Checkpoint(TrainedModel):
    """A directory with trained weights and its `checkpoint.json`."""

    @classmethod
    def open_directory(cls, name: str) -> Self:
        directory = Path(name).expanduser().absolute()
        if not directory.exists():
            raise WmirError(f"the checkpoint {name} does not exist")
        if not (directory / RECORD).is_file():
            if (directory / "config.json").is_file():
                raise WmirError(
                    f"{name} is not a checkpoint: it has no {RECORD}; a full model goes to --model.pretrained"
                )
            is_from_wmir = any((directory / file_name).exists() for file_name in (SEEN_HASHES, STATE))
            if is_from_wmir or not all((directory / file_name).is_file() for file_name in (ADAPTER, ADAPTER_CONFIG)):
                raise WmirError(f"{name} is not a checkpoint: it has no {RECORD}, and is not a plain peft adapter")
            return cls(directory, _describe_peft_adapter(directory))
        record = read_checkpoint_record(directory)
        files = get_weight_files(record)
        if not record.keys() & {"validation", "tuning"} and not (directory / files.weights).is_file():
            raise WmirError(f"{name} has no {files.noun} yet: its training has not reached a validation")
        for file_name in (files.weights, files.config, *record.get("further_files", ())):
            if not (directory / file_name).is_file():
                raise WmirError(f"{name} has no {file_name}; repeating its training command restores it")
        return cls(directory, record)

    @property
    def is_from_peft(self) -> bool:
        """Whether another program trained it, so that its base's version and its training data are unknown."""
        return not self.record["identity"]

    def list_evaluation_files(self) -> list[str]:
        return list_evaluation_files(self.record)

    def open_parent(self) -> Self | None:
        """Return the stored copy of the checkpoint that training started from, if the model needs it."""
        has_parent = f"{PARENT}/{RECORD}" in self.record.get("further_files", ())
        return self.open_directory(str(self.directory / PARENT)) if has_parent else None

    def describe_training(self) -> TrainingRecord | None:
        if self.is_from_peft:
            return None
        identity = dict(self.record["identity"])
        seed = identity.pop("train.seed")
        return {"seed": seed, "recipe": hash_json(identity)}

    def require_base(self, name: str | None, version: str) -> None:
        """Raise `WmirError` unless the weights `name` have the `version` that the adapter was trained on."""
        if not self.is_from_peft and version != self.record["base_version"]:
            base = self.record["model"]["pretrained"]
            expected = f"{base} ({self.record['base_version'][:8]})" if base else "no pretrained weights"
            raise WmirError(f"{self.directory} was trained on {expected}, not on {name} ({version[:8]})")


def get_weight_files(record: CheckpointRecord) -> WeightFiles:
    return NETWORK_FILES if record.get("has_all_weights") else ADAPTER_FILES


def list_evaluation_files(record: CheckpointRecord) -> list[str]:
    """Return the files that an evaluation of the checkpoint with `record` needs, relative to its directory."""
    files = get_weight_files(record)
    return [files.weights, files.config, RECORD, SEEN_HASHES, *record.get("further_files", ())]


def claim_checkpoint(directory: Path, identity: Identity, data: DataSettings) -> AbstractContextManager[None]:
    """Return `claim_directory` for a training run."""
    return claim_directory(directory, _LAYOUT, identity, data)


def start_checkpoint(directory: Path, record: CheckpointRecord, seen_hashes: Iterable[str], is_resumed: bool) -> None:
    """Write the record and the hashes of the training images. A resumed run keeps its record's other keys."""
    continued_record = read_checkpoint_record(directory) if is_resumed else None
    versions = build_version_record(continued_record)
    write_json(directory / RECORD, {"format_version": FORMAT_VERSION, **(continued_record or {}), **record, **versions})
    write_json(directory / SEEN_HASHES, sorted(seen_hashes))


def update_checkpoint_record(directory: Path, values: CheckpointRecord) -> None:
    write_json(directory / RECORD, read_checkpoint_record(directory) | values)


def has_setup_files(directory: Path) -> bool:
    """Return whether the files that training writes at its start exist, and those in JSON are intact."""
    try:
        record = read_checkpoint_record(directory)
        has_further_files = all((directory / name).is_file() for name in record.get("further_files", ()))
        # No state restores the weights of a model without steps.
        has_tuned_files = "tuning" not in record or all(has_tensors(directory / name) for name in (NETWORK, DATASTORE))
        json_names = get_weight_files(record).config, SEEN_HASHES
        return (
            has_further_files
            and has_tuned_files
            and all(json.loads((directory / name).read_bytes()) for name in json_names)
        )
    except OSError, ValueError:
        return False


def is_tuned(directory: Path) -> bool:
    return (directory / RECORD).is_file() and "tuning" in read_checkpoint_record(directory)


def has_tensors(path: Path) -> bool:
    """Return whether `path` is a complete safetensors file."""
    try:
        with safe_open(path, "numpy"):
            return True
    except FileNotFoundError, SafetensorError:
        return False


def write_datastore(directory: Path, content: bytes, parent: Checkpoint | None) -> None:
    """Write the datastore, and a copy of `parent`, which a model with a datastore still queries."""
    write_bytes(directory / DATASTORE, content)
    further_files = [DATASTORE]
    if parent:
        for name in parent.list_evaluation_files():
            (directory / PARENT / name).parent.mkdir(exist_ok=True)
            write_bytes(directory / PARENT / name, (parent.directory / name).read_bytes())
            further_files.append(f"{PARENT}/{name}")
    update_checkpoint_record(directory, {"further_files": further_files})


def read_seen_hashes(pretrained: str | None, *checkpoints: str | None) -> set[str]:
    """Return the hashes of the images that `checkpoints`, and `pretrained` if it is a merged model, were trained on."""
    directories = [Path(name).expanduser() for name in checkpoints if name]
    if pretrained and (Path(pretrained).expanduser() / SEEN_HASHES).is_file():
        directories.append(Path(pretrained).expanduser())
    hashes: set[str] = set()
    for directory in directories:
        try:
            hashes.update(json.loads((directory / SEEN_HASHES).read_bytes()))
        except (FileNotFoundError, ValueError, TypeError) as error:
            raise WmirError(
                f"cannot tell which homes {directory} has seen: its {SEEN_HASHES} is missing or damaged"
            ) from error
    return hashes


def read_checkpoint_record(directory: Path) -> CheckpointRecord:
    record = read_record(directory / RECORD, CheckpointRecord, FORMAT_VERSION)
    if not all(_FURTHER_FILE.fullmatch(str(name)) for name in record.get("further_files", ())):
        raise WmirError(f"{directory / RECORD} is damaged: its further_files are not files of a checkpoint")
    return record


def _describe_peft_adapter(directory: Path) -> CheckpointRecord:
    try:
        config = dict(json.loads((directory / ADAPTER_CONFIG).read_bytes()))
    except (ValueError, TypeError) as error:
        raise WmirError(f"{directory / ADAPTER_CONFIG} is damaged") from error
    model = {"pretrained": config.get("base_model_name_or_path") or None, "revision": config.get("revision")}
    return {"model": model, "prompt": None, "fallback": None, "zoom": None, "labels": [], "identity": {}}
