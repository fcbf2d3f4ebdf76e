"""From a placement's views to the tokens that a decoder attends to: NNFCM's encoder, RFCM's and SAT's."""

import math
from typing import NamedTuple

import torch
from torch import nn

from wmir.models.placement.collision import CollisionAttention
from wmir.models.placement.inputs import PlacementBatch, ViewBatch
from wmir.models.placement.layers import (
    GRID_STRIDE,
    Attention,
    FeedForward,
    ResidualBlock,
    build_convolution,
    build_stem,
)
from wmir.models.placement.obstacles import BOX_WIDTH

_LAYER_COUNT = 2
_VIEW_TOKENS = 2  # colour and depth


class Encoding(NamedTuple):
    """The encoded placements.

    Attributes:
        tokens: [placements, tokens, width]. The first is that of the destination's colour image.
        logits: [placements, heads], for a collision. The first head gives the answer, and all are trained.
        maps: The attention to each part of the destination, as [placements, side, side].
    """

    tokens: torch.Tensor
    logits: torch.Tensor
    maps: torch.Tensor | None = None


class _ViewEncoder(nn.Module):
    """Gives a view's two grids, concatenated, and one token for each. A token keeps where things are."""

    def __init__(self, width: int, side: int) -> None:
        super().__init__()
        self.grid_layers = nn.ModuleList(
            nn.Sequential(build_stem(input_width, width // 2), build_convolution(width // 2, width // 2))
            for input_width in (3, 2)
        )
        cell_count = math.ceil(side / (4 * GRID_STRIDE)) ** 2
        self.token_layers = nn.ModuleList(
            nn.Sequential(
                build_convolution(width // 2, width // 2, stride=2),
                build_convolution(width // 2, width, stride=2),
                nn.Flatten(),
                nn.Linear(cell_count * width, width),
            )
            for _ in range(_VIEW_TOKENS)
        )

    def forward(self, views: ViewBatch) -> tuple[torch.Tensor, torch.Tensor]:
        grids = [layers(pixels) for layers, pixels in zip(self.grid_layers, views, strict=True)]
        tokens = [layers(grid) for layers, grid in zip(self.token_layers, grids, strict=True)]
        return torch.cat(grids, 1), torch.stack(tokens, 1)


class _CrossLayer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.cross_attention, self.self_attention = Attention(width), Attention(width)
        self.first_feed_forward, self.second_feed_forward = FeedForward(width), FeedForward(width)

    def forward(self, states: torch.Tensor, context: torch.Tensor) -> torch.Tensor:
        states = self.first_feed_forward(self.cross_attention(states, self.cross_attention.project_keys(context)))
        return self.second_feed_forward(self.self_attention(states, self.self_attention.project_keys(states)))


class CrossAttentionalEncoder(nn.Module):
    """NNFCM's. Without the collision attention module, one linear layer on its tokens predicts a collision."""

    def __init__(
        self, width: int, side: int, feature_width: int, has_collision_module: bool, has_cross_attention: bool
    ) -> None:
        super().__init__()
        self._has_cross_attention = has_cross_attention
        self.destination_encoder, self.object_encoder = _ViewEncoder(width, side), _ViewEncoder(width, side)
        self.box_projection = nn.Sequential(nn.Linear(BOX_WIDTH, width), nn.LayerNorm(width))
        self.feature_projection = nn.Sequential(nn.Linear(feature_width, width), nn.LayerNorm(width))
        self.scene_layers = nn.ModuleList(_CrossLayer(width) for _ in range(_LAYER_COUNT))
        self.object_layers = nn.ModuleList(_CrossLayer(width) for _ in range(_LAYER_COUNT))
        self.collision_module = CollisionAttention(width) if has_collision_module else None
        if has_collision_module:
            self.map_projections = nn.ModuleList(nn.Linear(2 * width, width) for _ in range(_VIEW_TOKENS))
        else:
            self.classifier = nn.Linear(width, 1)

    def forward(self, batch: PlacementBatch) -> Encoding:
        assert batch.obstacles is not None
        indices = batch.scene_indices
        grids, scene = (values[indices] for values in self.destination_encoder(batch.destinations))
        _, objects = self.object_encoder(batch.objects)
        boxes, features = batch.obstacles.tensor_split([BOX_WIDTH], -1)
        obstacles = (self.box_projection(boxes) + self.feature_projection(features))[indices]
        if not self.collision_module:
            tokens = self._attend_across(scene, obstacles, objects)
            return Encoding(tokens, self.classifier(tokens.mean(1)))

        destinations = ViewBatch(*(pixels[indices] for pixels in batch.destinations))
        logits, streams = self.collision_module(destinations, batch.objects, objects, obstacles)
        map_tokens = [
            projection(torch.cat([stream.state, _pool_grids(grids, stream.map)], 1))
            for projection, stream in zip(self.map_projections, streams, strict=True)
        ]
        tokens = self._attend_across(torch.cat([scene, torch.stack(map_tokens, 1)], 1), obstacles, objects)
        all_logits = torch.stack([logits, *(stream.logits for stream in streams)], 1)
        return Encoding(tokens, all_logits, torch.cat([stream.map for stream in streams], 1).mean(1))

    def _attend_across(self, scene: torch.Tensor, obstacles: torch.Tensor, objects: torch.Tensor) -> torch.Tensor:
        states = torch.cat([scene, obstacles], 1)
        for layer in self.scene_layers:
            states = layer(states, objects if self._has_cross_attention else states)
        for layer in self.object_layers:
            objects = layer(objects, states if self._has_cross_attention else objects)
        return torch.cat([states[:, : scene.shape[1]], objects], 1)


class _RelationalLayer(nn.Module):
    """Kim et al.'s relational self-attention: a kernel from query-key products, on a context from value products."""

    def __init__(self, width: int, token_count: int) -> None:
        super().__init__()
        self.projection = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.basic_kernel = nn.Linear(width, token_count)
        self.relational_kernel = nn.Linear(token_count * width, token_count)
        self.relational_context = nn.Linear(token_count, width)
        self.feed_forward = FeedForward(width)

    def forward(self, states: torch.Tensor) -> torch.Tensor:
        queries, keys, values = self.projection(states).chunk(3, -1)
        kernel = self.basic_kernel(queries) + self.relational_kernel((queries[:, :, None] * keys[:, None]).flatten(2))
        context = values + self.relational_context(values @ values.mT / values.shape[-1])
        return self.feed_forward(states + kernel @ context)


class RelationalEncoder(nn.Module):
    """RFCM's: relational self-attention over the tokens of the four images."""

    def __init__(self, width: int, side: int) -> None:
        super().__init__()
        self.destination_encoder, self.object_encoder = _ViewEncoder(width, side), _ViewEncoder(width, side)
        self.layers = nn.Sequential(*(_RelationalLayer(width, 2 * _VIEW_TOKENS) for _ in range(2 * _LAYER_COUNT)))
        self.classifier = nn.Linear(width, 1)

    def forward(self, batch: PlacementBatch) -> Encoding:
        _, scene = self.destination_encoder(batch.destinations)
        _, objects = self.object_encoder(batch.objects)
        tokens = self.layers(torch.cat([scene[batch.scene_indices], objects], 1))
        return Encoding(tokens, self.classifier(tokens.mean(1)))


class GridEncoder(nn.Module):
    """SAT's: a convolutional network on the four images as the channels of one, with a token for each cell."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            build_stem(10, width), ResidualBlock(width), build_convolution(width, width, stride=2), ResidualBlock(width)
        )
        self.classifier = nn.Linear(width, 1)

    def forward(self, batch: PlacementBatch) -> Encoding:
        destinations = (pixels[batch.scene_indices] for pixels in batch.destinations)
        tokens = self.layers(torch.cat([*destinations, *batch.objects], 1)).flatten(2).mT
        return Encoding(tokens, self.classifier(tokens.mean(1)))


def _pool_grids(grids: torch.Tensor, maps: torch.Tensor) -> torch.Tensor:
    """A map's odds are the weights, so that a small obstacle can outweigh the remaining cells."""
    weights = maps.float().logit(1e-6).flatten(2).softmax(2)
    return (grids.flatten(2) * weights).sum(2)
