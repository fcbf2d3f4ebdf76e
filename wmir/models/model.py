"""The interface between the harness and a model of any task."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from types import MappingProxyType
from typing import Any, ClassVar, Self

import torch
from PIL import Image
from torch.utils.checkpoint import checkpoint

from wmir.answers import Answer
from wmir.errors import WmirError
from wmir.hardware import DTYPES, configure_cuda, reuse_freed_memory
from wmir.models.pretrained import Pretrained
from wmir.settings import ModelSettings, ScoringProtocol

type Datastore = dict[str, torch.Tensor]

_LAYER_NAME = re.compile(r"\.(layers|blocks)\.\d+$")


class Model[TargetT](ABC):
    """A loaded model. A subclass's constructor loads it onto `devices`, where it stays.

    `TargetT` is the training target of one prompt. Only `answer` is required. The harness calls the optional methods
    in this order, each only where its docstring says:

    - To evaluate: `set_datastore`, `set_labels`, `allow_empty_answers`, `prepare_for_inference`, then `answer`.
    - To train: `prepare_for_training`, `prepare_frozen_encoder`, `answer` for the base model's validation,
      `build_datastore`, `set_datastore`, `set_labels`, `allow_empty_answers`, `enable_gradient_checkpointing`, then
      `loss` and `answer` in turns. To train a checkpoint further, it first loads that as for an evaluation.

    Attributes:
        tasks: The names of the tasks that it answers.
        defaults: The family's value for each further model option that it takes.
        shared_options: The model options that it takes without listing them in `defaults`.
        companion_options: The options that name further hub repositories or directories which affect its answers.
        retrained_options: The options that the `previous` model of `set_datastore` does not take from this one.
        text_files: The files of a model directory, other than weights and JSON, that affect its answers.
        architectures: Suffixes of the names under `architectures` in the `config.json` of its checkpoints.
        can_spread: Whether its weights can be distributed over several devices.
        generates_text: Whether it decodes tokens. It then applies `model.template` itself, and its cost is in tokens.
        runs_locally: Whether `model.pretrained` names weights that wmir loads, and not a model on a server.
        learns_prompts: Whether its loss depends on the prompts, and not only on their targets.
        trains_all_weights: Whether it is a `ScratchModel`.
        head_modules: The modules that are trained in full, without adapters.
        lora_targets: For `language`, `projection` and `vision`, a pattern of the modules that get adapters.
        network: The weights.
        vision_encoder: The frozen part of the network, from a batch of pixels to one tensor. Optional. Training may
            replace it with a cache.
        feature_version: For a `vision_encoder` whose output is small, a hash of all that it depends on. The cache is
            then also kept on disk, for later trainings.
        preprocess: Converts an upright RGB image to the input of `answer` and `loss`. Loader threads call it
            concurrently. By default that input is the image itself.
        batch_budget: The maximum total `estimate_cost` of the images in one batch.
        loss_terms: The parts of the latest `loss`, if it has several. W&B gets them.
        adapter: The `TrainedWeights` of `network`, if it has any.
        calibrated_threshold: The presence threshold that training selected for it, as a probability.
    """

    tasks: ClassVar[tuple[str, ...]] = ()
    defaults: ClassVar[dict[str, Any]] = {}
    shared_options: ClassVar[tuple[str, ...]] = ("family", "revision", "template")
    companion_options: ClassVar[tuple[str, ...]] = ()
    retrained_options: ClassVar[tuple[str, ...]] = ()
    text_files: ClassVar[tuple[str, ...]] = ()
    architectures: ClassVar[tuple[str, ...]] = ()
    can_spread: ClassVar[bool] = False
    generates_text: ClassVar[bool] = False
    runs_locally: ClassVar[bool] = True
    learns_prompts: ClassVar[bool] = True
    trains_all_weights: ClassVar[bool] = False
    head_modules: ClassVar[tuple[str, ...]] = ()

    lora_targets: Mapping[str, str]
    network: torch.nn.Module
    vision_encoder: Callable[[torch.Tensor], torch.Tensor]
    feature_version: str | None = None
    preprocess: Callable[[Image.Image], Any] = staticmethod(Image.Image.copy)
    batch_budget: int = 1
    loss_terms: Mapping[str, torch.Tensor] = MappingProxyType({})
    adapter: Any = None
    calibrated_threshold: float | None = None

    def __init__(self, settings: ModelSettings, devices: Sequence[torch.device], protocol: ScoringProtocol) -> None:
        """`settings` come from `registry.resolve_model`, and so have every default filled in."""
        self.settings = settings
        self.device = devices[0]
        self.dtype = DTYPES[settings.precision]
        self.protocol = protocol
        if self.device.type == "cpu":
            reuse_freed_memory()
        elif self.device.type == "cuda":
            configure_cuda(self.dtype)

    @classmethod
    def get_defaults(cls, pretrained: Pretrained | None, settings: ModelSettings, answer_size: int) -> dict[str, Any]:
        """Return `defaults`, with those that depend on the weights, on other `settings` or on the data.

        `answer_size` is the number of items in an answer beyond which no score changes.
        """
        return cls.defaults

    @abstractmethod
    def answer(self, pixels: Sequence[Any], prompts: Sequence[Sequence[str]], /) -> list[list[Answer]]:
        """Return, for each preprocessed image, the answer to each of its prompts.

        An answer must not depend on any other image or prompt in the batch.
        """

    def loss(self, pixels: Sequence[Any], targets: Sequence[Mapping[str, TargetT]], /) -> torch.Tensor:
        """Return the training loss. `targets` has, for each preprocessed image, the target of each of its prompts."""
        raise NotImplementedError

    def estimate_cost(self, prompts: Sequence[str]) -> int:
        """Return the part of `batch_budget` that an image with `prompts` uses. Raise for an invalid prompt."""
        return 1

    def has_unknown_tokens(self, prompt: str) -> bool:
        """Return whether part of `prompt` is outside the vocabulary, so that other prompts have the same tokens."""
        return False

    def prepare_for_training(self) -> None:
        """Called at the start of training. Raise `WmirError` if these weights can only be evaluated."""
        if type(self).loss is Model.loss:
            raise WmirError(f"a {self.settings.family} model has no loss, so it cannot be trained")

    def prepare_for_inference(self) -> None:  # noqa: B027
        """Called before a long evaluation. The network need not be trainable or serializable afterwards."""

    def prepare_frozen_encoder(self) -> None:  # noqa: B027
        """Called in training without `lora.vision`: `prepare_for_inference` for the vision encoder alone."""

    def build_datastore(self, examples: Iterable[tuple[str, Any]]) -> Datastore:
        """Return what the trained model must store about its training data, other than weights. By default nothing.

        `examples` yields the environment and the preprocessed image of each of a sample of the training images.
        """
        return {}

    def set_datastore(self, datastore: Datastore, previous: Self | None) -> None:
        """Called with a `datastore` that is not empty.

        `previous` is a separate instance, as it was before training. A `ScratchModel` has none.
        """
        raise NotImplementedError

    def set_labels(self, labels: Sequence[str]) -> None:  # noqa: B027
        """Called before an adapter is added, with the labels of its training data, for a classification head."""

    def allow_empty_answers(self) -> None:  # noqa: B027
        """Called if the training data has empty targets, so that the model may answer with nothing."""

    def enable_gradient_checkpointing(self) -> None:
        """Called with `train.gradient_checkpointing`: store each layer's input, and recompute its activations."""
        for name, layer in self.network.named_modules():
            if _LAYER_NAME.search(name):
                layer.forward = partial(_run_checkpointed, layer.forward)

    def save_processor(self, directory: Path) -> None:  # noqa: B027
        """Write the files that a merged model in `directory` needs in addition to its weights and config."""

    def apply_template(self, prompt: str) -> str:
        """Return `prompt` inside `model.template`."""
        return (self.settings.template or "{phrase}").replace("{phrase}", prompt)

    def require_finite(self, outputs: Iterable[torch.Tensor]) -> None:
        """Raise `WmirError` if `outputs` have overflowed, so that no answer is derived from them."""
        if not all(output.isfinite().all() for output in outputs):
            raise WmirError(
                f"{self.settings.pretrained} gave non-finite outputs in {self.settings.precision}: "
                "its weights are damaged, training diverged, or it needs a wider --model.precision"
            )


def _run_checkpointed(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Non-reentrant checkpointing is the variant that needs no input with a gradient."""
    if torch.is_grad_enabled():
        return checkpoint(function, *args, use_reentrant=False, **kwargs)
    return function(*args, **kwargs)
