"""Recovery from disk, memory, process and network faults, injected into subprocesses without mocks."""

import http.server
import os
import re
import resource
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import pytest

from tests.evaluation.test_processes import PROJECT_ROOT, build_command, read_results, run_command
from tests.support.homes import create_image, get_frame_path, write_synthetic_homes
from wmir.settings import DataSettings, FitSettings, ModelSettings, TrainSettings
from wmir.training import train

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's resource limits")]

ALLOCATING_MODEL = """
import resource, psutil, torch
from wmir.answers import Answer
from wmir.cli import main
from wmir.models.grounder import Grounder
from wmir.models.registry import register

class AllocatingModel(Grounder):
    batch_budget = 8

    def answer(self, images, phrases):
        limit = resource.getrlimit(resource.RLIMIT_AS)
        resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + {available_bytes}, limit[1]))
        try:
            torch.empty(10**8 * 4 * sum(map(len, phrases)), dtype=torch.uint8)
        finally:
            resource.setrlimit(resource.RLIMIT_AS, limit)
        offsets = [image.getpixel((0, 0))[0] / 999 for image in images]
        return [
            [Answer(prompt, ((offset, len(prompt) / 99, 0.9, 0.9),), (0.0,)) for prompt in image_prompts]
            for offset, image_prompts in zip(offsets, phrases)
        ]

register("allocating", AllocatingModel)
main()
"""


def run_failing_command(arguments, **options):
    """Assert exit status 1 without a traceback, and return the single error line."""
    completed = subprocess.run(arguments, capture_output=True, text=True, timeout=600, **options)
    [line] = [line for line in completed.stderr.splitlines() if line.startswith("wmir: ")]
    assert (completed.returncode, "Traceback" in completed.stderr) == (1, False), completed.stderr
    return line


def limit_file_size(size):
    """Return subprocess options that simulate a full disk: a write fails once its file has `size` bytes."""
    return {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))}


@pytest.fixture(scope="module")
def reference_run(tiny_kosmos2, tmp_path_factory):
    """The arguments, the data root and the results of a run without faults."""
    directory = tmp_path_factory.mktemp("reference")
    root = write_synthetic_homes(directory / "homes", homes=30, frames=3)
    arguments = build_command(tiny_kosmos2, f"--data.root={root}", "--model.precision=fp32", "--batch_size=1")
    run_command([*arguments, f"--out={directory / 'run'}"])
    return arguments, root, read_results(directory / "run")


def test_evaluate_resumes_after_full_disk_during_prediction_and_reporting(reference_run, tmp_path):
    arguments, _, expected = reference_run
    arguments = [*arguments, f"--out={tmp_path}"]
    assert re.search(r"cannot write .*journal.* is kept", run_failing_command(arguments, **limit_file_size(20_000)))
    [journal] = tmp_path.glob("journal/*")
    assert not journal.read_bytes().endswith(b"\n")
    assert "cannot write" in run_failing_command(arguments, **limit_file_size(600_000))
    assert (tmp_path / "answers.jsonl").exists()
    assert not (tmp_path / "metrics.json").exists()
    assert "Querying" not in run_command(arguments).stderr
    assert read_results(tmp_path) == expected


def test_train_resumes_after_full_disk(tiny_kosmos2, reference_run, tmp_path):
    arguments = [
        sys.executable,
        PROJECT_ROOT / "train.py",
        *reference_run[0][2:4],
        f"--data.root={reference_run[1]}",
        "--data.limit=10",
    ]
    arguments += ["--train.steps=4", "--train.save_every=1", f"--out={tmp_path}"]
    assert re.search(r"cannot write .*resume\.pt", run_failing_command(arguments, **limit_file_size(100_000)))
    assert not list(tmp_path.glob(".*.partial"))
    assert "The checkpoint is" in run_command(arguments).stdout


