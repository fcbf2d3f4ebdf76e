"""The task `keywords` through `train`, `evaluate`, `ask` and `sweep`."""

import json
import shutil
import tarfile
from dataclasses import replace

import pandas as pd
import pytest
from safetensors.torch import load_file

from tests.support.keywords import WORDS_BY_COLOUR, build_train_settings, save_dinov2, write_figures
from tests.support.questions import write_noise_image, write_rows
from wmir.cli import main, parse_settings
from wmir.errors import WmirError
from wmir.evaluation import evaluate
from wmir.models.keywords.relevance import RelevanceModel
from wmir.report.terminal_output import format_training
from wmir.settings import AskSettings, DataSettings, EvaluateSettings, SweepSettings
from wmir.settings.parsing import parse_command_line
from wmir.sweeping import sweep
from wmir.training import train


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return write_figures(tmp_path_factory.mktemp("figures"))


@pytest.fixture(scope="module")
def ranker_options(tiny_detector, tmp_path_factory):
    backbone = save_dinov2(tmp_path_factory.mktemp("dinov2"))
    return {"pretrained": str(backbone), "phrase_encoder": tiny_detector.phrase_encoder, "image_size": 42}


@pytest.fixture(scope="module")
def trainings(table, ranker_options, tmp_path_factory):
    options_by_family = {"keyword_ranker": ranker_options, "keyword_relevance": {}}
    return {
        family: train(build_train_settings(table, tmp_path_factory.mktemp(family), family, **options))
        for family, options in options_by_family.items()
    }


def evaluate_checkpoint(checkpoint, root, output_directory, **data_options):
    data = DataSettings(str(root), **data_options)
    return evaluate(EvaluateSettings(data=data, checkpoint=str(checkpoint), out=str(output_directory)))


@pytest.mark.parametrize("family", ["keyword_ranker", "keyword_relevance"])
def test_model_uses_the_image_and_reloads_as_it_was_tuned(trainings, table, family, tmp_path):
    result = trainings[family]
    recall = result.adapter.metrics["recall_at"]["10"]
    assert recall > {"keyword_ranker": 0.95, "keyword_relevance": 0.75}[family]
    shuffled = evaluate_checkpoint(result.directory, table, tmp_path / "shuffled", shuffle_images=True)
    assert shuffled.metrics["recall_at"]["10"] < recall - 0.2
    validation = evaluate_checkpoint(result.directory, table, tmp_path / "validation", split="validation")
    assert validation.metrics["f1_at"]["10"] == pytest.approx(result.tuning["score"])
    assert f"validation F1 at 10 {result.tuning['score']:.3f}" in format_training(result)


def test_checkpoint_has_only_json_and_safetensors(trainings):
    for result in trainings.values():
        assert not list(result.directory.glob("*.pt"))
        assert load_file(result.directory / "datastore.safetensors")["words"].numel() > 0


def test_answers_do_not_depend_on_the_test_captions(trainings, table, tmp_path):
    result = trainings["keyword_ranker"]
    rows = [json.loads(line) for line in table.read_text().splitlines()]
    for row in rows:
        row["caption"] = "A giraffe stands under a comet."
        row["document"] += f" {row['caption']}"
    path = write_rows(tmp_path / "table.jsonl", rows)
    run = evaluate_checkpoint(result.directory, path, tmp_path / "run", images=str(table.parent))
    assert run.rows["text"].tolist() == result.adapter.rows["text"].tolist()
    assert run.metrics["f1_at"]["20"] == 0


def test_ask_prints_ranked_keywords_with_and_without_a_document(trainings, table, capsys):
    command = ["ask", str(table.parent / "1.png"), f"--checkpoint={trainings['keyword_ranker'].directory}"]
    main(
        [
            *command,
            "--title",
            "Zebras",
            "--text",
            "It is a trumpet. The trumpet is number 1.\n\nThere is a chair, a bridge.",
        ]
    )
    assert {"zebra", "trumpet", "grass"} <= set(capsys.readouterr().out.strip().split(", ")[:12])
    main([*command, "--json"])
    assert set(json.loads(capsys.readouterr().out)["keywords"][:10]) >= set(WORDS_BY_COLOUR["green"].split())


@pytest.mark.parametrize(
    ("family", "variant"),
    [("keyword_ranker", "no_image"), ("keyword_relevance", "full"), ("keyword_baseline", "tfidf")],
)
def test_table_needs_no_document(table, ranker_options, family, variant, tmp_path):
    pd.read_json(table, lines=True)[["image", "caption"]].head(9).to_csv(table.with_name("bare.csv"))
    options = ranker_options if family == "keyword_ranker" else {}
    result = train(build_train_settings(table.with_name("bare.csv"), tmp_path, family, variant=variant, **options))
    assert (result.adapter.metrics["f1_at"]["20"] > 0) == (variant != "tfidf")


