"""The decoder's layer. Each linear map exists twice: an expert for the image's tokens, and one for the rest.

Hidden states are flat, [tokens, width], as `packing` describes.
"""

from typing import NamedTuple

import torch
from torch import nn
from torch.nn import functional
from transformers.models.llama.modeling_llama import LlamaMLP, apply_rotary_pos_emb

from wmir.models.cogvlm.config import CogVLMConfig
from wmir.models.language.packing import PackedAttention


class Routing(NamedTuple):
    """The indices of each expert's tokens."""

    vision: torch.Tensor
    language: torch.Tensor

    @classmethod
    def from_mask(cls, is_vision: torch.Tensor) -> Routing:
        return cls(is_vision.nonzero()[:, 0], (~is_vision).nonzero()[:, 0])

    def run_experts(self, vision: nn.Module, language: nn.Module, hidden: torch.Tensor) -> torch.Tensor:
        """Send each token through its expert."""
        if not len(self.vision):
            return language(hidden)
        vision_output = vision(hidden[self.vision])
        merged = vision_output.new_empty(len(hidden), vision_output.shape[1])
        merged[self.vision] = vision_output
        merged[self.language] = language(hidden[self.language])
        return merged


class RMSNorm(nn.RMSNorm):
    """Unlike Llama's, it multiplies by the weight before leaving float32."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return functional.rms_norm(x.float(), self.normalized_shape, self.weight.float(), self.eps).to(x.dtype)


class Rotary(nn.Module):
    """Frequencies come from the checkpoint, which stores them rounded to bf16."""

    inv_freq: torch.Tensor

    def __init__(self, head_width: int) -> None:
        super().__init__()
        frequencies = 10000 ** -(torch.arange(0, head_width, 2, dtype=torch.float32) / head_width)
        self.register_buffer("inv_freq", frequencies.bfloat16().to(torch.get_default_dtype()))

    def forward(self, positions: torch.Tensor, dtype: torch.dtype) -> tuple[torch.Tensor, torch.Tensor]:
        """Return cosines and sines, [tokens, head width].

        Every step is in the model's dtype. In bf16 that moves a cosine by up to 0.18, but the weights were
        trained with those values.
        """
        angles = (positions.to(dtype)[:, None] * self.inv_freq.to(dtype)).repeat(1, 2)
        return angles.cos(), angles.sin()


class ExpertAttention(nn.Module):
    def __init__(self, config: CogVLMConfig, layer_index: int) -> None:
        super().__init__()
        width = config.hidden_size
        self.layer_index, self.head_count = layer_index, config.num_attention_heads
        self.rotary_emb = Rotary(width // self.head_count)
        self.vision_expert_query_key_value = nn.Linear(width, 3 * width, bias=False)
        self.vision_expert_dense = nn.Linear(width, width, bias=False)
        self.language_expert_query_key_value = nn.Linear(width, 3 * width, bias=False)
        self.language_expert_dense = nn.Linear(width, width, bias=False)

    def forward(
        self, hidden: torch.Tensor, positions: torch.Tensor, routing: Routing, packed_attention: PackedAttention
    ) -> torch.Tensor:
        """Return the attended values, before the `dense` experts."""
        fused = routing.run_experts(self.vision_expert_query_key_value, self.language_expert_query_key_value, hidden)
        query, key, value = fused.unflatten(1, (3, self.head_count, -1)).unbind(1)
        query, key = apply_rotary_pos_emb(query, key, *self.rotary_emb(positions, value.dtype))
        return packed_attention(self.layer_index, query, key, value)


class DecoderLayer(nn.Module):
    def __init__(self, config: CogVLMConfig, layer_index: int) -> None:
        super().__init__()
        self.self_attn = ExpertAttention(config, layer_index)
        self.mlp = nn.ModuleDict({"language_mlp": LlamaMLP(config), "vision_mlp": LlamaMLP(config)})
        self.input_layernorm = RMSNorm(config.hidden_size, eps=config.rms_norm_eps)
        self.post_attention_layernorm = RMSNorm(config.hidden_size, eps=config.rms_norm_eps)

    def forward(
        self,
        hidden: torch.Tensor,
        positions: torch.Tensor,
        routing: Routing,
        packed_attention: PackedAttention,
        outputs: tuple[torch.Tensor, Routing] | None = None,
    ) -> torch.Tensor:
        """With `outputs`, which are token indices and their routing, only those tokens pass beyond attention."""
        attention = self.self_attn
        attended = attention(self.input_layernorm(hidden), positions, routing, packed_attention)
        if outputs is not None:
            output_indices, routing = outputs
            hidden, attended = hidden[output_indices], attended[output_indices]
        hidden = hidden + routing.run_experts(attention.vision_expert_dense, attention.language_expert_dense, attended)
        normalized = self.post_attention_layernorm(hidden)
        return hidden + routing.run_experts(self.mlp["vision_mlp"], self.mlp["language_mlp"], normalized)
