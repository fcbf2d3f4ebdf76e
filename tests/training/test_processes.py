"""End-to-end tests of `train.py` and `evaluate.py` in subprocesses."""

import json
import os
import signal
import subprocess
import sys
import time

import pytest
import torch
from safetensors.torch import load_file

from tests.evaluation.test_processes import PROJECT_ROOT, run_command
from tests.support.homes import get_frame_path
from tests.support.shapes import write_permuted_homes
from wmir.runs.state import State


def build_model_flags(model):
    return [
        "--accelerator=cpu",
        *(f"--model.{option}={value}" for option, value in vars(model).items() if value is not None),
    ]


@pytest.mark.parametrize(
    "family",
    [
        pytest.param("kosmos2", marks=pytest.mark.slow),
        *(pytest.param(family, marks=pytest.mark.extended) for family in ("cogvlm", "transformers")),
    ],
)
def test_trained_model_predictions_depend_on_image_content(models, family, tmp_path):
    model = models[family]
    model.max_tokens = model.max_tokens and 40
    homes = write_permuted_homes(tmp_path / "homes")

    def evaluate_match_rate(name, *arguments):
        run_command(
            [
                sys.executable,
                PROJECT_ROOT / "evaluate.py",
                *arguments,
                f"--data.root={homes}",
                "--data.split=all",
                f"--out={tmp_path / name}",
            ]
        )
        return json.loads((tmp_path / name / "metrics.json").read_text())["match_rate"]

    options = [
        "--data.split=all",
        "--train.steps=400",
        "--train.validate_every=100",
        "--train.learning_rate=1e-2",
        "--train.flip=false",
        "--lora.dropout=0",
        "--lora.alpha=16",
    ]
    completed = run_command(
        [
            sys.executable,
            PROJECT_ROOT / "train.py",
            *build_model_flags(model),
            f"--data.root={homes}",
            *options,
            f"--out={tmp_path / 'lora'}",
        ]
    )
    assert all(line.startswith(("Training", "Step")) for line in completed.stderr.splitlines() if line.strip()), (
        "unexpected library output on stderr"
    )
    assert evaluate_match_rate("before", *build_model_flags(model)) < 0.1
    assert evaluate_match_rate("after", f"--checkpoint={tmp_path / 'lora'}") >= 0.9
    frames = [homes / f"S4R/{home}" / get_frame_path(home) for home in range(4)]
    contents = [frame.read_bytes() for frame in frames]
    for frame, other in zip(frames, contents[2:] + contents[:2], strict=True):
        frame.write_bytes(other)
    assert evaluate_match_rate("swapped", f"--checkpoint={tmp_path / 'lora'}") < 0.3


@pytest.mark.slow
def test_two_processes_match_one_and_resume_after_sigkill(models, homes, tmp_path):
    options = [
        *build_model_flags(models["kosmos2"]),
        f"--data.root={homes}",
        "--threshold=0.1",
        "--lora.dropout=0.2",
        "--train.batch_size=1",
        "--train.steps=60",
        "--train.validate_every=20",
        "--train.save_every=3",
        "--train.learning_rate=1e-3",
    ]
    script = [PROJECT_ROOT / "train.py", *options]
    run_command([sys.executable, *script, "--train.accumulate=2", f"--out={tmp_path / 'one'}"])
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    completed = run_command([*torchrun, *script, "--devices=2", f"--out={tmp_path / 'two'}"])
    assert completed.stdout.count("Difference") == 1

    command = [sys.executable, *script, "--devices=2", f"--out={tmp_path / 'killed'}"]
    with subprocess.Popen(command, start_new_session=True, env=os.environ | {"OMP_NUM_THREADS": "1"}) as process:
        while State.read_from(tmp_path / "killed").step < 24:
            assert process.poll() is None
            time.sleep(0.02)
        os.killpg(process.pid, signal.SIGKILL)
    assert not State.read_from(tmp_path / "killed").finished
    run_command(command, env=os.environ | {"OMP_NUM_THREADS": "1"})

    single_process, two_processes, resumed = (State.read_from(tmp_path / name) for name in ("one", "two", "killed"))
    torch.testing.assert_close(resumed.adapter, two_processes.adapter, atol=0, rtol=0)
    torch.testing.assert_close(
        *(load_file(tmp_path / name / "adapter_model.safetensors") for name in ("killed", "two")), atol=0, rtol=0
    )
    torch.testing.assert_close(two_processes.adapter, single_process.adapter, atol=1e-3, rtol=0)
    for step in (0, 20, 40, 60):
        assert two_processes.history[step]["validation/mean_iou"] == pytest.approx(
            single_process.history[step]["validation/mean_iou"]
        )
