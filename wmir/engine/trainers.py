"""Lightning Trainers without their own output, checkpoints or data sharding."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import lightning
import torch
from lightning.pytorch.plugins import MixedPrecision
from lightning.pytorch.plugins.environments import ClusterEnvironment, SLURMEnvironment, TorchElasticEnvironment
from lightning.pytorch.strategies import DDPStrategy
from tqdm import tqdm

from wmir.errors import WmirError
from wmir.hardware import is_out_of_memory
from wmir.settings import Accelerator, Precision

_BARRIER_TIMEOUT = timedelta(days=7)  # a process waits there for the slowest device's entire shard of an evaluation
_MAX_LOADER_THREADS = 8


def create_trainer(
    accelerator: Accelerator, device_count: int, node_count: int = 1, precision: Precision = "fp32", **options: Any
) -> lightning.Trainer:
    """With bf16 or fp16 `precision`, steps run under autocast, and fp16 scales its loss. `options` go to Lightning."""
    plugins: list[Any] = []
    if precision == "bf16":
        plugins.append(MixedPrecision("bf16-mixed", accelerator))
    elif precision == "fp16":
        plugins.append(MixedPrecision("16-mixed", accelerator, torch.amp.GradScaler(accelerator)))
    process_count = device_count * node_count
    if environment := _detect_launcher(process_count):
        plugins.append(environment)
    try:
        return lightning.Trainer(
            accelerator=accelerator,
            devices=device_count,
            num_nodes=node_count,
            strategy=DDPStrategy(timeout=_BARRIER_TIMEOUT) if process_count > 1 else "auto",
            plugins=plugins,
            use_distributed_sampler=False,
            inference_mode=False,  # training uses the features that validation caches
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
            **options,
        )
    except (ValueError, RuntimeError) as error:  # the launcher's settings contradict the arguments
        raise WmirError(" ".join(str(error).split())) from error


def _detect_launcher(process_count: int) -> ClusterEnvironment | None:
    """Return the environment of the launcher that started this process, having checked its number of processes."""
    environment: ClusterEnvironment
    if TorchElasticEnvironment.detect():  # also inside a SLURM job
        launcher, environment = "torchrun", TorchElasticEnvironment()
    elif SLURMEnvironment.detect():
        # A requeued job resumes from wmir's files, not from Lightning's.
        launcher, environment = "SLURM (--ntasks)", SLURMEnvironment(auto_requeue=False)
    else:
        return None
    # One device needs no other process. The test after a distributed training run is such a case.
    if process_count > 1 and environment.world_size() != process_count:
        raise WmirError(
            f"{launcher} started {environment.world_size()} process(es), but --devices and --nodes request "
            f"{process_count}. Start one process per device"
        )
    return environment


def select_thread_count(requested: int | None, device: torch.device) -> int:
    """Return the number of loader threads. On a CPU, they would only take cores from the model."""
    if requested is not None:
        return requested
    return 0 if device.type == "cpu" else min(_MAX_LOADER_THREADS, torch.get_num_threads())


def create_progress_bar(trainer: lightning.Trainer, description: str, unit: str, initial: int, total: int) -> tqdm:
    """Return a bar that only the first process displays, and that refreshes rarely in a log file."""
    return tqdm(
        desc=description,
        initial=initial,
        total=total,
        unit=f" {unit}",
        smoothing=0.05,
        mininterval=0.2 if sys.stderr.isatty() else 30,
        maxinterval=60,
        disable=not trainer.is_global_zero,
    )


@contextmanager
def report_out_of_memory(device: torch.device, advice: str) -> Iterator[None]:
    """Convert an out-of-memory error to a `WmirError` that ends with `advice`."""
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        raise WmirError(f"{device} ran out of memory{advice}") from error
