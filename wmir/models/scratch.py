"""Models whose network is built for its training data, and trained in full."""

import json
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import torch
from safetensors.torch import load_file

from wmir.answers import Answer
from wmir.data.values import read_json_object
from wmir.errors import WmirError
from wmir.models.model import Datastore, Model
from wmir.models.pretrained import Pretrained, report_load_errors
from wmir.models.weights import TrainedWeights
from wmir.settings import ModelSettings
from wmir.settings.validation import require_option

type NetworkConfig = dict[str, Any]  # JSON

_CONFIG_NAME = "network_config.json"
_MIN_MATRIX_SIDE = 16


class Example[TargetT](NamedTuple):
    """A preprocessed image of the training data, with one of its prompts and one of that prompt's targets."""

    environment: str
    pixels: Any
    prompt: str
    target: TargetT


@dataclass(frozen=True)
class FittingData[TargetT]:
    """The data from which a datastore is built, and on which its parameters are tuned. Each iterator runs once.

    Attributes:
        examples: The training data, without augmentation. Those of one image are consecutive, with the same `pixels`.
        validation_queries: Each validation query's preprocessed image and prompt, grouped in the same way.
        compute_score: Returns the task's first metric for an answer to each of those queries.
    """

    examples: Iterator[Example[TargetT]]
    validation_queries: Iterator[tuple[Any, str]]
    compute_score: Callable[[Sequence[Answer]], float]
    seed: int


class TunedDatastore(NamedTuple):
    """A datastore's `tensors`, the `parameters` among them that validation selected, and the `score` of those."""

    tensors: Datastore
    parameters: dict[str, float]
    score: float


class ScratchModel[TargetT](Model[TargetT]):
    """A model whose constructor builds no `network`. It may load a frozen `vision_encoder`, which is not part of that.

    A checkpoint refuses other values of the options in `defaults`, except for those that name weights.

    Attributes:
        variants: The values of `model.variant`.
        has_gradient_steps: Whether training optimizes `loss`. If not, the model is its datastore.
        has_datastore: Whether training ends with `fit_datastore`.
        max_datastore_examples: If the training data has more, that gets a random sample of about so many.
    """

    trains_all_weights = True
    shared_options: ClassVar[tuple[str, ...]] = ("family", "revision")
    variants: ClassVar[tuple[str, ...]] = ()
    has_gradient_steps: ClassVar[bool] = True
    has_datastore: bool = False
    max_datastore_examples: ClassVar[int | None] = None

    @classmethod
    def get_defaults(cls, pretrained: Pretrained | None, settings: ModelSettings, answer_size: int) -> dict[str, Any]:
        is_valid = settings.variant in (None, *cls.variants)
        require_option(is_valid, "model.variant", settings.variant, f"one of {', '.join(cls.variants)}")
        return cls.defaults

    def fit_datastore(self, data: FittingData[TargetT]) -> TunedDatastore:
        """Return what `set_datastore` later gets. The network has its best weights, and is in evaluation mode."""
        raise NotImplementedError

    @abstractmethod
    def create_config(self, targets: Sequence[tuple[str, TargetT]], previous: NetworkConfig | None) -> NetworkConfig:
        """Return what the network takes from the prompts and `targets` of its training data, such as a vocabulary.

        `previous` is the config of a checkpoint that is trained further. Its weights are copied to the start of each
        axis of the new ones, so a vocabulary must keep its order.
        """

    @abstractmethod
    def build_network(self, config: NetworkConfig) -> torch.nn.Module:
        """Return the network for `config`, with random weights."""


class FullWeights(TrainedWeights):
    """All the weights of a new `model.network` for `config`. They are float32 at every precision."""

    def __init__(self, model: ScratchModel[Any], config: NetworkConfig) -> None:
        self.config = config
        names = (name for name in model.defaults if name not in ("pretrained", *model.companion_options))
        self._options = {name: getattr(model.settings, name) for name in names}
        self._network = model.build_network(config).to(model.device).eval()
        model.network = self._network
        model.adapter = self

    @classmethod
    def create(cls, model: ScratchModel[Any], targets: Sequence[tuple[str, Any]]) -> Self:
        """Build a network for `targets`. It starts from the weights that `model` has, if it has any."""
        previous = model.adapter
        full_weights = cls(model, model.create_config(targets, previous.config if previous else None))
        if previous:
            state = full_weights._network.state_dict()
            for name, weight in previous.get_weights().items():
                state[name][tuple(map(slice, weight.shape))] = weight
        return full_weights

    @classmethod
    def load(cls, model: Any, weights_path: Path, labels: Sequence[str]) -> Self:
        """Build the network whose config is next to `weights_path`. It has its `labels` in that config."""
        with report_load_errors(weights_path.parent):
            config = read_json_object(weights_path.with_name(_CONFIG_NAME), "options")
            for name, value in config.pop("options").items():
                if (requested_value := getattr(model.settings, name)) != value:
                    raise WmirError(
                        f"{weights_path.parent} was trained with model.{name} {value}, not {requested_value}"
                    )
            full_weights = cls(model, config)
            full_weights.set_weights(load_file(weights_path))
        return full_weights

    def get_weights(self) -> dict[str, torch.Tensor]:
        state = self._network.state_dict()
        return {name: weight.to("cpu", copy=True).contiguous() for name, weight in state.items()}

    def set_weights(self, weights: dict[str, torch.Tensor]) -> None:
        self.require_same_names(weights)
        for name, weight in self._network.state_dict().items():
            if weights[name].shape != weight.shape:
                raise WmirError(f"the saved weights do not fit their {_CONFIG_NAME}: {name} has another shape")
        self._network.load_state_dict(weights)

    def save_config(self, path: Path) -> None:
        path.write_text(json.dumps({"options": self._options} | self.config) + "\n", encoding="utf-8")

    def get_parameter_groups(self) -> dict[str, list[torch.nn.Parameter]]:
        return {"body": list(self._network.parameters())}

    def set_training(self, is_training: bool) -> None:
        if self._network.training != is_training:
            self._network.train(is_training)

    def list_hidden_matrices(self) -> list[torch.Tensor]:
        """Embeddings are left out, and so are thin matrices, such as that of a few logits."""
        embedding_types = torch.nn.Embedding, torch.nn.EmbeddingBag
        modules = (module for module in self._network.modules() if not isinstance(module, embedding_types))
        weights = (weight for module in modules for weight in module.parameters(recurse=False) if weight.ndim > 1)
        return [weight for weight in weights if min(len(weight), weight[0].numel()) >= _MIN_MATRIX_SIDE]

    def list_buffers(self) -> list[torch.Tensor]:
        return [buffer for buffer in self._network.buffers() if buffer.is_floating_point()]
