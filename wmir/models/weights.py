"""The interface between training and what it updates: an adapter, or all the weights of a network."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors.torch import save

from wmir.errors import WmirError


class TrainedWeights(ABC):
    """The part of a model's network that training updates, and that a checkpoint stores."""

    @abstractmethod
    def get_weights(self) -> dict[str, torch.Tensor]:
        """Return the weights on the CPU, by name."""

    @abstractmethod
    def set_weights(self, weights: dict[str, torch.Tensor]) -> None:
        """Load a result of `get_weights`."""

    @abstractmethod
    def save_config(self, path: Path) -> None:
        """Write the JSON from which modules for these weights can be built."""

    @abstractmethod
    def get_parameter_groups(self) -> dict[str, list[torch.nn.Parameter]]:
        """Return the trainable parameters as `body` and, if a part of them has a separate learning rate, `head`."""

    @abstractmethod
    def set_training(self, is_training: bool) -> None:
        """Switch between training and evaluation mode."""

    def list_hidden_matrices(self) -> list[torch.Tensor]:
        """Return the trainable weights that Muon updates."""
        return [parameter for parameter in self.get_parameter_groups()["body"] if parameter.ndim > 1]

    def list_buffers(self) -> list[torch.Tensor]:
        """Return the weights that forward passes update, such as the statistics of a batch normalization."""
        return []

    def save_weights(self, path: Path) -> None:
        path.write_bytes(save(self.get_weights(), {"format": "pt"}))

    def require_same_names(self, weights: Mapping[str, torch.Tensor]) -> None:
        """Raise `WmirError` if `weights` lack one of these, or have an unexpected one."""
        if mismatched_names := sorted(weights.keys() ^ self.get_weights().keys()):
            raise WmirError(
                f"the saved weights do not fit the model: {len(mismatched_names)} weights differ, "
                f"such as {mismatched_names[0]}"
            )
