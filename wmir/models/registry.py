"""From model settings to a model."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import torch
from safetensors.torch import load_file

from wmir.errors import WmirError
from wmir.hardware import select_precision
from wmir.hashing import hash_json, hash_source_file
from wmir.models.model import Model
from wmir.models.pretrained import TOKENIZER_CONFIG, Pretrained, find_pretrained, report_load_errors
from wmir.models.scratch import FullWeights
from wmir.settings import DEFAULT_TASK, Accelerator, ModelSettings, ScoringProtocol
lazy from wmir.models.lora import Adapter

# A task's default is its first family.
FAMILIES: dict[str, str | type[Model[Any]]] = {
    "kosmos2": "wmir.models.kosmos2.grounder:Kosmos2",
    "cogvlm": "wmir.models.cogvlm.grounder:CogVLM",
    "detector": "wmir.models.detector.grounder:Detector",
    "transformers": "wmir.models.stock.grounder:StockGrounder",
    "open_vocabulary": "wmir.models.detector.open_vocabulary:OpenVocabularyDetector",
    "endpoint": "wmir.models.endpoint:EndpointGrounder",
    "question_network": "wmir.models.questions.model:QuestionModel",
    "question_vlm": "wmir.models.questions.vlm:QuestionVlm",
    "keyword_ranker": "wmir.models.keywords.ranker:KeywordRanker",
    "keyword_relevance": "wmir.models.keywords.relevance:RelevanceModel",
    "keyword_baseline": "wmir.models.keywords.baselines:KeywordBaseline",
    "placement_network": "wmir.models.placement.model:PlacementModel",
}


@dataclass(frozen=True)
class ResolvedModel:
    """A model that is fully specified but not yet loaded.

    Attributes:
        settings: With every default filled in, and the hub revision pinned to a commit.
        defaults: The settings of this family and these weights when no option is set.
        versions: For each option that names weights, their commit or hash.
        adapter: The file of the trained weights, and the labels of its training data.
        allows_empty_answers: Whether the model was trained on empty targets.
        calibrated_threshold: As in `Model`.
        datastore: The file with the result of `Model.build_datastore`, and the model that training started from.
    """

    settings: ModelSettings
    defaults: ModelSettings
    versions: dict[str, str]
    adapter: tuple[Path, Sequence[str]] | None = None
    allows_empty_answers: bool = False
    calibrated_threshold: float | None = None
    datastore: tuple[Path, ResolvedModel | None] | None = None

    @property
    def name(self) -> str:
        """That of its weights or, if those are at most a backbone, that of its family."""
        return str(
            self.settings.family if self.trains_all_weights else self.settings.pretrained or self.settings.family
        )

    @property
    def can_decline(self) -> bool:
        """Whether its answers say if an object is present. An untrained language model always writes something."""
        return self.allows_empty_answers or not _get_model_class(str(self.settings.family)).generates_text

    @property
    def trains_all_weights(self) -> bool:
        return _get_model_class(str(self.settings.family)).trains_all_weights

    @property
    def has_gradient_steps(self) -> bool:
        return getattr(_get_model_class(str(self.settings.family)), "has_gradient_steps", True)

    @property
    def can_answer(self) -> bool:
        """Whether it has weights, which a network that is trained from scratch only gets from a checkpoint."""
        return self.adapter is not None or not self.trains_all_weights

    def require_weights(self) -> None:
        if not self.can_answer:
            raise WmirError(
                f"a {self.settings.family} model has no pretrained weights: train one, and pass it as --checkpoint"
            )

    def get_previous_settings(self) -> ModelSettings:
        """Return the settings of the model that this one's training started from, before a checkpoint fills them."""
        options: dict[str, Any] = dict.fromkeys(_get_model_class(str(self.settings.family)).retrained_options)
        return replace(self.settings, **options)

    def load(self, *devices: torch.device, protocol: ScoringProtocol = "instance") -> Model[Any]:
        """Load the weights onto one device, or spread them over several."""
        model_class = _get_model_class(str(self.settings.family))
        if len(devices) > 1 and not model_class.can_spread:
            raise WmirError(
                f"a {self.settings.family} model cannot be spread; without --spread each device gets a copy"
            )
        model = model_class(self.settings, devices, protocol)
        model.calibrated_threshold = self.calibrated_threshold
        if self.datastore:
            path, previous = self.datastore
            previous_model = previous.load(*devices, protocol=protocol) if previous else None
            with report_load_errors(path):
                model.set_datastore(load_file(path), previous_model)
        if self.adapter:
            weights_class = FullWeights if model.trains_all_weights else Adapter
            weights_class.load(model, *self.adapter)
        if self.allows_empty_answers:
            model.allow_empty_answers()
        return model


