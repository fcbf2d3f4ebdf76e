"""Devices, their memory, and their default precision."""

import ctypes
import gc
import platform
import re

import torch

from wmir.errors import WmirError
from wmir.memory import get_available_memory
from wmir.settings import Accelerator, Precision

DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_OUT_OF_MEMORY_MESSAGES = ("out of memory", "can't allocate memory", "_STATUS_ALLOC_FAILED")


def list_gpus() -> list[torch.device]:
    """Return the visible CUDA devices."""
    gpu_count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    return [torch.device("cuda", index) for index in range(gpu_count)]


def get_free_memory(device: torch.device) -> int:
    """Return the free bytes of `device`. An MPS device uses main memory."""
    return torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else get_available_memory()


def get_min_gpu_memory() -> int:
    """Return the total bytes of the smallest visible GPU."""
    return min(torch.cuda.get_device_properties(gpu).total_memory for gpu in list_gpus())


def get_device_name(device: torch.device) -> str:
    """Return the name of `device` for a run's record."""
    return f"cuda ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else device.type


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether `error` is a failed allocation. On a CPU and in cuBLAS, that is a generic `RuntimeError`."""
    has_message = any(message in str(error) for message in _OUT_OF_MEMORY_MESSAGES)
    return has_message or isinstance(error, torch.OutOfMemoryError | MemoryError)


def release_memory() -> None:
    """Free the networks and tensors that only reference cycles keep, and return a GPU's cached blocks."""
    gc.collect()
    torch.cuda.empty_cache()


def reuse_freed_memory() -> None:
    """Make glibc keep freed blocks. Page faults for each layer's buffers are a quarter of DETR's time on a CPU."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 2**25)  # the maximum that every glibc version accepts
        libc.mallopt(_M_TRIM_THRESHOLD, 2**29)


def configure_cuda(dtype: torch.dtype) -> None:
    """Set torch's process-wide CUDA options for a model in `dtype`."""
    # cuDNN attention builds a plan for every shape, and so for nearly every decoding step.
    torch.backends.cuda.enable_cudnn_sdp(False)
    if dtype == torch.float32:
        torch.backends.cudnn.allow_tf32 = False  # otherwise convolutions round their inputs to 10 bits of mantissa


def select_accelerator(requested: Accelerator, device_count: int) -> Accelerator:
    """Resolve "auto". Raise `WmirError` if the machine has fewer than `device_count` usable devices of that type."""
    available_counts: dict[Accelerator, int] = {
        "cuda": len(list_gpus()),
        "mps": int(torch.backends.mps.is_available()),
        "cpu": device_count,
    }
    if requested in ("auto", "cuda"):
        _require_usable_gpus(device_count)
    selected = requested
    if requested == "auto":
        selected = next(accelerator for accelerator, count in available_counts.items() if count)
    if available_counts[selected] < device_count:
        raise WmirError(
            f"--devices requests {device_count} {selected} device(s), but this machine has {available_counts[selected]}"
        )
    return selected


def _require_usable_gpus(device_count: int) -> None:
    """Raise `WmirError` if the machine has NVIDIA GPUs that this build of torch cannot use."""
    build = f"torch {torch.__version__} is built for CUDA {torch.version.cuda}"
    remedy = "Install the build of torch that suits it (see pytorch.org), or run with --accelerator cpu"
    # The count comes from NVML, which supports every driver.
    if torch.cuda.device_count() and not torch.cuda.is_available():
        raise WmirError(f"the NVIDIA driver is too old or not working: {build}. Update the driver. {remedy}")
    architectures = torch.cuda.get_arch_list() if torch.version.cuda else []
    min_capability = min((int(re.sub(r"\D", "", name)) for name in architectures), default=0)
    if not min_capability:
        return
    for gpu in list_gpus()[:device_count]:
        major, minor = torch.cuda.get_device_capability(gpu)
        if 10 * major + minor < min_capability:
            raise WmirError(
                f"{torch.cuda.get_device_name(gpu)} has compute capability {major}.{minor}, but {build} "
                f"and needs at least {min_capability / 10}. {remedy}"
            )


def select_precision(requested: Precision, accelerator: Accelerator) -> Precision:
    """Resolve "auto": bf16 where the hardware computes it natively, else fp16 on a GPU, else fp32."""
    if requested != "auto":
        return requested
    if accelerator == "cpu":
        features = torch.cpu.get_capabilities()
        return "bf16" if any(features.get(name) for name in ("avx512_bf16", "amx_bf16")) else "fp32"
    if accelerator == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False):
        return "bf16"
    return "fp16"
