"""Packed forward passes through an unmodified transformers model."""

from collections.abc import Sequence
from typing import Any

import torch

from wmir.models.language.packed_batch import PackedStep
from wmir.models.stock.inputs import PreparedImage, collate_image_inputs

# The `model_type`s for which packing is tested against `generate`, and those of their decoders.
PACKED_MODEL_TYPES = ("idefics3", "smolvlm", "llava", "qwen2_vl", "qwen2_5_vl", "qwen3_vl")
_PACKED_DECODER_TYPES = ("llama", "qwen2", "qwen2_vl_text", "qwen2_5_vl_text", "qwen3_vl_text")


def supports_packing(config: Any) -> bool:
    """Return whether every decoder layer has standard causal attention over the full sequence."""
    text_config = config.get_text_config()
    is_known = config.model_type in PACKED_MODEL_TYPES and text_config.model_type in _PACKED_DECODER_TYPES
    layer_types = getattr(text_config, "layer_types", None) or []
    return is_known and all(layer_type == "full_attention" for layer_type in layer_types)


def compute_prefix_positions(network: Any, image: PreparedImage) -> torch.Tensor:
    """Return [rotary axes, tokens]: three axes for a model with multimodal rotary embeddings, else one."""
    if hasattr(network.base_model, "get_rope_index"):
        positions, _ = network.base_model.get_rope_index(**image.prefix_inputs, **image.image_inputs)
        return positions[:, 0]
    return torch.arange(image.prefix_inputs["input_ids"].shape[1])[None]


def run_packed_step(network: Any, step: PackedStep, images: Sequence[PreparedImage] | None) -> torch.Tensor:
    """Run `step` as one sequence. The model itself puts each image's features at its image tokens."""
    token_ids, image_inputs = step.token_ids[None], {}
    if images is not None:
        prefix_ids = torch.cat([image.prefix_inputs["input_ids"] for image in images], dim=1)
        token_ids = torch.cat([prefix_ids.to(token_ids.device), token_ids], dim=1)
        image_inputs = collate_image_inputs(images, token_ids.device)
    position_ids = step.positions if len(step.positions) == 1 else step.positions[:, None]
    outputs = network.base_model(
        input_ids=token_ids,
        position_ids=position_ids,
        use_cache=False,
        packed_attention=step.attention,
        **image_inputs,
    )
    return outputs.last_hidden_state[0, step.output_indices]
