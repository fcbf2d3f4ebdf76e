"""The task `questions` through `train`, `evaluate` and `ask`."""

import json
import shutil
import sys
import tarfile
from dataclasses import replace

import pandas as pd
import pytest
from safetensors.torch import load_file

from tests.evaluation.test_processes import PROJECT_ROOT, run_command
from tests.support import questions
from tests.support.questions import build_model_settings, build_train_settings, write_rows
from wmir.cli import main, parse_settings
from wmir.data.splits import assign_splits
from wmir.errors import WmirError
from wmir.evaluation import evaluate
from wmir.hashing import hash_file
from wmir.models.questions.model import QuestionModel
from wmir.report.terminal_output import format_run, format_training
from wmir.runs.checkpoint import read_seen_hashes
from wmir.settings import DataSettings, EvaluateSettings, FitSettings, SweepSettings, WebSettings
from wmir.sweeping import sweep
from wmir.tasks.questions.task import QuestionsTask
from wmir.tasks.training_data import load_training_data
from wmir.training import train


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return questions.write_colour_questions(tmp_path_factory.mktemp("questions"))


@pytest.fixture(scope="module")
def tags(tmp_path_factory):
    return questions.write_tags(tmp_path_factory.mktemp("tags"))


@pytest.fixture(scope="module")
def training(table, tmp_path_factory):
    return train(build_train_settings(table, tmp_path_factory.mktemp("checkpoint"), steps=150, validate_every=75))


def evaluate_checkpoint(checkpoint, root, output_directory, **data_options):
    data = DataSettings(str(root), **data_options)
    return evaluate(EvaluateSettings(data=data, checkpoint=str(checkpoint), out=str(output_directory)))


def test_network_learns_from_images_and_is_tested_without_a_base_model(training, table, tmp_path):
    assert training.adapter.metrics["accuracy"] == 1
    assert set(training.adapter.metrics["by_type"]) == {"colour", "exist"}
    assert training.base is None
    assert "before training" not in format_training(training)
    assert "| Test split |" in (training.directory / "README.md").read_text()
    run = evaluate_checkpoint(training.directory, table, tmp_path)
    assert run.rows.equals(training.adapter.rows)


def test_unknown_answers_are_wrong_and_counted(training, table, tmp_path):
    pairs = [("What colour is the mug?", "The RED."), ("Is the box red?", "Yes"), ("Is the giraffe red?", "maybe")]
    rows = [{"image": "0/red.png", "question": question, "answer": answer} for question, answer in pairs]
    path = write_rows(tmp_path / "table.jsonl", rows)
    run = evaluate_checkpoint(training.directory, path, tmp_path / "run", images=str(table.parent), split="all")
    assert run.rows["accuracy"].tolist() == [1, 1, 0]
    assert (run.metrics["unknown_answer_rows"], run.metrics["unknown_word_rows"]) == (1, 1)
    assert "1 row with an answer that the model cannot give" in format_run(run)


def test_ask_prints_the_answer(training, table, capsys):
    command = ["ask", str(table.parent / "0/blue.png"), f"--checkpoint={training.directory}"]
    main([*command, "--text", "What colour is the mug?"])
    assert capsys.readouterr().out == "blue\n"
    main([*command, "--text", "What colour is the cup?", "--json"])
    output = capsys.readouterr()
    assert json.loads(output.out)["unknown_words"] == ["cup"]
    assert "cup" in output.err


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("ask {image} --checkpoint {checkpoint}", "takes one image and --text"),
        ("ask {image} --checkpoint {checkpoint} --text ?", "at least one word"),
        ("ask {image} --text why", "no pretrained weights"),
        ("ask {image} --text why --checkpoint {checkpoint} --model.panels 2", "trained with model.panels 1, not 2"),
        ("ask {image} --text why --task grounding", "wmir ground"),
        ("evaluate --config questions-nlvr --data.root {table}", "no pretrained weights"),
        ("evaluate --data.root {table}", "is data for the task questions"),
        ("train --data.root {table}", "is data for the task questions"),
        ("merge --checkpoint {checkpoint} --out merged", "nothing to merge"),
        ("train --config questions-nlvr --data.root {table}", "are for NLVR"),
        ("train --task questions --data.root {table} --lora.rank 4", "has no adapter"),
        ("train --task questions --data.root {table} --web.root missing", "does not exist"),
        ("train --task questions --data.root {table} --train.epochs 0", "0 with --checkpoint and --web.root"),
        ("train --data.root sample --web.root {table}", "does not apply to the task grounding"),
    ],
)
def test_invalid_command_is_refused(training, table, tmp_path, monkeypatch, command, message):
    monkeypatch.chdir(tmp_path)
    arguments = command.format(image=table.parent / "0/red.png", checkpoint=training.directory, table=table).split()
    with pytest.raises(SystemExit, match=message):
        main(arguments)
    assert not list(tmp_path.iterdir())