def register(family: str, grounder: type[Model[Any]]) -> None:
    """Make a model class available as `--model.family`."""
    FAMILIES[family] = grounder


def resolve_model(
    settings: ModelSettings, accelerator: Accelerator = "cpu", task: str = DEFAULT_TASK, answer_size: int = 0
) -> ResolvedModel:
    """Find the weights and their family, and fill in the defaults. For `answer_size`, see `Model.get_defaults`."""
    if settings.endpoint and settings.family in (None, "transformers"):  # so that a model's config serves for both
        settings = replace(settings, family="endpoint", processor_options=None)
    family, pretrained = _find_family_and_weights(settings, task)
    model_class = _get_model_class(family)
    explicit_options = {
        field.name for field in fields(settings) if field.default is None and getattr(settings, field.name) is not None
    }
    if unsupported_options := sorted(explicit_options - {*model_class.shared_options, *model_class.defaults}):
        raise WmirError(f"model.{unsupported_options[0]} does not apply to the {family} family")

    defaults = model_class.get_defaults(pretrained, settings, answer_size)
    values = {option: value for option, value in defaults.items() if option not in explicit_options}
    values |= {"family": family, "precision": select_precision(settings.precision, accelerator)}
    if pretrained:
        values |= {"pretrained": pretrained.name, "revision": pretrained.commit}
    settings = replace(settings, **values)

    versions = {"pretrained": hash_json(settings.pretrained)}
    if model_class.runs_locally:
        versions = _compute_versions(model_class, pretrained)
    for option in model_class.companion_options:
        companion = find_pretrained(getattr(settings, option), marker_file=TOKENIZER_CONFIG)
        values[option] = companion.name
        is_same_directory = companion.name == settings.pretrained
        versions[option] = versions["pretrained"] if is_same_directory else companion.compute_version()
    return ResolvedModel(replace(settings, **values), ModelSettings(**defaults), versions)


def _get_model_class(family: str) -> type[Model[Any]]:
    if family not in FAMILIES:
        raise WmirError(f"model.family must be one of {', '.join(FAMILIES)}, not {family!r}")
    model_class = FAMILIES[family]
    return resolve_name(model_class) if isinstance(model_class, str) else model_class


def _find_family_and_weights(settings: ModelSettings, task: str) -> tuple[str, Pretrained | None]:
    if settings.family and task not in _get_model_class(settings.family).tasks:
        raise WmirError(f"model.family {settings.family} does not support the task {task}")
    task_families = (family for family in FAMILIES if task in _get_model_class(family).tasks)
    if settings.pretrained and not settings.family:
        pretrained = find_pretrained(settings.pretrained, settings.revision)
        return _match_architecture(pretrained, list(task_families)), pretrained

    family = settings.family or next(task_families, None)
    if family is None:
        raise WmirError(f"no model family supports the task {task}")
    model_class = _get_model_class(family)
    name = settings.pretrained or model_class.defaults.get("pretrained")
    if not name or not model_class.runs_locally:
        return family, None
    pretrained = find_pretrained(name, settings.revision)
    return _match_architecture(pretrained, [family]) if model_class.architectures else family, pretrained


def _match_architecture(pretrained: Pretrained, families: Sequence[str]) -> str:
    """Return the one of `families` with the longest suffix of the architecture's name."""
    architecture = str((pretrained.config.get("architectures") or ["model of unknown architecture"])[0])
    matches = [
        (suffix, family)
        for family in families
        for suffix in _get_model_class(family).architectures
        if architecture.endswith(suffix)
    ]
    if not matches:
        raise WmirError(f"cannot load {pretrained.name}: it is a {architecture}, not a {' or '.join(families)} model")
    return max(matches, key=lambda match: len(match[0]))[1]


def _compute_versions(model_class: type[Model[Any]], pretrained: Pretrained | None) -> dict[str, str]:
    """The source file of a user's model class counts too, so that an edit never reuses stored answers."""
    is_built_in = model_class.__module__.startswith("wmir.")
    if not pretrained:
        return {"pretrained": hash_json(None) if is_built_in else hash_source_file(model_class)}
    versions = {"pretrained": pretrained.compute_version(model_class.text_files)}
    if not is_built_in:
        versions["code"] = hash_source_file(model_class)
    return versions
