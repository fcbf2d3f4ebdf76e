"""Loading a language model: whether it fits, which block goes on which device, and the token budget of a batch."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from itertools import accumulate
from typing import Any, NamedTuple

import torch
from transformers import BitsAndBytesConfig

from wmir.errors import WmirError
from wmir.hardware import DTYPES, get_free_memory, get_min_gpu_memory, list_gpus
from wmir.models.pretrained import load_weights
from wmir.settings import ModelSettings

GB = 1e9
# 4-bit weights come with one float32 scale per 64.
_QUANTIZED_BYTES = {"8bit": 1.0, "4bit": 0.5 + 4 / 64}
_RESERVED_BYTES = 0.5 * GB  # per device, for the libraries' workspaces and one layer being converted
_MIN_QUERY_TOKENS = 256  # in the smallest batch, of one image
_CPU_BATCH_TOKENS = 1024  # saturates a CPU
_MAX_GPU_BATCH_TOKENS = 32768


@dataclass(frozen=True)
class Footprint:
    """A model's memory needs other than its weights.

    Attributes:
        blocks: The submodules that each stay on one device, in execution order.
        prefix_tokens: Tokens per image.
        cache_per_token: Elements in the key-value cache, over all layers.
        activations_per_token: Elements that are allocated at once inside a layer.
    """

    blocks: tuple[str, ...]
    prefix_tokens: int
    cache_per_token: int
    activations_per_token: int


class _Shortfall(NamedTuple):
    device: torch.device
    required_bytes: float
    free_bytes: float


@dataclass(frozen=True)
class MemoryPlan:
    """One combination of precision, quantization and devices. `skeleton` is the network on the meta device."""

    skeleton: torch.nn.Module
    footprint: Footprint
    precision: str
    quantization: str
    devices: Sequence[torch.device]

    def build_device_map(self) -> dict[str, torch.device]:
        """Assign consecutive blocks to each device, with sizes as equal as possible."""
        sizes = self._compute_block_bytes()
        midpoints = (end - size / 2 for end, size in zip(accumulate(sizes), sizes, strict=True))
        devices = [self.devices[int(midpoint / sum(sizes) * len(self.devices))] for midpoint in midpoints]
        return dict(zip(self.footprint.blocks, devices, strict=True))

    def get_weight_bytes(self) -> dict[torch.device, float]:
        """Return the size of the weights on each device."""
        weight_bytes = dict.fromkeys(self.devices, 0.0)
        for device, size in zip(self.build_device_map().values(), self._compute_block_bytes(), strict=True):
            weight_bytes[device] += size
        return weight_bytes

    def find_shortfall(self) -> _Shortfall | None:
        """Return a device whose free memory is too small for its weights and one image."""
        image_bytes = (self.footprint.prefix_tokens + _MIN_QUERY_TOKENS) * self._compute_token_bytes()
        for device, weight_bytes in self.get_weight_bytes().items():
            required_bytes = weight_bytes + image_bytes + _RESERVED_BYTES
            if required_bytes > (free_bytes := get_free_memory(device)):
                return _Shortfall(device, required_bytes, free_bytes)
        return None

    def compute_batch_tokens(self) -> int:
        """On a GPU, where small batches decode slowly, return what fits in half of the memory after the weights.

        It follows from total and not free memory, so that every process and every attempt plans the same batches.
        """
        if self.devices[0].type != "cuda":
            return _CPU_BATCH_TOKENS
        available_bytes = get_min_gpu_memory() - max(self.get_weight_bytes().values()) - _RESERVED_BYTES
        token_count = int(available_bytes / 2 / self._compute_token_bytes())
        return max(1, min(token_count, _MAX_GPU_BATCH_TOKENS))

    def _compute_token_bytes(self) -> float:
        element_count = self.footprint.cache_per_token / len(self.devices) + self.footprint.activations_per_token
        return element_count * DTYPES[self.precision].itemsize

    def _compute_block_bytes(self) -> list[float]:
        unquantized_bytes = DTYPES[self.precision].itemsize
        quantized_bytes = _QUANTIZED_BYTES.get(self.quantization, unquantized_bytes)
        quantized_weights = {
            module.weight
            for name, module in self.skeleton.named_modules()
            if isinstance(module, torch.nn.Linear) and not name.endswith("lm_head")
        }

        def compute_bytes(weight: torch.Tensor) -> float:
            return weight.numel() * (quantized_bytes if weight in quantized_weights else unquantized_bytes)

        blocks = map(self.skeleton.get_submodule, self.footprint.blocks)
        return [sum(map(compute_bytes, block.parameters())) for block in blocks]


def require_fit(plan: MemoryPlan, name: str | None) -> None:
    """Raise `WmirError` if the model `name` does not fit, with the options under which it would."""
    if shortfall := plan.find_shortfall():
        options = list(_find_sufficient_options(plan))
        advice = f"It would fit with {', or '.join(options)}" if options else "No setting makes it fit here"
        raise WmirError(
            f"{name} needs {shortfall.required_bytes / GB:.1f} GB on {shortfall.device}, "
            f"which has {shortfall.free_bytes / GB:.1f} GB free. {advice}"
        )


def _find_sufficient_options(plan: MemoryPlan) -> Iterator[str]:
    precision = "bf16" if plan.precision == "fp32" else plan.precision
    devices_by_flags = {"": plan.devices}
    gpus = list_gpus()
    if plan.devices[0].type == "cuda" and len(plan.footprint.blocks) > 1 and len(gpus) > len(plan.devices):
        devices_by_flags[f"--devices {len(gpus)} --spread true"] = gpus
    for quantization in ("none", *_QUANTIZED_BYTES):
        for device_flags, devices in devices_by_flags.items():
            if not replace(plan, precision=precision, quantization=quantization, devices=devices).find_shortfall():
                flags = [f"--model.precision {precision}"] if precision != plan.precision else []
                flags += [f"--model.quantization {quantization}"] if quantization != plan.quantization else []
                yield " ".join([*flags, device_flags]).strip()
                break


def load_language_network(
    network_class: Any,
    config: Any,
    footprint: Footprint,
    settings: ModelSettings,
    devices: Sequence[torch.device],
    **options: Any,
) -> tuple[Any, int]:
    """Load each weight directly onto its device, in its final dtype. Return the network and a batch's token budget.

    A model that does not fit is refused before any weight is downloaded.
    """
    if settings.quantization != "none" and not find_spec("bitsandbytes"):
        raise WmirError("model.quantization needs wmir's `quantize` extra: pip install bitsandbytes")
    with torch.device("meta"):
        plan = MemoryPlan(network_class(config), footprint, settings.precision, str(settings.quantization), devices)
    require_fit(plan, settings.pretrained)
    dtype = DTYPES[settings.precision]
    if settings.quantization == "8bit":
        options["quantization_config"] = BitsAndBytesConfig(load_in_8bit=True)
    elif settings.quantization == "4bit":
        options["quantization_config"] = BitsAndBytesConfig(
            load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=dtype
        )
    device_map = plan.build_device_map() if len(devices) > 1 else devices[0]
    network = load_weights(
        network_class, settings.pretrained, settings.revision, dtype=dtype, device_map=device_map, **options
    )
    allow_fused_cpu_kernel(network, is_allowed=dtype == torch.bfloat16)
    return network, plan.compute_batch_tokens()


def allow_fused_cpu_kernel(network: Any, is_allowed: bool) -> None:
    """Restrict the CPU kernel for which a 4-bit layer repacks its weight at its first use.

    That kernel decodes many times as fast, but takes only some shapes, computes in bf16 and passes no gradient.
    """
    for layer in network.modules():
        if hasattr(layer, "support_avx512bf16_for_cpu"):
            has_supported_shape = layer.out_features % 32 == 0 and layer.in_features % 64 == 0
            layer.support_avx512bf16_for_cpu &= is_allowed and has_supported_shape