def test_web_stage_follows_at_a_lower_rate_and_resumes_exactly(table, tags, tmp_path, monkeypatch):
    settings = build_train_settings(table, tmp_path / "full", steps=20, validate_every=10, warmup=0, patience=None)
    model, fit = build_model_settings(channels=16), replace(settings.train, optimizer="muon")
    settings = replace(settings, model=model, train=fit, web=WebSettings(str(tags), epochs=6))
    compute_loss, reverse_weights = QuestionModel.loss, []

    def record_loss(model, pixels, targets):
        reverse_weights.append({label.reverse_weight for labels in targets for label in labels.values()})
        if len(reverse_weights) == 32 + 25:
            raise KeyboardInterrupt
        return compute_loss(model, pixels, targets)

    monkeypatch.setattr(QuestionModel, "loss", record_loss)
    history = train(settings).history
    assert reverse_weights == [{0}] * 20 + [{1}] * 12
    assert history.list_validated_steps() == [10, 20, 30, 32]
    assert history.steps[30]["train/learning_rate"] == pytest.approx(1e-3 * (1 - 0.5**0.5) / 2)

    settings = replace(settings, out=str(tmp_path / "resumed"))
    with pytest.raises(KeyboardInterrupt):
        train(settings)
    assert train(settings).history.steps[32]["train/loss"] == history.steps[32]["train/loss"]
    for name in ("network.safetensors", "test/network/answers.jsonl"):
        assert (tmp_path / "resumed" / name).read_bytes() == (tmp_path / "full" / name).read_bytes()


def test_web_stage_extends_a_checkpoint_and_never_has_held_out_images(training, table, tags, tmp_path, capsys):
    shutil.copytree(tags.parent, tmp_path / "web")
    shutil.copy(table.parent / training.adapter.rows["image"][0], tmp_path / "web/0.png")
    arguments = [f"--checkpoint={training.directory}", f"--data.root={table}", f"--web.root={tmp_path / 'web'}"]
    options = ["--train.epochs=0", "--web.epochs=0.5", f"--out={tmp_path / 'new'}"]
    result = train(parse_settings("train", [*arguments, *options]))
    assert "on 11 images (left out for 1 environment with held-out images)" in capsys.readouterr().err
    assert result.comparison.row_count == len(training.adapter.rows)

    before, after = (json.loads((run.directory / "network_config.json").read_text()) for run in (training, result))
    for key in ("words", "answers"):
        assert after[key][: len(before[key])] == before[key] != after[key]
    name = "text_encoder.embedding.weight"
    before, after = (load_file(run.directory / "network.safetensors")[name] for run in (training, result))
    assert (after[: len(before)] - before).abs().max() < 2e-3
    assert result.history.steps[1]["train/learning_rate"] == pytest.approx(1e-3)
    web_table = write_rows(tmp_path / "web/q.jsonl", [{"image": "1.png", "question": "Why?", "answer": "no"}])
    with pytest.raises(WmirError, match="trained or validated on all"):
        evaluate_checkpoint(result.directory, web_table, tmp_path / "run")


def test_early_stopping_does_not_skip_the_web_stage(table, tags, tmp_path):
    settings = build_train_settings(table, tmp_path, steps=4, validate_every=1, patience=1, learning_rate=1e-12)
    assert max(train(replace(settings, web=WebSettings(str(tags)))).history.steps) > 4


def test_nlvr_consistency_equals_pandas(tmp_path):
    questions.write_nlvr(tmp_path, "train", 30, order_count=2)
    path = questions.write_nlvr(tmp_path, "dev", 8, order_count=6)
    path.write_text(path.read_text().replace('"false"', '"true"', 2).replace('"true"', '"false"', 2))
    settings = parse_settings("train", ["--config=questions-nlvr", f"--data.root={tmp_path}", "--train.steps=2"])
    run = train(replace(settings, model=build_model_settings(panels=3), out=str(tmp_path / "checkpoint"))).adapter
    results = pd.read_csv(run.folder / "results.csv")
    assert len(results) == 8 * 2 * 6
    prefixes = results["image"].str.extract(r"dev-(\d+)-")[0]
    assert 0 < run.metrics["consistency"] == (results["answer"] == results["text"]).groupby(prefixes).all().mean()
    assert "consistency" not in evaluate_checkpoint(run.folder.parents[1], path, tmp_path / "run", limit=20).metrics


