"""End-to-end tests of the commands in subprocesses, including signal handling."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from benchmarks.random_models import save_full_size_kosmos2, save_random_cogvlm
from tests.support.homes import write_synthetic_homes

PROJECT_ROOT = Path(__file__).parents[2]


def build_command(model, *arguments):
    return [
        sys.executable,
        PROJECT_ROOT / "evaluate.py",
        "--accelerator=cpu",
        f"--model.pretrained={model}",
        *arguments,
    ]


def run_command(arguments, **options):
    completed = subprocess.run(arguments, capture_output=True, text=True, timeout=600, **options)
    assert completed.returncode == 0, completed.stderr
    return completed


def read_results(directory):
    return (directory / "results.csv").read_text(), json.loads((directory / "metrics.json").read_text())


@pytest.fixture(scope="module")
def uninterrupted_run(tiny_kosmos2, tmp_path_factory):
    """The arguments of an evaluation whose prediction takes a few seconds, and its output directory."""
    directory = tmp_path_factory.mktemp("uninterrupted")
    root = write_synthetic_homes(directory / "homes", homes=41, frames=3)
    arguments = build_command(tiny_kosmos2, f"--data.root={root}", "--model.precision=fp32", "--batch_size=1")
    completed = run_command([*arguments, f"--out={directory / 'run'}"])
    assert all(line.startswith("Querying") for line in completed.stderr.splitlines() if line), (
        "unexpected library output on stderr"
    )
    assert "rows/s" in completed.stderr
    return arguments, directory / "run"


@pytest.mark.parametrize(
    ("signal_number", "exit_status", "device_count"),
    [(signal.SIGKILL, -9, 1), (signal.SIGINT, 130, 1), (signal.SIGTERM, 130, 1), (signal.SIGKILL, -9, 2)],
)
@pytest.mark.slow
def test_evaluate_resumes_after_signal(uninterrupted_run, tmp_path, signal_number, exit_status, device_count):
    arguments, expected_directory = uninterrupted_run
    arguments = [*arguments, f"--out={tmp_path}"]
    with subprocess.Popen(
        [*arguments, f"--devices={device_count}"],
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background shell job ignores it
    ) as process:
        while not any(path.stat().st_size for path in tmp_path.glob("journal/*")):
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.01)
        os.kill(process.pid, signal_number)  # reading to the end also waits for any other process of the run
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == exit_status
    assert not (tmp_path / "metrics.json").exists()
    run_command(arguments)
    assert read_results(tmp_path) == read_results(expected_directory)


@pytest.mark.slow
def test_two_devices_produce_same_results_as_one(uninterrupted_run, tmp_path):
    arguments, expected_directory = uninterrupted_run
    completed = run_command([*arguments, "--devices=2", f"--out={tmp_path}"])
    assert read_results(tmp_path) == read_results(expected_directory)
    assert completed.stdout.count("Match rate") == 1
    assert completed.stdout.startswith("Model")


@pytest.mark.slow
def test_evaluate_succeeds_with_more_devices_than_batches(tiny_kosmos2, tmp_path):
    run_command(build_command(tiny_kosmos2, "--data.limit=1", "--devices=2"), cwd=tmp_path)
    [directory] = (tmp_path / "runs").iterdir()
    assert read_results(directory)[1]["rows"] == 1


@pytest.mark.extended
def test_evaluate_runs_full_size_kosmos2(shared, tmp_path):
    save_full_size_kosmos2(tmp_path / "model", str(shared / "reference/kosmos2/processor"))
    try:
        sizes = json.loads((tmp_path / "model/config.json").read_text())
        published = json.loads((shared / "reference/kosmos2/processor/config.json").read_text())
        for part in ("text_config", "vision_config"):
            assert all(value == published[part][key] for key, value in sizes[part].items() if type(value) is int)
        run_command(build_command(tmp_path / "model", "--data.limit=20", f"--out={tmp_path / 'run'}"))
    finally:
        (tmp_path / "model/model.safetensors").unlink()
    answers = [json.loads(line) for line in (tmp_path / "run/answers.jsonl").read_text().splitlines()]
    assert read_results(tmp_path / "run")[1]["rows"] == 20
    assert all(len(answer["boxes"]) == len(answer["scores"]) == 1 for answer in answers)


@pytest.mark.extended
def test_evaluate_runs_full_width_cogvlm_in_bf16_and_4bit(tmp_path):
    save_random_cogvlm(tmp_path / "model", ["Mug"])
    arguments = build_command(
        tmp_path / "model", "--config=cogvlm", "--model.precision=bf16", "--model.max_tokens=3", "--data.limit=1"
    )
    try:
        for quantization in ("none", "4bit"):
            completed = run_command(
                [*arguments, f"--model.quantization={quantization}", f"--out={tmp_path / quantization}"]
            )
            assert all(line.startswith("Querying") for line in completed.stderr.splitlines() if line), (
                "unexpected library output on stderr"
            )
            assert read_results(tmp_path / quantization)[1]["rows"] == 1
    finally:
        shutil.rmtree(tmp_path / "model")
    assert "bf16 with 4bit weights" in completed.stdout


@pytest.mark.slow
def test_installed_wheel_evaluates_sample_with_published_detr(tmp_path):
    site = tmp_path / "site"
    run_command([sys.executable, "-m", "pip", "install", "--no-deps", "--target", site, PROJECT_ROOT])
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    config_lookup = run_command(
        [sys.executable, "-c", "import wmir.settings.parsing as p; print(p.find_bundled_configs()['detr'])"], **options
    )
    assert config_lookup.stdout.startswith(str(site))
    completed = run_command(
        [site / "bin/wmir", "evaluate", "--config", "detr", "--data.limit", "150", "--out", "run"], **options
    )
    assert all(line.startswith("Querying") for line in completed.stderr.splitlines() if line), (
        "unexpected library output on stderr"
    )
    assert read_results(tmp_path / "run")[1]["match_rate"] > 0.25
    assert (site / "wmir/data/sample/CREDITS.md").exists()


@pytest.mark.slow
def test_help_imports_no_numerical_libraries():
    completed = run_command([sys.executable, "-X", "importtime", PROJECT_ROOT / "evaluate.py", "--help"])
    imported = {line.rpartition("|")[2].strip() for line in completed.stderr.splitlines()}
    assert "--data.root" in completed.stdout
    assert "wmir.cli" in imported
    assert not imported & {"torch", "pandas", "numpy", "lightning", "transformers", "datasets"}


@pytest.mark.slow
def test_report_does_not_import_torch(tmp_path):
    completed = run_command(
        [
            sys.executable,
            "-X",
            "importtime",
            "-m",
            "wmir",
            "report",
            PROJECT_ROOT / "tests/vectors/run-v1",
            "--out",
            tmp_path,
        ]
    )
    imported = {line.rpartition("|")[2].strip() for line in completed.stderr.splitlines()}
    assert "wmir.results" in imported
    assert "torch" not in imported


@pytest.mark.slow
def test_bundled_checkpoint_reaches_expected_match_rate_on_sample(tmp_path):
    checkpoint = PROJECT_ROOT / "checkpoints/detr-homes"
    run_command(
        [
            sys.executable,
            PROJECT_ROOT / "evaluate.py",
            f"--checkpoint={checkpoint}",
            "--data.limit=80",
            f"--out={tmp_path}",
        ]
    )
    metrics = read_results(tmp_path)[1]
    assert (metrics["zoom"], metrics["data"]["seen_homes_left_out"]) == ("auto", [])
    assert metrics["match_rate"] > 0.7
    assert sum(path.stat().st_size for path in checkpoint.iterdir()) < 10**7
