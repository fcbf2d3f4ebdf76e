"""The vision encoder, and its projection to the decoder's width."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from wmir.models.attention import compute_attention
from wmir.models.cogvlm.config import CogVLMConfig


class PatchEmbedding(nn.Module):
    def __init__(self, vision: dict[str, Any]) -> None:
        super().__init__()
        width, patch = vision["hidden_size"], vision["patch_size"]
        self.proj = nn.Conv2d(vision["in_channels"], width, kernel_size=patch, stride=patch)
        self.cls_embedding = nn.Parameter(torch.zeros(1, width))
        self.position_embedding = nn.Embedding(vision["num_positions"], width)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        """Map [images, 3, side, side] to [images, 1 + patches, width]."""
        patches = self.proj(images).flatten(2).transpose(1, 2)
        return torch.cat([self.cls_embedding.expand(len(images), 1, -1), patches], 1) + self.position_embedding.weight


class VisionAttention(nn.Module):
    def __init__(self, width: int, head_count: int) -> None:
        super().__init__()
        self.head_count = head_count
        self.query_key_value = nn.Linear(width, 3 * width)
        self.dense = nn.Linear(width, width)

    def forward(self, hidden: torch.Tensor) -> torch.Tensor:
        query, key, value = self.query_key_value(hidden).unflatten(-1, (3, self.head_count, -1)).permute(2, 0, 3, 1, 4)
        return self.dense(compute_attention(query, key, value).transpose(1, 2).flatten(2))


class VisionMLP(nn.Module):
    def __init__(self, width: int, inner_width: int) -> None:
        super().__init__()
        self.fc1 = nn.Linear(width, inner_width)
        self.fc2 = nn.Linear(inner_width, width)

    def forward(self, hidden: torch.Tensor) -> torch.Tensor:
        return self.fc2(functional.gelu(self.fc1(hidden)))


class VisionLayer(nn.Module):
    """Despite their names, the two norms act on each branch's output."""

    def __init__(self, vision: dict[str, Any]) -> None:
        super().__init__()
        width = vision["hidden_size"]
        self.input_layernorm = nn.LayerNorm(width, eps=vision["layer_norm_eps"])
        self.attention = VisionAttention(width, vision["num_heads"])
        self.mlp = VisionMLP(width, vision["intermediate_size"])
        self.post_attention_layernorm = nn.LayerNorm(width, eps=vision["layer_norm_eps"])

    def forward(self, hidden: torch.Tensor) -> torch.Tensor:
        hidden = hidden + self.input_layernorm(self.attention(hidden))
        return hidden + self.post_attention_layernorm(self.mlp(hidden))


class VisionTransformer(nn.Module):
    def __init__(self, vision: dict[str, Any]) -> None:
        super().__init__()
        self.layers = nn.Sequential(*(VisionLayer(vision) for _ in range(vision["num_hidden_layers"])))

    def forward(self, hidden: torch.Tensor) -> torch.Tensor:
        return self.layers(hidden)


class Projector(nn.Module):
    def __init__(self, config: CogVLMConfig) -> None:
        super().__init__()
        width, inner_width = config.hidden_size, config.intermediate_size
        self.linear_proj = nn.Linear(config.vision_config["hidden_size"], width, bias=False)
        self.norm1 = nn.LayerNorm(width, eps=1e-5)  # not the encoder's epsilon
        self.dense_h_to_4h = nn.Linear(width, inner_width, bias=False)
        self.gate_proj = nn.Linear(width, inner_width, bias=False)
        self.dense_4h_to_h = nn.Linear(inner_width, width, bias=False)

    def forward(self, patches: torch.Tensor) -> torch.Tensor:
        hidden = functional.gelu(self.norm1(self.linear_proj(patches)))
        return self.dense_4h_to_h(functional.silu(self.gate_proj(hidden)) * self.dense_h_to_4h(hidden))


class VisionEncoder(nn.Module):
    def __init__(self, config: CogVLMConfig) -> None:
        super().__init__()
        self.patch_embedding = PatchEmbedding(config.vision_config)
        self.transformer = VisionTransformer(config.vision_config)
        self.linear_proj = Projector(config)
        self.boi = nn.Parameter(torch.zeros(1, 1, config.hidden_size))
        self.eoi = nn.Parameter(torch.zeros(1, 1, config.hidden_size))

    def encode_images(self, images: torch.Tensor) -> torch.Tensor:
        """Map normalized images to [images, 1 + patches, encoder width]."""
        return self.transformer(self.patch_embedding(images))

    def forward(
        self, images: torch.Tensor, encode_images: Callable[[torch.Tensor], torch.Tensor] | None = None
    ) -> torch.Tensor:
        """Map normalized images to [images, 1 + patches + 1, decoder width]: the patches between two delimiters.

        `encode_images` replaces the method of that name, for example with a cache.
        """
        patches = self.linear_proj((encode_images or self.encode_images)(images)[:, 1:])
        return torch.cat([self.boi.expand(len(images), 1, -1), patches, self.eoi.expand(len(images), 1, -1)], 1)