def test_interrupted_training_leaves_no_usable_checkpoint_and_continues(trainings, table, tmp_path, monkeypatch):
    settings = build_train_settings(table, tmp_path / "checkpoint", "keyword_relevance")

    def interrupt_tuning(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(RelevanceModel, "_tune_parameters", interrupt_tuning)
        with pytest.raises(KeyboardInterrupt):
            train(settings)
    with pytest.raises(WmirError, match="repeating its training command"):
        evaluate_checkpoint(settings.out, table, tmp_path / "run")
    expected = trainings["keyword_relevance"]
    assert train(settings).adapter.rows.equals(expected.adapter.rows)
    monkeypatch.setattr(RelevanceModel, "_tune_parameters", interrupt_tuning)
    assert train(settings).tuning == expected.tuning
    with pytest.raises(WmirError, match="contains a different run"):
        train(replace(settings, model=replace(settings.model, variant="lavrenko")))


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train --config keywords-paper --data.root {table} --train.epochs 9", "--train.epochs does not apply"),
        ("train --checkpoint {checkpoint} --data.root {table}", "--checkpoint does not apply"),
        ("train --config keywords-paper --data.root {table} --model.variant film", "one of full, no_document"),
        ("train --config keywords-paper --data.root {table} --data.shuffle_images", "false in training"),
        ("evaluate --config keywords-paper --data.root {table}", "no pretrained weights"),
        ("evaluate --data.root {table}", "is data for the task keywords"),
        ("ask {table} {table} --checkpoint {checkpoint}", "takes one image"),
    ],
)
def test_invalid_command_is_refused(trainings, table, tmp_path, monkeypatch, command, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match=message):
        main(command.format(checkpoint=trainings["keyword_relevance"].directory, table=table).split())
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_sweep_pairs_a_training_with_its_shuffled_images(table, tmp_path):
    definition = {"trainings": {"paper": "keywords-paper"}, "datasets": {"data": str(table)}}
    definition["checkpoints"] = {"shuffled": {"checkpoint": "paper", "data": {"shuffle_images": True}}}
    (tmp_path / "sweep.yaml").write_text(json.dumps(definition))
    results = sweep(SweepSettings(str(tmp_path / "sweep.yaml"), str(tmp_path / "out"))).table.build_dataframe()
    assert results["Method"].tolist() == ["paper", "shuffled"]
    assert results["Difference"][1] == pytest.approx(results["F1 at 10"].diff()[1])
    assert results["Difference"][1] < -0.1
    assert len(list((tmp_path / "out/checkpoints").iterdir())) == 1


@pytest.mark.extended
def test_default_config_beats_tfidf_on_a_sample_of_textbook_figures(shared, tmp_path):
    with tarfile.open(shared / "data/openstax/openstax.tar.xz") as archive:
        archive.extractall(tmp_path)
    arguments = [f"--data.root={tmp_path / 'figures.jsonl'}", "--data.limit=120", "--train.validation_rows=20"]
    scores = []
    for index, options in enumerate([["--config=keywords"], ["--task=keywords", "--model.family=keyword_baseline"]]):
        result = train(parse_settings("train", [*arguments, *options, f"--out={tmp_path}/{index}"]))
        scores.append(result.adapter.metrics["f1_at"]["10"])
    assert scores[0] > scores[1] > 0.1


def test_trained_documents_are_left_out_although_their_images_differ(trainings, table, tmp_path):
    result = trainings["keyword_relevance"]
    for index in range(48):
        write_noise_image(tmp_path / f"{index}.png", 100 + index)
    run = evaluate_checkpoint(result.directory, shutil.copy(table, tmp_path), tmp_path / "run")
    assert run.rows["image"].tolist() == result.adapter.rows["image"].tolist()


@pytest.mark.parametrize("content", [None, b"truncated"])
def test_repeated_training_restores_the_datastore(table, content, tmp_path, capsys):
    bare_table = table.with_name("no-documents.jsonl")
    pd.read_json(table, lines=True).rename(columns={"document": "text"}).to_json(
        bare_table, orient="records", lines=True
    )
    settings = build_train_settings(bare_table, tmp_path, "keyword_baseline")
    train(settings)
    assert "without a document; --data.columns document=NAME" in capsys.readouterr().err
    path = tmp_path / "datastore.safetensors"
    expected = path.read_bytes()
    path.write_bytes(content) if content else path.unlink()
    train(settings)
    assert path.read_bytes() == expected


@pytest.mark.parametrize("text", ["# Foxes hunt", "null", "---\ntitle: Foxes", "[1]", "true"])
def test_ask_takes_its_texts_literally(text):
    settings = parse_command_line(AskSettings, "wmir ask", ["a.png", "--text", text, "--title", text])
    assert (settings.text, settings.title) == (text, text)
