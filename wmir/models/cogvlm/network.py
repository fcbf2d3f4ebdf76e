"""The full model. As a transformers `PreTrainedModel`, it loads, quantizes and takes adapters like any other."""

from typing import ClassVar

import torch
from torch import nn
from torch.nn import functional
from transformers import PreTrainedModel
from transformers.modeling_outputs import CausalLMOutput

from wmir.models.cogvlm.config import CogVLMConfig
from wmir.models.cogvlm.layers import DecoderLayer, RMSNorm, Routing
from wmir.models.cogvlm.vision import VisionEncoder
from wmir.models.language.packing import PREFIX, PackedAttention


def compute_vision_expert_mask(token_types: torch.Tensor) -> torch.Tensor:
    """Return which tokens take the vision expert: an image's (type 1), except its end delimiter."""
    image = token_types == 1
    return image & functional.pad(image[..., 1:], (0, 1))


def compute_position_ids(token_types: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
    """Return positions from 0. They do not advance over padding, and all of an image's patches share one.

    >>> compute_position_ids(torch.tensor([0, 1, 1, 1, 1, 1, 0]), torch.ones(7)).tolist()
    [0, 1, 2, 2, 2, 3, 4]
    """
    is_later_patch = compute_vision_expert_mask(token_types) & functional.pad(token_types[..., :-2] == 1, (2, 0))
    advances = attention_mask.bool() & ~is_later_patch
    advances[..., 0] = False
    return advances.cumsum(-1)


class CogVLMModel(nn.Module):
    def __init__(self, config: CogVLMConfig) -> None:
        super().__init__()
        self.vision = VisionEncoder(config)
        self.embed_tokens = nn.Embedding(config.vocab_size, config.hidden_size)
        self.layers = nn.ModuleList(DecoderLayer(config, layer) for layer in range(config.num_hidden_layers))
        self.norm = RMSNorm(config.hidden_size, eps=config.rms_norm_eps)

    def forward(
        self,
        hidden: torch.Tensor,
        positions: torch.Tensor,
        is_vision: torch.Tensor,
        packed_attention: PackedAttention,
        output_indices: torch.Tensor,
    ) -> torch.Tensor:
        """Map flat input embeddings to the final states at `output_indices`."""
        routing = Routing.from_mask(is_vision)
        *earlier_layers, last_layer = self.layers
        for layer in earlier_layers:
            hidden = layer(hidden, positions, routing, packed_attention)
        return self.norm(
            last_layer(
                hidden,
                positions,
                routing,
                packed_attention,
                (output_indices, Routing.from_mask(is_vision[output_indices])),
            )
        )


class CogVLMForCausalLM(PreTrainedModel):
    config_class = CogVLMConfig
    base_model_prefix = "model"
    _no_split_modules: ClassVar[list[str]] = ["DecoderLayer", "VisionEncoder"]
    _supports_sdpa = True

    def __init__(self, config: CogVLMConfig) -> None:
        super().__init__(config)
        self.model = CogVLMModel(config)
        self.lm_head = nn.Linear(config.hidden_size, config.vocab_size, bias=False)
        self.post_init()

    def forward(
        self,
        input_ids: torch.Tensor,
        token_type_ids: torch.Tensor,
        attention_mask: torch.Tensor,
        images: torch.Tensor,
        labels: torch.Tensor | None = None,
    ) -> CausalLMOutput:
        """Run one sequence per row, in the published model's format. Logits are float32, and 0 at padding.

        Args:
            input_ids: [rows, slots]. Ids at an image's slots are not read.
            token_type_ids: 1 at an image's slots, else 0.
            attention_mask: 0 at padding, on either side.
            images: Normalized, [rows, 3, side, side].
            labels: The loss is the mean over those other than -100.
        """
        is_real = attention_mask.bool()
        embeddings = self.model.embed_tokens(input_ids)
        embeddings = embeddings.masked_scatter(
            (token_type_ids == 1)[..., None], self.model.vision(images).to(embeddings)
        )
        row = is_real.nonzero()[:, 0].cpu()
        packed_attention = PackedAttention(len(input_ids))
        packed_attention.start_step(row, torch.full_like(row, PREFIX))
        positions, is_vision = (
            compute_position_ids(token_type_ids, is_real)[is_real],
            compute_vision_expert_mask(token_type_ids)[is_real],
        )
        hidden = self.model(
            embeddings[is_real], positions, is_vision, packed_attention, torch.arange(len(row), device=is_real.device)
        )
        logits = torch.zeros(*is_real.shape, self.config.vocab_size, device=is_real.device)
        logits[is_real] = self.lm_head(hidden).to(logits)
        if labels is None:
            return CausalLMOutput(logits=logits)
        return CausalLMOutput(functional.cross_entropy(logits[:, :-1].flatten(0, 1), labels[:, 1:].flatten()), logits)
