import ast
import json
import os
import shutil
import threading
from dataclasses import replace
from functools import partial

import pandas as pd
import pytest
import torch

from tests.support import detectors, stock
from tests.support.homes import create_image, create_object, create_view, get_frame_path, write_home
from wmir.answers import Answer
from wmir.cli import main, parse_settings
from wmir.errors import WmirError
from wmir.evaluation import evaluate
from wmir.models.grounder import Grounder
from wmir.models.kosmos2.grounder import Kosmos2
from wmir.models.registry import FAMILIES
from wmir.report.terminal_output import format_run
from wmir.results import score_run
from wmir.runs.directory import RunDirectory
from wmir.settings import DataSettings, EvaluateSettings, ModelSettings, SizeBuckets
from wmir.settings.parsing import find_bundled_configs

TABLES = ["answers.jsonl", "results.csv", "entities.csv", "metrics.json", "objects.parquet"]


@pytest.fixture
def settings(tiny_kosmos2, homes, tmp_path):
    model = ModelSettings(pretrained=str(tiny_kosmos2), precision="fp32", max_boxes=3)
    data = DataSettings(root=str(homes))
    return EvaluateSettings(model, data, threshold=0.1, accelerator="cpu", batch_size=4, out=str(tmp_path / "run"))


@pytest.fixture
def batch_sizes(monkeypatch):
    """The size of each batch passed to `Kosmos2.answer`, which raises `KeyboardInterrupt` after `stop_after` calls."""

    class BatchSizes(list):
        stop_after = None

    batch_sizes, answer = BatchSizes(), Kosmos2.answer

    def record_batch_size(self, pixels, phrases):
        if len(batch_sizes) == batch_sizes.stop_after:
            batch_sizes.stop_after = None
            raise KeyboardInterrupt
        batch_sizes.append(len(pixels))
        return answer(self, pixels, phrases)

    monkeypatch.setattr(Kosmos2, "answer", record_batch_size)
    return batch_sizes


def read_files(directory, names=TABLES):
    return {name: (directory / name).read_bytes() for name in names}


def test_evaluate_writes_complete_run_directory(settings):
    run = evaluate(settings)
    assert {path.name for path in run.folder.glob("[!.]*")} == {
        *TABLES,
        "config.yaml",
        "run.json",
        "skipped.csv",
        "report.html",
        "plots",
    }
    metrics = json.loads((run.folder / "metrics.json").read_text())
    results, entities = pd.read_csv(run.folder / "results.csv"), pd.read_csv(run.folder / "entities.csv")
    assert metrics == run.metrics
    assert list(results) == [
        *("environment", "entity_type", "lexical_references", "image_bbox", "image_normal", "bounding_box"),
        *("parent_entity", "prompt", "predicted_box", "overlap_index", "Match"),
    ]
    assert metrics["rows"] == len(results) == len(pd.read_parquet(run.folder / "objects.parquet")) == 72
    assert metrics["queries"] == len((run.folder / "answers.jsonl").read_text().splitlines()) == 54
    assert 0 < metrics["match_rate"] == results["Match"].mean() < 1
    assert metrics["mean_iou"] == pytest.approx(results["overlap_index"].mean())
    assert ast.literal_eval(results.loc[3, "lexical_references"]) == ["mug", "cup", "coffee_cup"]
    assert all(len(ast.literal_eval(box)) == 4 for box in results["predicted_box"].dropna())
    assert entities.shape == (4, 15)
    assert entities.iloc[0, :3].tolist() == ["Total", 72, round(100 * metrics["match_rate"], 4)]
    assert (metrics["format_version"], metrics["model"]["precision"], metrics["model"]["device"]) == (1, "fp32", "cpu")


