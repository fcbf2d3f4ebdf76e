"""The roles of a stock model's submodules, and the memory that they need."""

import re
from typing import Any

import torch

from wmir.models.language.memory_plan import Footprint

_LAYER_INDEX = re.compile(r"(layers?|blocks)\\\.\d+")  # in an escaped module name
_ACTIVATIONS_PER_WIDTH = 32  # in one transformer layer whose MLP is four to five times its width


def find_lora_targets(network: Any) -> dict[str, str]:
    """Return patterns of the linear layers in the decoder, in the vision encoder's layers, and between the two."""
    decoder_modules = set(network.get_decoder().modules())
    if network.config.is_encoder_decoder:
        decoder_modules |= set(network.get_encoder().modules())
    vision_modules = set(network.get_encoder("image").modules())
    patterns: dict[str, set[str]] = {}
    for name, module in network.named_modules():
        if not isinstance(module, torch.nn.Linear) or module is network.get_output_embeddings():
            continue
        if module in decoder_modules:
            part = "language"
        elif module not in vision_modules or "merger" in name:  # Qwen's connector is inside its vision encoder
            part = "projection"
        elif re.search(r"\.\d+\.", name):
            part = "vision"
        else:  # a pooling head, whose output is not used
            continue
        patterns.setdefault(part, set()).add(_LAYER_INDEX.sub(r"\1\\.\\d+", re.escape(name)))
    return {part: "|".join(sorted(names)) for part, names in sorted(patterns.items())}


def find_vision_layers(network: Any) -> torch.nn.Module:
    """Return the vision encoder's stack of layers, without a connector."""
    return next(module for module in network.get_encoder("image").modules() if isinstance(module, torch.nn.ModuleList))


def estimate_footprint(config: Any, prefix_length: int, pixel_count: int) -> Footprint:
    """Return the memory needs for images of `prefix_length` tokens and `pixel_count` processed pixels."""
    text_config = config.get_text_config(decoder=True)
    vision_config = getattr(config, "vision_config", None)
    patch_size = getattr(vision_config, "patch_size", None)
    patch_count = pixel_count // patch_size**2 if isinstance(patch_size, int) else prefix_length
    vision_width = getattr(vision_config, "hidden_size", text_config.hidden_size)
    head_count = text_config.num_attention_heads
    key_width = text_config.hidden_size * getattr(text_config, "num_key_value_heads", head_count) // head_count
    widest_activation = max(text_config.hidden_size, vision_width * patch_count // prefix_length)
    return Footprint(
        blocks=("",),
        prefix_tokens=prefix_length,
        cache_per_token=2 * text_config.num_hidden_layers * key_width,
        activations_per_token=_ACTIVATIONS_PER_WIDTH * widest_activation,
    )
