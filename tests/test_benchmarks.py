"""The benchmark suite's execution and time extrapolation. No test asserts a speed."""

import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.baselines import batch_loop


@pytest.mark.parametrize("time_limit", [0, 5, float("inf")])
def test_process_batches_extrapolates_time_of_skipped_batches(monkeypatch, time_limit):
    processed = []
    monkeypatch.setattr(batch_loop, "_read_clock", lambda: 2.0 * len(processed))
    remaining_seconds = batch_loop.process_batches(batch_loop.split_batches(range(50), 4), processed.extend, time_limit)
    assert 2.0 * len(processed) + remaining_seconds == 100
    assert len(set(processed)) == len(processed)
    assert (len(processed) == 50) == (time_limit == float("inf"))


@pytest.mark.slow
def test_benchmark_command_prints_result_table(tiny_kosmos2, tmp_path):
    (tmp_path / "kosmos2").symlink_to(tiny_kosmos2)
    options = f"--parts building kosmos2-training --inputs 7 --size 0.05 --seconds 0 --models {tmp_path}".split()
    process = subprocess.run(
        [sys.executable, "-m", "benchmarks", *options], capture_output=True, text=True, cwd=Path(__file__).parents[1]
    )
    assert process.returncode == 0, process.stderr
    header, _, *lines = (line.strip("|").split("|") for line in process.stdout.splitlines() if line.startswith("|"))
    assert [len(line) for line in lines] == [len(header)] * 7
    assert [cell.strip() for cell in lines[-1][:2]] == ["Kosmos-2 training", "7 per image: 7 rows, 1 image"]
    assert lines[-1][-1].strip().endswith("x")