def test_saved_config_reproduces_run_from_another_working_directory(settings, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first = evaluate(replace(settings, data=DataSettings(root="homes", prompt="a {word}: {parent}", limit=30)))
    monkeypatch.chdir(first.folder)
    repeated = parse_settings("evaluate", ["--config", "config.yaml"])
    assert repeated.out is None
    second = evaluate(repeated)
    assert second.folder.parts[0] == "runs"
    assert read_files(second.folder, [*TABLES, "words.csv"]) == read_files(first.folder, [*TABLES, "words.csv"])


@pytest.mark.parametrize(("batch_size", "workers"), [(1, 0), (None, 0), (7, 1)])
def test_results_are_independent_of_batch_size_and_workers(settings, tmp_path, batch_size, workers):
    other = replace(settings, batch_size=batch_size, workers=workers, out=str(tmp_path / "other"))
    assert read_files(evaluate(settings).folder, ["results.csv"]) == read_files(evaluate(other).folder, ["results.csv"])


def test_loader_threads_preprocess_images_and_crops_for_unpicklable_model(homes, tmp_path, monkeypatch):
    thread_names = []

    class ThreadReporter(Grounder):
        preprocess = staticmethod(lambda image: f"{os.getpid()} {threading.current_thread().name}")

        def answer(self, pixels, phrases):
            thread_names.extend(pixels)
            return [[Answer("")] * len(prompts) for prompts in phrases]

    monkeypatch.setitem(FAMILIES, "thread-reporter", ThreadReporter)
    model = ModelSettings(family="thread-reporter")
    run = evaluate(
        EvaluateSettings(model, DataSettings(root=str(homes)), zoom="tiles", workers=2, out=str(tmp_path / "run"))
    )
    assert len(thread_names) == 5 * run.metrics["images"]
    assert all(thread_name.startswith(f"{os.getpid()} wmir-loader") for thread_name in thread_names)


def test_resumed_run_preserves_earlier_scoring_version(settings, batch_sizes, tmp_path):
    batch_sizes.stop_after = 1
    with pytest.raises(KeyboardInterrupt):
        evaluate(settings)
    record = json.loads((tmp_path / "run/run.json").read_text())
    assert record.pop("scoring_version") == 2
    (tmp_path / "run/run.json").write_text(json.dumps(record))
    for _ in range(2):
        run = evaluate(settings)
        assert "those of wmir 0.2" in format_run(run)


def test_resumed_run_records_all_library_versions(settings, batch_sizes, monkeypatch):
    for torch_version, stop_after in [("1", 0), ("2", 1), ("3", 2), ("3", 3)]:
        monkeypatch.setattr("wmir.runs.identity.get_library_versions", partial(dict, torch=torch_version))
        batch_sizes.stop_after = stop_after
        with pytest.raises(KeyboardInterrupt):
            evaluate(settings)
    for torch_version in ("4", "5"):  # the second command finds every answer stored
        monkeypatch.setattr("wmir.runs.identity.get_library_versions", partial(dict, torch=torch_version))
        metrics = evaluate(settings).metrics
        assert metrics["versions"] == {"torch": "4"}
        assert metrics["earlier_versions"] == [{"torch": "2"}, {"torch": "3"}]


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_resumed_run_writes_identical_files(settings, batch_sizes, tmp_path, precision):
    settings = replace(settings, model=replace(settings.model, precision=precision))
    directory = tmp_path / "run"
    batch_sizes.stop_after = 2
    with pytest.raises(KeyboardInterrupt):
        evaluate(settings)
    assert not (directory / "metrics.json").exists()
    [journal] = (directory / "journal").iterdir()
    journal.write_bytes(journal.read_bytes()[:-20])  # truncates the second batch's last line
    evaluate(settings)
    assert batch_sizes == [4, 4, 4, 4, 4, 2]
    assert read_files(directory) == read_files(evaluate(replace(settings, out=str(tmp_path / "expected"))).folder)


def test_finished_run_is_rescored_without_querying_model(settings, batch_sizes, homes, tmp_path):
    first = evaluate(settings)
    batch_sizes.clear()
    repeated = evaluate(replace(settings, batch_size=1))
    assert repeated.metrics == first.metrics
    summaries = [format_run(run) for run in (first, repeated)]
    assert ["no model was run" in text for text in summaries] == [False, True]
    moved = replace(settings.data, root=str(shutil.move(homes, tmp_path / "moved")))
    stricter = evaluate(replace(settings, data=moved, threshold=0.3))
    assert stricter.metrics["match_rate"] < first.metrics["match_rate"]
    assert batch_sizes == []


def test_score_run_needs_only_run_directory(settings, homes):
    run = evaluate(replace(settings, data=replace(settings.data, prompt="parent", limit=25, sample_by="row")))
    shutil.rmtree(homes)
    assert score_run(run.folder, 0.1, SizeBuckets()).metrics == run.metrics


def test_truncated_answer_file_is_rejected_and_repaired(settings, batch_sizes):
    directory = evaluate(settings).folder
    expected_files = read_files(directory)
    (directory / "answers.jsonl").write_bytes(expected_files["answers.jsonl"][:-50])
    with pytest.raises(WmirError, match="unfinished: 1 of 54"):
        score_run(directory, 0.1, SizeBuckets())
    batch_sizes.clear()
    assert read_files(evaluate(settings).folder) == expected_files
    assert batch_sizes == [2]


@pytest.mark.parametrize("is_finished", [True, False])
def test_different_identity_is_rejected_without_modifying_files(settings, batch_sizes, homes, tmp_path, is_finished):
    directory = tmp_path / "run"
    if is_finished:
        evaluate(settings)
    else:
        batch_sizes.stop_after = 1
        with pytest.raises(KeyboardInterrupt):
            evaluate(settings)
    before = {path: path.read_bytes() for path in directory.rglob("[!.]*.*")}
    weights = shutil.copytree(settings.model.pretrained, tmp_path / "weights")
    (weights / "model.safetensors").write_bytes((weights / "model.safetensors").read_bytes()[:-1] + b"\x01")
    changes = {
        "protocol instance, not study": {"protocol": "study"},
        "precision fp32, not bf16": {"model": replace(settings.model, precision="bf16")},
        "other weights": {"model": replace(settings.model, pretrained=str(weights))},
        "other rows.*data.prompt entity, not parent": {"data": replace(settings.data, prompt="parent")},
    }
    for cause, change in changes.items():
        with pytest.raises(WmirError, match=f"different run.*{cause}"):
            evaluate(replace(settings, **change))
    create_image("edited").save(homes / "S4R/0" / get_frame_path(0))
    with pytest.raises(WmirError, match="different run"):
        evaluate(settings)
    assert {path: path.read_bytes() for path in directory.rglob("[!.]*.*")} == before


def test_run_without_answers_does_not_reserve_directory(settings, batch_sizes):
    batch_sizes.stop_after = 0
    with pytest.raises(KeyboardInterrupt):
        evaluate(settings)
    assert (
        evaluate(replace(settings, protocol="study", data=replace(settings.data, limit=3))).metrics["protocol"]
        == "study"
    )


def test_evaluate_rejects_locked_directory_foreign_files_and_newer_format(settings, tmp_path):
    directory = tmp_path / "run"
    with RunDirectory(directory, {}).claim_ownership(settings.data), pytest.raises(WmirError, match="another command"):
        evaluate(settings)
    directory.mkdir()
    (directory / "results.csv").write_text("user data")
    with pytest.raises(WmirError, match=r"contains results\.csv but no run\.json"):
        evaluate(settings)
    (directory / "run.json").write_text('{"format_version": 99, "identity": {}}')
    with pytest.raises(WmirError, match="upgrade wmir"):
        evaluate(settings)
    assert (directory / "results.csv").read_text() == "user data"


def test_rows_of_unreadable_image_are_skipped(settings, homes):
    (homes / "S4R/2" / get_frame_path(2)).unlink()
    run = evaluate(replace(settings, data=replace(settings.data, max_skipped=0.1)))
    assert (run.metrics["rows"], run.metrics["skipped"]) == (67, {"rows": 5, "by_reason": {"image is missing": 5}})
    assert pd.read_csv(run.folder / "skipped.csv")["image"].tolist() == [f"S4R/2/{get_frame_path(2)}"] * 5
    assert "5 rows (image is missing: 5)" in format_run(run)


def test_results_csv_as_data_root_reproduces_study_run(settings, homes, tmp_path):
    first = evaluate(replace(settings, protocol="study", data=replace(settings.data, limit=9, sample_by="row")))
    data = DataSettings(root=str(first.folder / "results.csv"), images=str(homes))
    second = evaluate(replace(settings, data=data, out=str(tmp_path / "again")))
    assert read_files(second.folder, ["results.csv"]) == read_files(first.folder, ["results.csv"])
    assert second.metrics["by_instances"] == {}


def test_batch_tokens_limits_batch_size(settings, batch_sizes):
    """An image with its three prompts costs a little over 100 tokens here."""
    for budget, sizes in ((1, [1] * 18), (300, [2] * 9)):
        evaluate(replace(settings, batch_size=None, batch_tokens=budget, out=f"{settings.out}/{budget}"))
        assert batch_sizes == sizes
        batch_sizes.clear()


@pytest.mark.parametrize(("max_prompts", "zoom"), [(7, "none"), (2, "none"), (7, "tiles")])
def test_out_of_memory_reduces_batch_size(settings, monkeypatch, tmp_path, max_prompts, zoom):
    settings = replace(settings, zoom=zoom, data=replace(settings.data, limit=24))
    expected, answer, failures = evaluate(replace(settings, out=str(tmp_path / "expected"))), Kosmos2.answer, []

    def answer_with_memory_limit(self, pixels, phrases):
        if sum(map(len, phrases)) > max_prompts:
            failures.append(len(pixels))
            raise torch.OutOfMemoryError
        return answer(self, pixels, phrases)

    monkeypatch.setattr(Kosmos2, "answer", answer_with_memory_limit)
    assert read_files(evaluate(settings).folder, ["results.csv"]) == read_files(expected.folder, ["results.csv"])
    assert failures == ([4] if max_prompts == 7 else [4, 2, 1])


@pytest.mark.parametrize(
    "name", [name for name in find_bundled_configs() if not name.startswith(("questions", "keywords", "placement"))]
)
def test_bundled_config_evaluates(name, homes, tmp_path, request):
    family = parse_settings("evaluate", ["--config", name]).model.family
    architecture = name.replace("-", "_").replace(".", "_")
    if architecture in detectors.ARCHITECTURES:
        phrase_encoder = request.getfixturevalue("tiny_detector").phrase_encoder
        model = detectors.save_detector(tmp_path / "model", architecture, phrase_encoder)
    elif family == "transformers" and name != "smolvlm":
        model = replace(stock.save_stock_model(tmp_path / "model", architecture), max_tokens=2)
    else:
        model = request.getfixturevalue(f"tiny_{family}")
    if not isinstance(model, ModelSettings):
        model = ModelSettings(pretrained=str(model))
    flags = [
        f"--model.{option}={getattr(model, option)}"
        for option in ("pretrained", "tokenizer", "phrase_encoder", "max_tokens")
        if getattr(model, option)
    ]
    main(["evaluate", "--config", name, *flags, "--data.root", str(homes / "S4R/0"), "--out", str(tmp_path / "run")])
    metrics = json.loads((tmp_path / "run/metrics.json").read_text())
    prompts = set(pd.read_csv(tmp_path / "run/results.csv")["prompt"])
    assert metrics["protocol"] == ("study" if name.startswith("study/") else "instance")
    assert (metrics["rows"], prompts) == {
        "dataset": (9, {"Dining Table", "Chair"}),
        "parent": (12, {"Dining Table", "Chair", "Mug on the Dining Table"}),
        "lexical": (24, {"table", "chair", "seat", "mug", "cup", "coffee cup"}),
        "is": (
            12,
            {
                f"{name.split('_')[1] if '_' in name else ''} is a {rest}"
                for rest in ("Dining Table", "Chair", "Mug on the Dining Table")
            },
        ),
    }.get(name.rpartition("_")[2], (12, {"Dining Table", "Chair", "Mug"}))


def test_summary_includes_non_default_options(settings):
    run = evaluate(replace(settings, data=replace(settings.data, limit=5, children=False)))
    assert "data.limit 5, data.children False, model.max_boxes 3\n" in format_run(run)


def test_invalid_model_settings_create_no_directory(settings, tmp_path):
    with pytest.raises(WmirError, match="template"):
        evaluate(replace(settings, model=replace(settings.model, template="Where is {phrase}?")))
    assert not (tmp_path / "run").exists()


def test_entity_names_are_escaped_in_csv_and_terminal_output(settings, tmp_path):
    write_home(tmp_path / "odd", 1, [create_object("=1+1\x1b[2j", [create_view(1, (1, 1, 50, 50))])])
    run = evaluate(replace(settings, data=DataSettings(root=str(tmp_path / "odd"))))
    assert pd.read_csv(run.folder / "results.csv").loc[0, ["entity_type", "prompt"]].tolist() == ["'=1+1\x1b[2j"] * 2
    assert (run.folder / "entities.csv").read_text().splitlines()[2].startswith("'=1+1")
    assert ",-," in (run.folder / "entities.csv").read_text()
    assert "\x1b" not in format_run(run)
    assert "no interval below 5 homes" in format_run(run)


def test_evaluate_command_prints_summary(tiny_detector, tmp_path, capsys):
    model = ["--model.pretrained", tiny_detector.pretrained, "--model.phrase_encoder", tiny_detector.phrase_encoder]
    main(["evaluate", "--config", "detr", *model, "--out", str(tmp_path)])
    output, metrics = capsys.readouterr().out, json.loads((tmp_path / "metrics.json").read_text())
    low, high = metrics["match_rate_interval"]
    assert f"{metrics['match_rate']:.1%} (95% interval {low:.1%} to {high:.1%})" in output
    for text in (
        "bundled sample",
        "998 rows in 143 images of 6 homes",
        "instance",
        "tiny ",
        "Best entities",
        "Worst entities",
    ):
        assert text in output
