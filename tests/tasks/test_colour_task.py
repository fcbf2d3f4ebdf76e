"""A task that the package does not know gets every service of the harness."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy import stats

from tests.support import colour_task
from tests.support.colour_task import COLOURS, ColourModel
from wmir.cli import main
from wmir.comparing import compare
from wmir.errors import WmirError
from wmir.evaluation import evaluate
from wmir.metrics.metric import ScorerMetric
from wmir.report.terminal_output import format_run
from wmir.reporting import report
from wmir.settings import CompareSettings, DataSettings, EvaluateSettings, FitSettings, ReportSettings, TrainSettings
from wmir.training import train

IMAGE_COUNT = 120


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """Noisy images of one colour each, whose channels differ by at least 60."""
    directory, random, rows = tmp_path_factory.mktemp("colours"), np.random.default_rng(0), []
    for index in range(IMAGE_COUNT):
        colour = random.permutation([20, 100, 180]) + random.integers(20, size=3)
        pixels = colour + random.integers(40, size=(16, 16, 1))
        Image.fromarray(pixels.astype(np.uint8)).save(directory / f"{index}.png")
        rows.append((f"{index}.png", "brightest", COLOURS[colour.argmax()]))
        rows.append((f"{index}.png", "darkest", COLOURS[colour.argmin()]))
    pd.DataFrame(rows, columns=["image", "prompt", "colour"]).to_csv(directory / "colours.csv", index=False)
    return directory / "colours.csv"


@pytest.fixture(scope="module")
def training(table, tmp_path_factory):
    return train(build_train_settings(table, tmp_path_factory.mktemp("checkpoint")))


def build_train_settings(table, output_directory):
    fit = FitSettings(steps=30, validate_every=10, save_every=5, batch_size=8, learning_rate=0.05)
    return TrainSettings(data=DataSettings(str(table)), task="colour", train=fit, out=str(output_directory))


def build_evaluate_settings(table, output_directory):
    return EvaluateSettings(data=DataSettings(str(table)), task="colour", out=str(output_directory))


def interrupt_call(monkeypatch, method_name, call_number):
    """Make one call of a `ColourModel` method raise `KeyboardInterrupt`. Return the arguments of all calls."""
    method, calls = getattr(ColourModel, method_name), []

    def call_method(*arguments):
        calls.append(arguments)
        if len(calls) == call_number:
            raise KeyboardInterrupt
        return method(*arguments)

    monkeypatch.setattr(ColourModel, method_name, call_method)
    return calls


def test_task_has_fewer_than_100_lines_and_equals_the_documented_one():
    source = Path(colour_task.__file__).read_text()
    task_classes = source[source.index("class ColourScorer") : source.index("class ColourModel")].strip()
    assert len(source.splitlines()) < 100
    assert task_classes in (Path(__file__).parents[2] / "docs/tasks.md").read_text()


def test_evaluation_gives_the_accuracy_and_breakdowns_that_pandas_gives(table, tmp_path):
    run = evaluate(build_evaluate_settings(table, tmp_path))
    rows = pd.read_csv(table).eval("accuracy = colour == 'red'")
    assert run.metrics["accuracy"] == pytest.approx(rows["accuracy"].mean())
    for prompt, accuracy in rows.groupby("prompt")["accuracy"].mean().items():
        assert run.summary.get_groups("prompt")[prompt].values["accuracy"] == pytest.approx(accuracy)
    assert json.loads((tmp_path / "metrics.json").read_text()) == run.metrics
    assert set(pd.read_csv(tmp_path / "results.csv")["text"]) == {"red"}


def test_interval_of_independent_rows_is_wilsons(table, tmp_path):
    """With one prompt for each image, no two rows have an environment in common."""
    single_table = table.with_name("brightest.csv")
    rows = pd.read_csv(table).query("prompt == 'brightest'")
    rows.to_csv(single_table, index=False)
    run = evaluate(build_evaluate_settings(single_table, tmp_path))
    expected = stats.binomtest((rows["colour"] == "red").sum(), len(rows)).proportion_ci(method="wilson")
    assert run.summary.intervals["accuracy"] == pytest.approx(tuple(expected), abs=0.003)


def test_one_metric_class_scores_validation_and_both_tests(table, tmp_path, monkeypatch):
    compute, row_counts = ScorerMetric.compute, []

    def record_compute(metric):
        row_counts.append(len(metric.scorer.references))
        return compute(metric)

    monkeypatch.setattr(ScorerMetric, "compute", record_compute)
    result = train(build_train_settings(table, tmp_path))
    assert len(row_counts) == 4 + 2  # steps 0, 10, 20 and 30, then the base model and the adapter
    assert row_counts[-2:] == [len(result.base.rows), len(result.adapter.rows)]


def test_training_solves_the_task_on_unseen_images(training):
    assert training.base.metrics["accuracy"] < 0.5
    assert training.adapter.metrics["accuracy"] == 1
    assert training.comparison.to_json()["accuracy"]["p_value"] < 0.001


def test_checkpoint_selects_its_task_and_excludes_its_training_images(table, training, tmp_path):
    run = evaluate(
        EvaluateSettings(data=DataSettings(str(table)), checkpoint=str(training.directory), out=str(tmp_path))
    )
    assert run.rows["image"].tolist() == training.adapter.rows["image"].tolist()
    assert run.metrics["accuracy"] == 1


def test_resumed_training_gives_the_weights_of_uninterrupted_training(table, training, tmp_path, monkeypatch):
    calls = interrupt_call(monkeypatch, "loss", 18)
    with pytest.raises(KeyboardInterrupt):
        train(build_train_settings(table, tmp_path))
    resumed = train(build_train_settings(table, tmp_path))
    assert len(calls) < 18 + 30
    for name in ("adapter_model.safetensors", "test/adapter/answers.jsonl"):
        assert (resumed.directory / name).read_bytes() == (training.directory / name).read_bytes()
    losses = [pd.read_csv(result.directory / "history.csv")["train/loss"] for result in (resumed, training)]
    pd.testing.assert_series_equal(*losses)


def test_resumed_evaluation_queries_only_the_remaining_images(table, tmp_path, monkeypatch):
    calls = interrupt_call(monkeypatch, "answer", 3)
    with pytest.raises(KeyboardInterrupt):
        evaluate(build_evaluate_settings(table, tmp_path))
    run = evaluate(build_evaluate_settings(table, tmp_path))
    assert sum(len(pixels) for _, pixels, _ in calls) == IMAGE_COUNT + ColourModel.batch_budget
    assert len(run.rows) == 2 * IMAGE_COUNT


def test_compare_and_report_need_no_renderer(training, tmp_path):
    runs = [str(run.folder) for run in (training.base, training.adapter)]
    result = compare(CompareSettings(runs, out=str(tmp_path / "comparison")))
    gain = 1 - training.base.metrics["accuracy"]
    assert f"{100 * gain:+.1f}" in result.summary()
    assert f"{100 * gain:+.1f}" in (result.directory / "comparison.html").read_text()
    report(ReportSettings(runs[0], out=str(tmp_path / "report")))
    page = (tmp_path / "report/report.html").read_text()
    assert f"{training.base.metrics['accuracy']:.1%}" in page
    assert "darkest" in page
    assert "IoU" not in page


def test_runs_of_different_tasks_cannot_be_compared(training, tmp_path):
    grounding_run = Path(__file__).parents[1] / "vectors/run-v1"
    with pytest.raises(WmirError, match="task"):
        compare(CompareSettings([str(training.base.folder), str(grounding_run)], out=str(tmp_path)))


@pytest.mark.parametrize("option", ["--zoom=auto", "--data.prompt=parent", "--threshold=0.3"])
def test_grounding_options_are_rejected(table, tmp_path, option):
    with pytest.raises(SystemExit, match="does not apply to the task colour"):
        main(["evaluate", "--task=colour", f"--data.root={table}", f"--out={tmp_path}", option])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("image,prompt\n0.png,darkest\n", "no column colour"),
        ("image,colour\n0.png,red\n", "column prompt"),
        ("image,prompt,colour\n0.png,darkest\n", "line 2: colour is empty"),
        ("image,prompt,colour\n0.png,darkest,red\n0.png,darkest,blue\n", "different values of colour for 0.png"),
        ("image,prompt,colour\n", "has no row"),
        ("image,prompt,colour\nmissing.png,darkest,red\n", "missing.png"),
    ],
)
def test_invalid_table_gives_an_error_that_names_the_cause(table, tmp_path, content, message):
    (tmp_path / "invalid.csv").write_text(content)
    data = DataSettings(str(tmp_path / "invalid.csv"), images=str(table.parent))
    with pytest.raises(WmirError, match=message):
        evaluate(replace(build_evaluate_settings(table, tmp_path / "run"), data=data))


def test_table_from_a_spreadsheet_gives_the_same_metrics(table, tmp_path):
    rows = pd.read_csv(table).assign(environment=lambda rows: rows.index // 8)
    rows.to_csv(table.with_name("clean.csv"), index=False)
    content = rows.rename(columns=str.title).to_csv(index=False, sep=";").replace("\n", ";\r\n") + ";;;\r\n"
    table.with_name("spreadsheet.csv").write_text(content, encoding="utf-8-sig")
    clean, spreadsheet = (
        evaluate(build_evaluate_settings(table.with_name(f"{name}.csv"), tmp_path / name))
        for name in ("clean", "spreadsheet")
    )
    assert spreadsheet.summary == clean.summary
    assert "30 environments" in format_run(clean)


@pytest.mark.slow
def test_program_trains_on_two_processes_and_logs_to_wandb(table, tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    options = f"--data.root={table} --out={tmp_path} --train.steps=30 --train.learning_rate=0.05 --wandb=colours"
    command = [sys.executable, colour_task.__file__, "train", "--task=colour", "--accelerator=cpu", "--devices=2"]
    process = subprocess.run([*command, *options.split()], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert "100.0%" in process.stdout

    [log_path] = tmp_path.glob("wandb/offline-run-*/*.wandb")
    lines = subprocess.check_output([sys.executable, "-m", "wandb", "leet", "inspect", "--json", log_path], text=True)
    logged = {}
    for record in map(json.loads, lines.splitlines()):
        logged |= record["history"]["item"] if record["type"] == "history" else {}
    base_metrics = json.loads((tmp_path / "test/base/metrics.json").read_text())
    assert logged["test/base/accuracy"] == base_metrics["accuracy"]
    assert logged["test/difference/accuracy"] == pytest.approx(1 - base_metrics["accuracy"])
    assert {"train/loss", "validation/accuracy", "validation/accuracy/darkest"} <= logged.keys()
