"""The seam: the parts that a task supplies. The harness owns every loop and file."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import pandas as pd

from wmir.answers import Answer, Query
from wmir.data.dataset import Dataset
from wmir.data.images import open_image
from wmir.data.training_set import Stage, TrainingSet
from wmir.errors import WmirError
from wmir.metrics.scorer import Scorer
from wmir.metrics.summary import Scores
from wmir.runs.records import Calibration, RunRecord
from wmir.settings import (
    AskSettings,
    DataSettings,
    FitSettings,
    RunSettings,
    ScoringProtocol,
    ScoringSettings,
    WebSettings,
    Zoom,
)
lazy from wmir.models.model import Model
lazy from wmir.models.wrappers import guard_model

# The options, and groups of options, that apply only to a task that lists them in `Task.options`.
GROUNDING_OPTIONS = (
    *("zoom", "protocol", "threshold", "buckets", "predictions"),
    *("data.box_format", "data.crowds", "data.captions", "data.absent", "data.columns"),
    *("data.prompt", "data.fallback", "data.words", "data.children", "data.entities", "data.min_size"),
    *("train.prompts", "train.flip", "train.crop", "train.absent"),
)
TASK_OPTIONS = (*GROUNDING_OPTIONS, "train.recolor", "train.synthetic", "web")


class Analysis(NamedTuple):
    """A finished run's scores, and further keys for its `metrics.json`."""

    scores: Scores
    details: dict[str, Any]


class Task[DatasetT: Dataset, TargetT](ABC):
    """A stateless set of parts, which the harness may call in any order. Importing one must not import torch.

    `TargetT` is the training target of one prompt, as the `loss` of the task's models takes it.

    Attributes:
        name: Its `--task`.
        scorer_class: Its metrics and breakdowns.
        options: Those of `TASK_OPTIONS` that it uses. Setting another is an error.
    """

    name: ClassVar[str]
    scorer_class: ClassVar[type[Scorer]]
    options: ClassVar[Collection[str]] = ()

    @abstractmethod
    def load_dataset(
        self, settings: DataSettings, excluded_image_hashes: Collection[str], protocol: ScoringProtocol | None
    ) -> DatasetT:
        """Return the selected rows, without the environments that have one of `excluded_image_hashes`."""

    @abstractmethod
    def load_training_set(self, data: DataSettings, fit: FitSettings, zoom: Zoom | None) -> TrainingSet[TargetT]:
        """Return the examples of the split that `data` names."""

    def recognizes_data(self, settings: DataSettings) -> bool:
        """Return whether `settings` name data for this task, so that another task's error can suggest it."""
        return False

    def load_web_stage(
        self, settings: WebSettings, clean_set: TrainingSet[TargetT], excluded_image_hashes: Collection[str], seed: int
    ) -> Stage[TargetT]:
        """For a task with the option `web`: return the stage that follows the one on `clean_set`."""
        raise NotImplementedError

    def create_scorer(self, references: pd.DataFrame, settings: ScoringSettings) -> Scorer:
        """Return the scorer for a dataset's `build_references`."""
        return self.scorer_class(references, settings)

    def validate_answer(self, answer: Answer) -> Answer:
        """Return a model's `answer` as it is stored. Raise `ValueError`, with the expected form, if it is invalid."""
        if not isinstance(answer, Answer) or not isinstance(answer.text, str):
            raise ValueError("an Answer with a text")
        return Answer(answer.text)

    def read_example(self, settings: AskSettings) -> tuple[Any, str]:
        """For `wmir ask`: return the input of a model's `preprocess`, and the prompt. Raise `WmirError` if invalid."""
        if len(settings.images) != 1 or not settings.text or settings.title:
            raise WmirError(f"the task {self.name} takes one image and --text; a text with spaces goes in quotes")
        return open_image(Path(settings.images[0]).expanduser()), " ".join(settings.text.split())

    def format_answer(self, answer: Answer) -> list[str]:
        """Return the lines that `wmir ask` prints."""
        return [answer.text]

    def describe_answer(self, answer: Answer) -> dict[str, Any]:
        """Return the further keys of `wmir ask --json`."""
        return {}

    def wrap_model(
        self, model: Model[TargetT], zoom: Zoom | None, batch_size: int | None = None, thread_count: int = 0
    ) -> Model[TargetT]:
        """Return `model` as the harness queries it. The other arguments are for a task with the option `zoom`."""
        return guard_model(model, self.validate_answer)

    def resolve_settings[S: RunSettings](self, settings: S, dataset: DatasetT) -> S:
        """Return `settings` with the defaults of the task's `options` filled in."""
        return settings

    def extend_record(self, record: RunRecord, dataset: DatasetT, settings: RunSettings) -> RunRecord:
        """Return a finished evaluation's `record` with the task's further keys."""
        return record

    def analyze_scores(
        self,
        scores: Scores,
        references: pd.DataFrame,
        read_answers: Callable[[], Iterable[tuple[Query, Answer]]],
        settings: ScoringSettings,
        record: RunRecord,
    ) -> Analysis:
        """Add what a finished run reports, but a validation does not need."""
        return Analysis(scores, {})

    def select_prediction_data(self, settings: DataSettings) -> DataSettings:
        """For a task with the option `predictions`: return the data on which another tool's answers are scored."""
        return settings

    def read_predictions(self, path: Path, dataset: DatasetT) -> tuple[dict[Query, Answer], RunRecord]:
        """For such a task: return the answers in the file `path`, and what `describe_model` would record."""
        raise NotImplementedError

    def describe_model(self, model: Model[TargetT]) -> RunRecord:
        """Return the further keys that an evaluation records about its `model`."""
        return {}

    def calibrate_model(
        self, validation: DataSettings, dataset: DatasetT, evaluate_data: Callable[[DataSettings], Mapping[str, Any]]
    ) -> Calibration | None:
        """Return what a checkpoint stores about its best adapter, whose metrics `evaluate_data` returns.

        `validation` are the settings of `dataset`, on which that adapter was selected.
        """
        return None

    def build_wandb_overlays(self, rows: pd.DataFrame) -> dict[str, Any]:
        """Return further arguments of `wandb.Image` for one image's scored `rows`."""
        return {}

    def require_options(self, explicit_options: Sequence[str]) -> None:
        """Raise `WmirError` if one of the dotted `explicit_options` belongs to other tasks."""
        for option in explicit_options:
            names = {option, option.partition(".")[0]}
            if names.intersection(TASK_OPTIONS) and not names.intersection(self.options):
                raise WmirError(f"--{option} does not apply to the task {self.name}")
