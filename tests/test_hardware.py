import os
from datetime import timedelta

import psutil
import pytest
import torch
from lightning.pytorch.plugins.environments import TorchElasticEnvironment

from wmir import memory
from wmir.engine.trainers import create_trainer
from wmir.errors import WmirError
from wmir.hardware import is_out_of_memory, select_accelerator

SLURM_VARIABLES = {"SLURM_NTASKS": "1", "SLURM_JOB_NAME": "job", "SLURM_PROCID": "0", "SLURM_LOCALID": "0"}
TORCHRUN_VARIABLES = {"TORCHELASTIC_RUN_ID": "a", "WORLD_SIZE": "2", "RANK": "0", "LOCAL_RANK": "0", "GROUP_RANK": "0"}


def mock_cuda(monkeypatch, **results):
    monkeypatch.setattr(torch.version, "cuda", "13.2")
    for name, result in results.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, result=result: result)


def test_select_accelerator_reports_outdated_driver(monkeypatch):
    mock_cuda(monkeypatch, device_count=1, is_available=False)
    with pytest.raises(WmirError, match=r"driver is too old.*--accelerator cpu"):
        select_accelerator("auto", 1)
    assert select_accelerator("cpu", 1) == "cpu"


def test_select_accelerator_reports_unsupported_compute_capability(monkeypatch):
    architectures = ["sm_75", "sm_90a", "sm_120", "compute_120"]
    mock_cuda(monkeypatch, device_count=1, is_available=True, get_arch_list=architectures, get_device_name="V100")
    mock_cuda(monkeypatch, get_device_capability=(7, 0))
    with pytest.raises(WmirError, match=r"V100 has compute capability 7\.0.*at least 7\.5"):
        select_accelerator("auto", 1)
    mock_cuda(monkeypatch, get_device_capability=(8, 9))
    assert select_accelerator("auto", 1) == "cuda"


def test_cublas_allocation_failure_is_out_of_memory():
    assert is_out_of_memory(RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"))
    assert not is_out_of_memory(RuntimeError("CUDA error: CUBLAS_STATUS_EXECUTION_FAILED"))


def test_torchrun_takes_precedence_over_slurm_and_process_counts_are_checked(monkeypatch):
    for name, value in SLURM_VARIABLES.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(WmirError, match=r"SLURM .* started 1 process.* request 2"):
        create_trainer("cpu", 2)
    for name, value in TORCHRUN_VARIABLES.items():
        monkeypatch.setenv(name, value)
    assert isinstance(create_trainer("cpu", 2).strategy.cluster_environment, TorchElasticEnvironment)
    with pytest.raises(WmirError, match=r"torchrun started 2 process.* request 3"):
        create_trainer("cpu", 3)
    assert create_trainer("cpu", 1).world_size == 1


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/job/step",
            {
                "job/step/memory.max": "max",
                "job/memory.max": "9000",
                "job/memory.current": "5000",
                "job/memory.stat": "anon 4000\nactive_file 300\ninactive_file 700",
            },
        ),
        (
            "3:cpu,cpuacct:/\n2:memory:/docker/abc",
            {
                "memory/memory.limit_in_bytes": "9000",
                "memory/memory.usage_in_bytes": "5000",
                "memory/memory.stat": "total_inactive_file 1000",
            },
        ),
    ],
)
def test_available_memory_respects_the_control_group(tmp_path, monkeypatch, membership, files):
    for name, content in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content + "\n")
    monkeypatch.setattr(memory, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(memory, "_MEMBERSHIP_FILE", tmp_path / "membership")
    assert memory.get_available_memory() == 5000
    (tmp_path / "membership").unlink()
    assert memory.get_available_memory() == pytest.approx(psutil.virtual_memory().available, rel=0.5)


def test_process_group_timeout_is_at_least_one_day(monkeypatch):
    def record_timeout(*_, timeout, **__):
        raise InterruptedError(timeout)

    monkeypatch.setattr(os, "environ", os.environ.copy())
    monkeypatch.setattr(torch.distributed, "init_process_group", record_timeout)
    with pytest.raises(InterruptedError) as raised:
        create_trainer("cpu", 2).strategy.setup_distributed()
    assert raised.value.args[0] >= timedelta(days=1)