@pytest.mark.parametrize("config", ["questions", "questions-paper"])
def test_bundled_config_trains_on_a_backbone_in_bf16(config, table, tmp_path):
    options = [f"--model.pretrained={questions.save_backbone(tmp_path / 'resnet')}", "--model.image_size=49"]
    options += ["--model.channels=8", "--model.text_width=8", "--model.precision=bf16", "--train.steps=2"]
    result = train(
        parse_settings("train", [f"--config={config}", f"--data.root={table}", f"--out={tmp_path}/c", *options])
    )
    assert set(result.adapter.rows["text"]) <= {*questions.COLOURS, "true", "false"}


@pytest.mark.slow
def test_vlm_learns_to_answer_with_one_pass_per_image(tiny_transformers, table, tmp_path):
    options = [f"--model.pretrained={tiny_transformers.pretrained}", "--model.precision=fp32", "--data.limit=24"]
    options += ["--train.steps=60", "--train.validate_every=60", "--train.learning_rate=1e-2"]
    result = train(
        parse_settings("train", ["--config=questions-vlm", f"--data.root={table}", f"--out={tmp_path}", *options])
    )
    assert result.base.metrics["accuracy"] == 0
    assert result.adapter.metrics["accuracy"] >= 0.5


@pytest.mark.slow
def test_two_processes_store_the_network_that_they_validated(table, tags, tmp_path):
    options = ["--model.image_size=40", "--model.channels=8", "--model.text_width=8", "--train.steps=6"]
    options += [f"--data.root={table}", f"--web.root={tags}", f"--out={tmp_path / 'checkpoint'}", "--devices=2"]
    run_command([sys.executable, PROJECT_ROOT / "train.py", "--task=questions", "--accelerator=cpu", *options])
    run = evaluate_checkpoint(tmp_path / "checkpoint", table, tmp_path / "run", split="validation")
    assert run.metrics["accuracy"] == pytest.approx(run.metrics["validation"]["accuracy"])


@pytest.mark.slow
def test_bundled_checkpoint_reaches_its_target_on_nlvr(shared, tmp_path):
    with tarfile.open(shared / "data/nlvr/dev.tar.xz") as archive:
        archive.extractall(tmp_path)
    run = evaluate_checkpoint(PROJECT_ROOT / "checkpoints/questions-nlvr", tmp_path, tmp_path / "run")
    assert run.metrics["accuracy"] > 0.65


@pytest.mark.slow
def test_sweep_trains_each_entry_and_survives_a_failed_one(table, tags, tmp_path):
    options = {"task": "questions", "model": {"image_size": 40, "channels": 8, "text_width": 8}, "train": {"steps": 2}}
    trainings = {"clean": options, "web": {"checkpoint": "clean", "train": {"epochs": 0}, "web": {"root": str(tags)}}}
    trainings["broken"] = options | {"web": {"root": "missing"}}
    trainings["child"] = {"checkpoint": "broken"}
    path = tmp_path / "sweep.yaml"
    path.write_text(json.dumps({"trainings": trainings, "datasets": {"data": str(table)}, "seeds": [3]}))
    result = sweep(SweepSettings(str(path), str(tmp_path / "out")))
    assert list(result.errors) == ["broken on data, seed 3", "child on data, seed 3"]
    assert "the training that it continues" in result.errors["child on data, seed 3"]
    assert [row[1] for row in result.table.rows] == ["clean", "web"]
    clean, web = sorted((tmp_path / "out/checkpoints").iterdir())
    identity = json.loads((web / "checkpoint.json").read_text())["identity"]
    assert (identity["model.adapter"], identity["train.seed"]) == (hash_file(clean / "network.safetensors"), 3)


def test_further_training_does_not_validate_on_images_of_the_first(training, table, tmp_path):
    environments = pd.read_json(table, lines=True)["environment"]
    first_splits = assign_splits(environments, 0)
    trained = next(name for name, split in first_splits.items() if split == "train")
    rows = [json.loads(line) for line in table.read_text().splitlines()]
    for row in rows:
        row["split"] = "validation" if row["environment"] == trained else first_splits[row["environment"]]
    data = DataSettings(str(write_rows(tmp_path / "table.jsonl", rows)), str(table.parent))
    inherited_hashes = read_seen_hashes(None, str(training.directory))
    loaded = load_training_data(QuestionsTask(), data, FitSettings(), None, None, inherited_hashes)
    assert loaded.validation.excluded_environments == [trained]
    assert loaded.seen_hashes == inherited_hashes
