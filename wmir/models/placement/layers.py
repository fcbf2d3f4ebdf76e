"""The convolutional and transformer layers of the placement networks."""

from typing import NamedTuple

import torch
from torch import nn

from wmir.models.attention import compute_attention

HEAD_WIDTH = 16
GRID_STRIDE = 8


class Keys(NamedTuple):
    """What an attention layer attends to, as [batch, heads, tokens, `HEAD_WIDTH`]."""

    keys: torch.Tensor
    values: torch.Tensor


class Attention(nn.Module):
    """A residual layer that normalizes its input."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.query = nn.Linear(width, width)
        self.key_value = nn.Linear(width, 2 * width)
        self.output = nn.Linear(width, width)

    def project_keys(self, states: torch.Tensor) -> Keys:
        return Keys(*map(_split_heads, self.key_value(self.norm(states)).chunk(2, -1)))

    def forward(self, states: torch.Tensor, keys: Keys, mask: torch.Tensor | None = None) -> torch.Tensor:
        attended = compute_attention(_split_heads(self.query(self.norm(states))), *keys, mask)
        return states + self.output(attended.transpose(1, 2).flatten(2))


class FeedForward(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.layers = nn.Sequential(nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width))

    def forward(self, states: torch.Tensor) -> torch.Tensor:
        return states + self.layers(self.norm(states))


class ResidualBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(build_convolution(width, width), build_convolution(width, width)[:-1])

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return (features + self.layers(features)).relu()


def build_convolution(input_width: int, width: int, size: int = 3, stride: int = 1) -> nn.Sequential:
    """Return a padded convolution, batch normalization and ReLU."""
    convolution = nn.Conv2d(input_width, width, size, stride, (size - stride + 1) // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(width), nn.ReLU(inplace=True))


def build_stem(input_width: int, width: int) -> nn.Sequential:
    """Return the layers from pixels to a grid with `GRID_STRIDE`."""
    return nn.Sequential(build_convolution(input_width, width // 2, 4, 4), build_convolution(width // 2, width, 4, 2))


def _split_heads(states: torch.Tensor) -> torch.Tensor:
    return states.unflatten(-1, (-1, HEAD_WIDTH)).transpose(1, 2)
