"""The collision attention module: PonNet's two streams, each with an attention branch."""

from typing import NamedTuple

import torch
from torch import nn

from wmir.models.placement.inputs import ViewBatch
from wmir.models.placement.layers import ResidualBlock, build_convolution, build_stem

_COLOUR_INPUTS, _DEPTH_INPUTS = 7, 6
_HIDDEN_WIDTH = 16


class StreamOutput(NamedTuple):
    """The attention branch's `logits` [placements] and `map` [placements, 1, side, side], and the stream's `state`."""

    logits: torch.Tensor
    map: torch.Tensor
    state: torch.Tensor


class _Stream(nn.Module):
    def __init__(self, input_width: int, grid_width: int, width: int) -> None:
        super().__init__()
        self.trunk = nn.Sequential(build_stem(input_width, grid_width), ResidualBlock(grid_width))
        self.branch = nn.Sequential(nn.BatchNorm2d(grid_width), nn.Conv2d(grid_width, 2, 1))
        self.map_layers = nn.Sequential(nn.ReLU(), nn.Conv2d(2, 1, 1), nn.BatchNorm2d(1), nn.Sigmoid())
        self.last_stage = nn.Sequential(build_convolution(grid_width, width, stride=2), build_convolution(width, width))
        self.projection = nn.Linear(2 * width, width)
        # The map starts as the evidence for a collision. Otherwise its sign would be arbitrary.
        with torch.no_grad():
            self.map_layers.get_parameter("1.weight").copy_(torch.tensor([0, 1]).view(1, 2, 1, 1))

    def forward(self, pixels: torch.Tensor) -> StreamOutput:
        features = self.trunk(pixels)
        evidence = self.branch(features)
        attention_map = self.map_layers(evidence)
        features = self.last_stage((1 + attention_map) * features)
        state = self.projection(torch.cat([features.mean((2, 3)), features.amax((2, 3))], 1))
        safe_logits, collision_logits = evidence.mean((2, 3)).unbind(1)
        return StreamOutput(collision_logits - safe_logits, attention_map, state)


class CollisionAttention(nn.Module):
    """A stream reads both views as channels of one image, so that it sees where their outlines overlap."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.colour_stream = _Stream(_COLOUR_INPUTS, width // 2, width)
        self.depth_stream = _Stream(_DEPTH_INPUTS, 3 * width // 4, width)
        self.stream_weights = nn.Sequential(nn.Linear(width, width), nn.Tanh(), nn.Linear(width, 1), nn.Softmax(1))
        self.classifier = nn.Sequential(
            nn.Linear(3 * width, width),
            nn.ReLU(),
            nn.Linear(width, _HIDDEN_WIDTH),
            nn.ReLU(),
            nn.Linear(_HIDDEN_WIDTH, 1),
        )

    def forward(
        self, destinations: ViewBatch, objects: ViewBatch, object_tokens: torch.Tensor, obstacle_tokens: torch.Tensor
    ) -> tuple[torch.Tensor, list[StreamOutput]]:
        """Every input has one row per placement. Return the logits of a collision, and each stream's output."""
        outline = objects.relief[:, :1]
        streams = [
            self.colour_stream(torch.cat([destinations.colour, objects.colour, outline], 1)),
            self.depth_stream(torch.cat([destinations.relief, objects.relief, destinations.relief * outline], 1)),
        ]
        states = torch.stack([stream.state for stream in streams], 1)
        state = (self.stream_weights(states) * states).sum(1)
        logits = self.classifier(torch.cat([state, object_tokens.mean(1), obstacle_tokens.mean(1)], 1))
        return logits[:, 0], streams