def test_evaluate_rejects_concurrent_command_and_modified_data(reference_run, tmp_path):
    arguments, root, expected = reference_run
    copied_root = shutil.copytree(root, tmp_path / "homes")
    arguments = [*arguments, f"--data.root={copied_root}", f"--out={tmp_path / 'run'}"]
    with subprocess.Popen(arguments, stderr=subprocess.DEVNULL) as first:
        try:
            while not list(tmp_path.glob("run/journal/*")):
                assert first.poll() is None
                time.sleep(0.01)
            first.send_signal(signal.SIGSTOP)
            assert "another command is writing" in run_failing_command(arguments)
        finally:
            first.kill()
    create_image("edited").save(copied_root / "S4R/29" / get_frame_path(29))
    assert "different run (other rows, prompts or images" in run_failing_command(arguments)
    run_command([*arguments, f"--data.root={root}"])
    assert read_results(tmp_path / "run") == expected


@pytest.mark.parametrize("file_name", ["run.json", "answers.jsonl", "results.csv"])
def test_evaluate_resumes_after_sigkill_at_each_output_file(reference_run, tmp_path, file_name):
    arguments = [*reference_run[0], f"--out={tmp_path}"]
    with subprocess.Popen(arguments, stderr=subprocess.DEVNULL) as process:
        while not (tmp_path / file_name).exists():
            assert process.poll() is None
            time.sleep(0.001)
        process.kill()
    assert not (tmp_path / "metrics.json").exists()
    run_command(arguments)
    assert read_results(tmp_path) == reference_run[2]


def test_out_of_memory_reduces_batch_size_or_reports_error(homes, tmp_path):
    def write_program(available_bytes, out):
        (tmp_path / f"{out}.py").write_text(ALLOCATING_MODEL.format(available_bytes=available_bytes))
        options = ["--model.family=allocating", "--accelerator=cpu", f"--data.root={homes}", f"--out={tmp_path / out}"]
        return [sys.executable, tmp_path / f"{out}.py", "evaluate", *options]

    run_command(write_program(2 * 10**10, "reference"))
    assert "continuing with 1 prompt(s)" in run_command(write_program(10**9, "limited")).stderr
    assert read_results(tmp_path / "limited")[0] == read_results(tmp_path / "reference")[0]
    assert "even with one image and one prompt" in run_failing_command(write_program(10**8, "none"))


@contextmanager
def serve_unavailable_hub(requests):
    class UnavailableHandler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_error(503)

        do_HEAD = do_GET

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), UnavailableHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_hub_outage_falls_back_to_cache_without_retries(tiny_detector, homes, tmp_path):
    for name, directory in (("detr", tiny_detector.pretrained), ("bert", tiny_detector.phrase_encoder)):
        cached = tmp_path / f"hub/models--tiny--{name}"
        shutil.copytree(directory, cached / "snapshots" / ("a" * 40))
        (cached / "refs").mkdir()
        (cached / "refs/main").write_text("a" * 40)
    arguments = build_command("tiny/detr", "--model.phrase_encoder=tiny/bert", f"--data.root={homes}")
    requests = []
    with serve_unavailable_hub(requests) as address:
        options = {"cwd": tmp_path, "env": os.environ | {"HF_ENDPOINT": address, "HF_HUB_CACHE": str(tmp_path / "hub")}}
        assert "72 rows" in run_command(arguments, **options).stdout
        assert len([path for path in requests if "tiny/" in path]) == 2, "no retries"
        assert "hub did not serve it" in run_failing_command([*arguments, "--model.pretrained=tiny/other"], **options)


def test_merge_leaves_no_output_after_full_disk(tiny_kosmos2, homes, tmp_path):
    model, fit_settings = ModelSettings(pretrained=str(tiny_kosmos2), max_boxes=1), FitSettings(steps=1)
    data = DataSettings(root=str(homes), split="all", limit=4)
    checkpoint = train(TrainSettings(model, data, train=fit_settings, out=str(tmp_path / "lora"))).directory
    arguments = [sys.executable, "-m", "wmir", "merge", f"--checkpoint={checkpoint}", f"--out={tmp_path / 'merged'}"]
    assert "cannot write the merged model" in run_failing_command(arguments, **limit_file_size(50_000))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["homes", "lora"]
