"""Frozen weights in the memory layout of oneDNN's CPU kernels.

`nn.Linear` reorders its weight at every call. That is a tenth of the time for one image's tokens, and nearly half of it
in a decoding step. These are the operators that `torch.compile` would use, without its minutes of compilation.
"""

import torch
from torch import nn

_MIN_WEIGHT_SIZE = 2**20  # elements; a smaller layer gains nothing
_TYPICAL_TOKEN_COUNT = 256
_REQUIRED_CPU_FEATURES = {torch.float32: "avx2", torch.bfloat16: "avx512_bf16"}


class PrepackedLinear(nn.Module):
    """Inference-only copy of `linear` with a oneDNN-packed weight. Does not support autograd, serialization or LoRA."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.packed_weight = torch.ops.mkldnn._reorder_linear_weight(linear.weight.detach(), _TYPICAL_TOKEN_COUNT)
        self.bias = None if linear.bias is None else linear.bias.detach()

    def forward(self, hidden: torch.Tensor) -> torch.Tensor:
        hidden = hidden.to(self.packed_weight.dtype)  # as autocast would
        return torch.ops.mkldnn._linear_pointwise(hidden, self.packed_weight, self.bias, "none", [], "")


def prepack_linear_layers(network: nn.Module) -> None:
    """Replace the large linear layers on a CPU, other than adapters. At most one is in memory twice."""
    names = [name for name, layer in network.named_modules() if _should_prepack(layer) and ".lora_" not in name]
    for name in names:
        network.set_submodule(name, PrepackedLinear(network.get_submodule(name)))  # type: ignore[arg-type]


def _should_prepack(layer: nn.Module) -> bool:
    if type(layer) is not nn.Linear or not layer.weight.is_cpu or layer.weight.numel() < _MIN_WEIGHT_SIZE:
        return False
    required_feature = _REQUIRED_CPU_FEATURES.get(layer.weight.dtype, "")
    return torch.backends.mkldnn.is_available() and bool(torch.cpu.get_capabilities().get(required_feature))
