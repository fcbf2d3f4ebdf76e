"""The task `placement` through `train`, `evaluate` and `ask`."""

import json
import shutil
from dataclasses import replace

import pytest
from PIL import Image

from tests.support.placement import build_model_settings, build_rows, build_train_settings, write_placements
from tests.support.questions import write_rows
from wmir.cli import main
from wmir.evaluation import evaluate
from wmir.models.placement.obstacles import ObstacleDetector
from wmir.settings import DataSettings, EvaluateSettings, ModelSettings
from wmir.settings.sweep import read_sweep
from wmir.training import train


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return write_placements(tmp_path_factory.mktemp("placements"), 20)


@pytest.fixture(scope="module")
def training(table, tiny_detector, tmp_path_factory):
    return train(build_train_settings(table, tmp_path_factory.mktemp("full"), build_model_settings(tiny_detector), 60))


def evaluate_checkpoint(checkpoint, root, output_directory, model=None, **data_options):
    data = DataSettings(str(root), **data_options)
    return evaluate(
        EvaluateSettings(model or ModelSettings(), data, checkpoint=str(checkpoint), out=str(output_directory))
    )


def list_ask_arguments(checkpoint, directory):
    names = ("table0", "table0-depth", "object0", "object0-depth")
    return ["ask", f"--checkpoint={checkpoint}", *(str(directory / f"{name}.png") for name in names)]


def test_network_needs_both_views_and_reloads_as_it_was_tuned(training, table, tmp_path):
    metrics = training.adapter.metrics
    assert (metrics["collision_accuracy"], metrics["obstacle_accuracy"]) == (1, 1)
    shuffled = evaluate_checkpoint(training.directory, table, tmp_path / "shuffled", shuffle_images=True)
    assert shuffled.metrics["cider_d"] < metrics["cider_d"] / 1.4
    validation = evaluate_checkpoint(training.directory, table, tmp_path / "validation", split="validation")
    assert validation.metrics["cider_d"] == pytest.approx(training.tuning["score"])


def test_answers_do_not_depend_on_the_labels(training, table, tmp_path):
    rows = [
        json.loads(line) | {"caption": "No.", "collision": "", "obstacle": "cat"}
        for line in table.read_text().splitlines()
    ]
    run = evaluate_checkpoint(
        training.directory, write_rows(tmp_path / "table.jsonl", rows), tmp_path / "run", images=str(table.parent)
    )
    assert run.rows["text"].equals(training.adapter.rows["text"])
    assert "collision_accuracy" not in run.metrics


def test_report_has_views_attention_and_the_neighbors_that_were_used(training, table, tmp_path):
    page = (training.adapter.folder / "report.html").read_text()
    assert [page.count(text) for text in ('alt="Attention"', 'alt="Its depth"', "<dt>Neighbours")] == [12] * 3
    run = evaluate_checkpoint(training.directory, table, tmp_path, ModelSettings(neighbor_weight=0))
    assert "Neighbours" not in (run.folder / "report.html").read_text()


def test_ask_prints_the_sentence_and_the_probability(training, table, capsys):
    arguments = list_ask_arguments(training.directory, table.parent / "0")
    main(arguments)
    sentence, probability = capsys.readouterr().out.splitlines()
    assert sentence.endswith(" will hit the vase.")
    main([*arguments, "--json"])
    answer = json.loads(capsys.readouterr().out)
    assert probability == f"Collision probability: {answer['collision_probability']:.1%}"
    assert answer["neighbors"][0]["caption"].endswith(" will hit the vase.")


@pytest.mark.parametrize(
    ("depth", "message"),
    [
        (None, "the depth image is missing"),
        (Image.new("I;16", (16, 16), 800), "another size than its colour image"),
        (Image.new("L", (32, 32), 80), "trained on depth images of 16 bits or more, but a depth image has 8 bits"),
    ],
)
def test_ask_refuses_a_missing_or_mismatched_depth_image(training, table, depth, message, tmp_path):
    path = shutil.copytree(table.parent / "0", tmp_path / "views") / "object0-depth.png"
    depth.save(path) if depth else path.unlink()
    with pytest.raises(SystemExit, match=message):
        main(list_ask_arguments(training.directory, path.parent))


@pytest.mark.slow
@pytest.mark.parametrize("variant", ["no_cam", "no_caie", "rfcm", "sat"])
def test_variant_learns_japanese_captions_without_collision_labels(tiny_detector, variant, tmp_path):
    rows = [row | {"caption": "瓶が倒れる。", "collision": ""} for row in build_rows(tmp_path, 3)]
    model = build_model_settings(tiny_detector, variant=variant)
    result = train(build_train_settings(write_rows(tmp_path / "table.jsonl", rows), tmp_path / "checkpoint", model, 15))
    assert set(result.adapter.rows["text"]) == {"瓶 が 倒 れ る"}
    assert result.adapter.rows["collision_probability"].isna().all()
    assert (result.tuning is None) == (variant in ("rfcm", "sat"))


def test_later_training_detects_obstacles_only_for_its_test(training, table, tiny_detector, tmp_path, monkeypatch):
    image_counts, detect_obstacles = [], ObstacleDetector.__call__

    def record_call(detector, pixels):
        image_counts.append(len(pixels))
        return detect_obstacles(detector, pixels)

    monkeypatch.setattr(ObstacleDetector, "__call__", record_call)
    result = train(build_train_settings(table, tmp_path, build_model_settings(tiny_detector), 1))
    assert sum(image_counts) == result.adapter.metrics["images"]


@pytest.mark.slow
def test_checkpoint_trains_further_on_new_words_in_bf16(training, table, tmp_path):
    rows = [json.loads(line) for line in table.read_text().splitlines()]
    path = write_rows(
        table.with_name("cups.jsonl"), [row | {"caption": row["caption"].replace("mug", "cup")} for row in rows]
    )
    settings = build_train_settings(path, tmp_path, ModelSettings(precision="bf16"), 3)
    result = train(replace(settings, checkpoint=str(training.directory)))
    old_words, words = (
        json.loads((directory / "network_config.json").read_bytes())["words"]
        for directory in (training.directory, tmp_path)
    )
    assert words == [*old_words, "cup"]
    assert result.base.metrics["collision_accuracy"] == 1
    assert result.adapter.metrics["rouge_l"] > 0.5


def test_bundled_sweep_evaluates_the_ablation_without_neighbors_on_each_seed_of_the_full_model(tmp_path):
    cells = {(cell.method, cell.seed): cell for cell in read_sweep("placement").list_cells(tmp_path)}
    assert len({cell.training.out for cell in cells.values()}) == 15
    for seed in range(3):
        settings = cells["no NNCM", seed].settings
        assert (settings.checkpoint, settings.model.neighbor_weight) == (cells["NNFCM", seed].training.out, 0)
