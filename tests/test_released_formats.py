"""Run directories and checkpoints that a release wrote.

`vectors/run-v1` is from wmir 0.1.0: `evaluate --config detr --data.limit 40`, without its report.
"""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch
from safetensors.torch import load_file

from tests.support.tiny import COGVLM_VECTORS
from wmir.cli import main
from wmir.comparing import compare
from wmir.data.benchmark import load_benchmark
from wmir.report.terminal_output import format_run
from wmir.reporting import report
from wmir.settings import CompareSettings, DataSettings, ReportSettings

VECTORS = Path(__file__).parent / "vectors"
RELEASE = VECTORS / "release-0.2"
PATH_OPTIONS = [
    f"--model.pretrained={COGVLM_VECTORS / 'tiny'}",
    f"--model.tokenizer={RELEASE / 'tokenizer'}",
    f"--data.root={RELEASE / 'homes'}",
]


def read_flat_json(path):
    return pd.json_normalize(json.loads(path.read_text())).iloc[0].to_dict()


def assert_same_answers(actual_directory, expected_directory):
    actual, expected = (
        pd.read_json(path / "answers.jsonl", lines=True) for path in (actual_directory, expected_directory)
    )
    pd.testing.assert_frame_equal(actual[expected.columns], expected)


@pytest.mark.parametrize("run_directory", [VECTORS / "run-v1", RELEASE / "finished/test/adapter"])
def test_report_of_a_released_run_reproduces_its_files(run_directory, tmp_path):
    result = report(ReportSettings(str(run_directory), out=str(tmp_path)))
    for name in ("results.csv", "entities.csv"):
        assert (tmp_path / name).read_text() == (run_directory / name).read_text()
    actual = read_flat_json(tmp_path / "metrics.json")
    for name, expected in read_flat_json(run_directory / "metrics.json").items():
        assert actual[name] == (pytest.approx(expected) if name.endswith(("interval", "iou", "rate")) else expected)
    assert "those of wmir 0.2" in format_run(result.run, tmp_path)


def test_released_runs_can_be_compared(tmp_path):
    runs = [str(RELEASE / "finished/test" / name) for name in ("base", "adapter")]
    assert "adapter" in compare(CompareSettings(runs, out=str(tmp_path))).summary()


def test_released_checkpoint_gives_the_answers_of_its_release(tmp_path):
    main(["evaluate", f"--checkpoint={RELEASE / 'finished'}", *PATH_OPTIONS, "--data.split=test", f"--out={tmp_path}"])
    assert_same_answers(tmp_path, RELEASE / "finished/test/adapter")


def test_released_training_resumes_to_the_weights_of_its_release(tmp_path):
    directory = shutil.copytree(RELEASE / "unfinished", tmp_path / "checkpoint")
    main(["train", f"--config={directory / 'config.yaml'}", *PATH_OPTIONS, f"--out={directory}"])
    history, expected_history = (pd.read_csv(path / "history.csv") for path in (directory, RELEASE / "finished"))
    stored_history = pd.read_csv(RELEASE / "unfinished/history.csv")
    pd.testing.assert_frame_equal(history.head(len(stored_history))[stored_history.columns], stored_history)
    pd.testing.assert_series_equal(history["train/loss"], expected_history["train/loss"], rtol=1e-4)
    name = "adapter_model.safetensors"
    torch.testing.assert_close(load_file(directory / name), load_file(RELEASE / "finished" / name), atol=1e-4, rtol=0)


def test_fingerprint_of_the_sample_equals_the_released_one():
    """wmir 0.2.0 gives this value, so its runs on all rows of the sample can be resumed."""
    assert load_benchmark(DataSettings()).fingerprint == "bfeb3547d4c698a171d1b46a3f0362a8"
