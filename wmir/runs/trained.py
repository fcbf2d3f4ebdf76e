"""The settings that training fixes, as a checkpoint or a merged model stores them."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from wmir.errors import WmirError
from wmir.runs.files import write_json
from wmir.runs.records import CheckpointRecord, read_record
from wmir.settings import DEFAULT_TASK, ModelSettings, RunSettings

MERGED_RECORD = "merged.json"
DATASTORE = "datastore.safetensors"
PREVIOUS_MODEL = "previous"  # in a merged model with a datastore
_MERGED_FORMAT_VERSION = 1

_UNINHERITED_OPTIONS = ("precision", "max_boxes", "endpoint")  # a checkpoint must not send images or a key anywhere
_BASE_WEIGHT_OPTIONS = ("pretrained", "revision", "quantization", "tokenizer")


@dataclass(frozen=True)
class TrainedModel:
    """A directory with trained weights, and the record of how to query them."""

    directory: Path
    record: CheckpointRecord

    @classmethod
    def find_merged(cls, pretrained: str | None) -> Self | None:
        """Return the merged model in the directory `pretrained`, or None for any other model."""
        if not pretrained or not (Path(pretrained).expanduser() / MERGED_RECORD).is_file():
            return None
        directory = Path(pretrained).expanduser()
        return cls(directory, read_record(directory / MERGED_RECORD, CheckpointRecord, _MERGED_FORMAT_VERSION))

    @property
    def task(self) -> str:
        return self.record.get("task", DEFAULT_TASK)

    @property
    def allows_empty_answers(self) -> bool:
        """Whether it was trained on empty targets."""
        has_empty_targets = self.record["zoom"] not in (None, "none") or "train.absent" in self.record["identity"]
        return has_empty_targets or self.record.get("allows_empty_answers", False)

    @property
    def calibrated_threshold(self) -> float | None:
        return self.record["calibration"]["threshold"] if "calibration" in self.record else None

    def write_merged_record(self, directory: Path) -> None:
        """Store the record with merged weights, without the options that locate the base model."""
        model = {name: value for name, value in self.record["model"].items() if name not in _BASE_WEIGHT_OPTIONS}
        write_json(directory / MERGED_RECORD, self.record | {"format_version": _MERGED_FORMAT_VERSION, "model": model})

    def require_task(self, task: str) -> None:
        if task != self.task:
            raise WmirError(f"{self.directory} was trained for the task {self.task}, not for {task}")

    def fill_model_settings(self, settings: ModelSettings) -> ModelSettings:
        """Return `settings` with the trained value for each option that is None."""
        inherited = {
            name: value
            for name, value in self.record["model"].items()
            if name not in _UNINHERITED_OPTIONS and getattr(settings, name) is None
        }
        return replace(settings, **inherited)

    def fill_run_settings[S: RunSettings](self, settings: S) -> S:
        """Supply the task, the model, the prompt and the zoom, but never the data, its split or its limit."""
        self.require_task(settings.task or self.task)
        data = replace(
            settings.data,
            prompt=settings.data.prompt or self.record["prompt"],
            fallback=settings.data.fallback or self.record["fallback"],
        )
        model = self.fill_model_settings(settings.model)
        return replace(settings, task=self.task, model=model, data=data, zoom=settings.zoom or self.record["zoom"])
