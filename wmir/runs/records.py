"""The JSON records that describe a run directory and a checkpoint."""

import json
from pathlib import Path
from typing import Any, NotRequired, TypedDict

from wmir.errors import WmirError
from wmir.settings import Zoom

type Identity = dict[str, Any]  # by dotted option name
type Versions = dict[str, str]  # by library
type Validation = dict[str, float]  # the best `step`, its first metric, and the base model's as `base_<metric>`


class Record(TypedDict, total=False):
    """The keys that every record has. `task` is absent for grounding."""

    format_version: int
    identity: Identity
    task: str
    versions: Versions
    earlier_versions: list[Versions]


class Calibration(TypedDict):
    """The probability above which a box claims an object, and its rates on `queries` absent validation queries."""

    threshold: float
    false_alarm_rate: float
    recall: float
    queries: int


class Tuning(TypedDict):
    """The `parameters` of a datastore that validation selected, and the first metric's `score` with them."""

    parameters: dict[str, float]
    score: float


class TrainingRecord(TypedDict):
    """`recipe` is a hash that is equal for checkpoints that differ only in `seed`."""

    seed: int
    recipe: str


class ModelRecord(TypedDict):
    """The model that produced a run's answers. A result file of the study names no more than the model."""

    family: str | None
    pretrained: str | None
    revision: NotRequired[str]
    checkpoint: NotRequired[str | None]
    adapter: NotRequired[str | None]  # the hash of the trained weights
    backbone: NotRequired[str]  # of a network that was trained from scratch, which has no `pretrained`
    training: NotRequired[TrainingRecord | None]
    precision: NotRequired[str]
    quantization: NotRequired[str | None]
    device: NotRequired[str]


class DataRecord(TypedDict, total=False):
    root: str | None
    images: str | None
    split: str
    seen_homes_left_out: list[str]
    seen_homes_scored: list[str]
    prompt: str | None
    fingerprint: str
    unit: str
    # Grounding only.
    crowds: int
    lists_every_object: bool
    is_exhaustive: bool  # only if it is true


class SkippedRecord(TypedDict):
    rows: int
    by_reason: dict[str, int]


class RunRecord(Record, total=False):
    """`run.json`. The keys from `options` on are written once every query has an answer."""

    model: ModelRecord
    unknown_token_prompts: list[str]
    scoring_version: int
    options: dict[str, Any]
    data: DataRecord
    skipped: SkippedRecord
    validation: Validation | None
    calibration: Calibration
    seconds_per_image: float  # of the latest command that ran the model, without loading it; not in `metrics.json`
    known_answers: list[str]  # of a model that selects its answer from a list
    # Grounding only.
    presence_threshold: float  # the model family's, as a probability
    capped_rows: int
    max_boxes: int | None
    zoom: Zoom | None
    passes_per_image: float  # computed from the answers, and stored only in `metrics.json`


class CheckpointRecord(Record, total=False):
    """`checkpoint.json` and `merged.json`. `model` has the fields of `ModelSettings`."""

    model: dict[str, Any]
    base_version: str
    prompt: str | None
    fallback: str | None
    zoom: Zoom | None
    labels: list[str]
    allows_empty_answers: bool  # by the training of the model that this one started from
    has_all_weights: bool  # only if it is true: the checkpoint has a full network, and no adapter
    further_files: list[str]  # that an evaluation needs, beyond those of every checkpoint
    validation: Validation
    tuning: Tuning
    calibration: Calibration


def read_record[R: Record](path: Path, record_type: type[R], max_format_version: int) -> R:
    """Return the record at `path`. Raise `WmirError` if it is damaged, or is from a later release."""
    try:
        record = record_type(**json.loads(path.read_bytes()))
        format_version = int(record["format_version"])
        if "identity" not in record:
            raise KeyError("identity")
    except (ValueError, KeyError, TypeError) as error:
        raise WmirError(f"{path} is damaged, or is not from wmir") from error
    if format_version > max_format_version:
        raise WmirError(f"{path.parent} has format version {format_version}; upgrade wmir to open it")
    return record
