import itertools
import json
import shutil
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import pandas as pd
import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from tests.support.homes import write_synthetic_homes
from wmir.cli import main, parse_settings
from wmir.data.splits import assign_splits
from wmir.errors import WmirError
from wmir.evaluation import evaluate
from wmir.merging import merge
from wmir.models.cogvlm.network import CogVLMForCausalLM
from wmir.models.kosmos2.grounder import Kosmos2
from wmir.models.lora import Adapter
from wmir.models.stock.grounder import StockGrounder
from wmir.report.terminal_output import format_run, format_training
from wmir.runs.state import State
from wmir.settings import DataSettings, EvaluateSettings, MergeSettings, ModelSettings
from wmir.training import train

LANGUAGE_FAMILIES = ["kosmos2", "cogvlm", "transformers"]
FAMILIES = [*LANGUAGE_FAMILIES, "detector"]


def replace_fit_settings(settings, **overrides):
    return replace(settings, train=replace(settings.train, **overrides))


def evaluate_checkpoint(settings, out, model=None, **data):
    """Evaluate the checkpoint `settings.out`, by default on `settings.data.root`."""
    model = model or ModelSettings(precision="fp32", max_boxes=3)
    data = DataSettings(**{"root": settings.data.root} | data)
    return evaluate(
        EvaluateSettings(model, data, threshold=0.1, accelerator="cpu", checkpoint=settings.out, out=str(out))
    )


def read_training_outputs(directory):
    """Return the last weights, the best weights, and the history without its throughput column."""
    curves = pd.read_csv(Path(directory, "history.csv")).drop(columns="train/rows_per_second")
    return (
        State.read_from(Path(directory)).adapter,
        load_file(Path(directory, "adapter_model.safetensors")),
        torch.tensor(curves.to_numpy()),
    )


@pytest.fixture
def loss_calls(monkeypatch):
    """Counts Kosmos-2's training batches. `hooks` maps a call number to a function applied to that loss."""

    class LossCalls:
        count, hooks = 0, None

    calls, loss = LossCalls(), Kosmos2.loss
    calls.hooks = {}

    def count_call(self, *arguments):
        calls.count += 1
        return calls.hooks.pop(calls.count, lambda value: value)(loss(self, *arguments))

    monkeypatch.setattr(Kosmos2, "loss", count_call)
    return calls


def raise_interrupt(_):
    raise KeyboardInterrupt


@pytest.mark.parametrize("family", FAMILIES)
def test_trained_adapter_evaluates_loads_with_peft_and_merges(settings, models, family, tmp_path):
    settings = replace(settings, model=models[family])
    result = train(settings)
    directory, history = result.directory, pd.read_csv(result.directory / "history.csv", index_col="step")
    assert history.index.tolist() == [0, 3, 6, 9]
    assert history["train/loss"].iloc[-1] < history["train/loss"].iloc[1]
    assert (directory / "curves.png").read_bytes().startswith(b"\x89PNG")
    assert all(
        "lora_" in name or "class_labels" in name
        for weights in read_training_outputs(directory)[:2]
        for name in weights
    )

    # Step 0 has the base model's metrics, and the saved adapter reproduces those of the best validation.
    data = DataSettings(root=settings.data.root, split="validation")
    base = evaluate(
        EvaluateSettings(settings.model, data, threshold=0.1, accelerator="cpu", out=str(tmp_path / "base"))
    )
    best = history.iloc[1:].sort_values(["validation/match_rate", "validation/mean_iou"], kind="stable").iloc[-1]
    best_run = evaluate_checkpoint(settings, tmp_path / "best", split="validation")
    assert base.metrics["mean_iou"] == pytest.approx(history.loc[0, "validation/mean_iou"], abs=1e-5)
    assert best_run.metrics["mean_iou"] == pytest.approx(best["validation/mean_iou"], abs=1e-5)

    results = [pd.read_csv(directory / "test" / name / "results.csv") for name in ("base", "adapter")]
    comparison = json.loads((directory / "comparison.json").read_text())
    assert results[0].iloc[:, :8].equals(results[1].iloc[:, :8])
    assert comparison["match_rate"]["difference"] == pytest.approx(
        results[1]["Match"].mean() - results[0]["Match"].mean()
    )
    assert "points, paired" in format_training(result)

    merged = merge(MergeSettings(settings.out, str(tmp_path / "merged")))
    loader = {
        "kosmos2": transformers.Kosmos2ForConditionalGeneration,
        "cogvlm": CogVLMForCausalLM,
        "detector": transformers.AutoModelForObjectDetection,
        "transformers": transformers.AutoModelForImageTextToText,
    }[family]
    peft_model = peft.PeftModel.from_pretrained(
        loader.from_pretrained(settings.model.pretrained, dtype=torch.float32), directory
    )
    if family == "detector":  # the same weights are not enough: the base model's config must not matter either
        pixels = torch.rand(1, 3, 64, 64)
        outputs = [model(pixel_values=pixels).logits for model in (peft_model, loader.from_pretrained(merged))]
        torch.testing.assert_close(*outputs, atol=1e-3, rtol=0)
    torch.testing.assert_close(peft_model.merge_and_unload().state_dict(), loader.from_pretrained(merged).state_dict())
    standalone = replace(settings.model, pretrained=str(merged), tokenizer=None)
    run = evaluate(
        EvaluateSettings(standalone, DataSettings(root=settings.data.root), accelerator="cpu", out=str(tmp_path / "m"))
    )
    assert len(run.metrics["data"]["seen_homes_left_out"]) == 5
    assert run.rows["iou"].tolist() == pytest.approx(result.adapter.rows["iou"].tolist(), abs=1e-3)
    with pytest.raises(WmirError, match="already exists"):
        merge(MergeSettings(settings.out, str(merged)))


# Batch 1 comes before any step, 7 after an epoch's last step and its validation, and 10 mid-step in a later epoch.
@pytest.mark.parametrize(
    ("interrupted_calls", "precision"), [([1, 8], "fp32"), ([7], "fp32"), ([10], "bf16"), ([10], "fp16")]
)
def test_resumed_training_produces_identical_weights(settings, loss_calls, tmp_path, interrupted_calls, precision):
    settings = replace(settings, model=replace(settings.model, precision=precision))
    loss_calls.hooks = dict.fromkeys(interrupted_calls, raise_interrupt)
    for _ in interrupted_calls:
        with pytest.raises(KeyboardInterrupt):
            train(settings)
    train(replace(replace_fit_settings(settings, gradient_checkpointing=precision == "fp32")))
    assert loss_calls.count <= 18 + 2 * len(interrupted_calls)
    expected = train(replace(settings, out=str(tmp_path / "expected")))
    torch.testing.assert_close(
        read_training_outputs(settings.out), read_training_outputs(expected.directory), atol=0, rtol=0, equal_nan=True
    )
    assert bool(State.read_from(expected.directory).loss_scale) == (precision == "fp16")


def test_stock_model_resumes_to_identical_weights_with_loader_threads(settings, models, monkeypatch, tmp_path):
    settings = replace(replace_fit_settings(settings, epochs=1, absent=1), model=models["transformers"])
    expected = train(replace(settings, out=str(tmp_path / "expected")))
    compute_loss, call_indices = StockGrounder.loss, itertools.count()
    monkeypatch.setattr(
        StockGrounder, "loss", lambda *args: raise_interrupt(0) if next(call_indices) == 3 else compute_loss(*args)
    )
    with pytest.raises(KeyboardInterrupt):
        train(replace(settings, workers=2))
    monkeypatch.setattr("wmir.runs.identity.get_library_versions", lambda: {"torch": "99"})
    resumed = train(replace(settings, workers=2))
    torch.testing.assert_close(
        read_training_outputs(resumed.directory),
        read_training_outputs(expected.directory),
        atol=0,
        rtol=0,
        equal_nan=True,
    )
    record = json.loads((resumed.directory / "checkpoint.json").read_text())
    assert record["versions"] == {"torch": "99"}
    assert [versions["torch"] for versions in record["earlier_versions"]] == [version("torch")]


def test_interrupted_validation_is_repeated(settings, monkeypatch, tmp_path):
    expected, save = train(replace(settings, out=str(tmp_path / "expected"))), Adapter.save_weights
    monkeypatch.setattr(Adapter, "save_weights", lambda _, path: path.write_bytes(b"partial") and raise_interrupt(None))
    with pytest.raises(KeyboardInterrupt):
        train(settings)
    with pytest.raises(WmirError, match="no adapter yet"):
        evaluate_checkpoint(settings, tmp_path / "early")
    monkeypatch.setattr(Adapter, "save_weights", save)
    torch.testing.assert_close(
        read_training_outputs(train(settings).directory),
        read_training_outputs(expected.directory),
        atol=0,
        rtol=0,
        equal_nan=True,
    )


def test_finished_run_is_not_retrained_and_different_identity_is_rejected(settings, loss_calls, tmp_path):
    first = train(settings)
    repeated = train(parse_settings("train", ["--config", f"{settings.out}/config.yaml", "--out", settings.out]))
    assert (loss_calls.count, format_training(repeated)) == (18, format_training(first))
    with pytest.raises(WmirError, match=r"different run \(train.seed 0, not 1\)"):
        train(replace_fit_settings(settings, seed=1))
    other = train(replace(replace_fit_settings(settings, seed=1), out=str(tmp_path / "other")))
    assert not torch.equal(*(next(iter(read_training_outputs(run.directory)[0].values())) for run in (first, other)))


def test_non_finite_loss_stops_training_and_preserves_finite_weights(settings, loss_calls):
    loss_calls.hooks = {9: lambda loss: loss * torch.nan}
    with pytest.raises(WmirError, match="diverged after step 4: the loss is nan"):
        train(settings)
    assert all(
        weight.isfinite().all() for weights in read_training_outputs(settings.out)[:2] for weight in weights.values()
    )


def test_invalid_test_split_fails_before_training(settings, homes, loss_calls):
    [name] = [home for home, split in assign_splits(map(str, range(6)), 0).items() if split == "test"]
    shutil.rmtree(homes / "S4R" / name / "images")
    with pytest.raises(WmirError, match="no test would be possible"):
        train(settings)
    assert loss_calls.count == 0


def test_run_without_steps_does_not_reserve_directory(settings, loss_calls):
    loss_calls.hooks = {1: raise_interrupt}
    with pytest.raises(KeyboardInterrupt):
        train(settings)
    assert max(train(replace_fit_settings(settings, steps=1)).history.steps) == 1


def test_training_stops_early_with_periodic_validation(settings):
    result = train(
        replace_fit_settings(settings, steps=50, validate_every=2, validation_rows=5, patience=2, learning_rate=1e-12)
    )
    assert sorted(result.history.steps) == [0, 2, 4, 6]
    assert result.history.find_best_step() == 2


def test_training_homes_are_excluded_by_image_hash(settings, homes, tmp_path):
    test_home = set(train(settings).adapter.rows["environment"])
    renamed = write_synthetic_homes(tmp_path / "renamed", homes=8, frames=3)  # homes 6 and 7 are new
    for home in (renamed / "S4R").iterdir():
        (home / f"gen_{home.name}.json").rename(home / f"gen_x{home.name}.json")
        home.rename(home.with_name(f"moved{home.name}"))
    run = evaluate_checkpoint(settings, tmp_path / "unseen", root=str(renamed))
    assert set(run.rows["environment"]) == {f"x{name}" for name in (*test_home, 6, 7)}
    assert "5 homes that the model was trained or validated on" in format_run(run)

    full_run = evaluate_checkpoint(settings, tmp_path / "all", split="all")
    assert full_run.metrics["environments"] == 6
    assert "5 homes scored here were used in training" in format_run(full_run)
    shutil.rmtree(homes / "S4R" / test_home.pop())
    for split in (None, "test"):
        with pytest.raises(WmirError, match="trained or validated on all these homes"):
            evaluate_checkpoint(settings, tmp_path / "none", split=split)


def test_checkpoint_supplies_defaults_and_rejects_mismatched_weights(settings, tmp_path):
    settings = replace(
        replace_fit_settings(settings, steps=1),
        model=replace(settings.model, template="<grounding>A<phrase>{phrase}</phrase>"),
        data=replace(settings.data, prompt="parent", limit=9),
    )
    train(settings)
    main(["evaluate", "--checkpoint", settings.out, "--data.entities", "Watch", "--out", str(tmp_path / "run")])
    saved_settings = parse_settings("evaluate", ["--config", str(tmp_path / "run/config.yaml")])
    assert (saved_settings.model.template, saved_settings.data.prompt) == (settings.model.template, "parent")
    assert (saved_settings.data.root, saved_settings.data.limit, saved_settings.data.split) == ("sample", None, None)
    assert "Mug" in set(evaluate_checkpoint(settings, tmp_path / "entity", prompt="entity").rows["prompt"])

    moved = shutil.copytree(settings.model.pretrained, tmp_path / "moved")
    evaluate_checkpoint(settings, tmp_path / "same", ModelSettings(pretrained=str(moved), max_boxes=1))
    (moved / "model.safetensors").write_bytes((moved / "model.safetensors").read_bytes()[:-1] + b"\x01")
    with pytest.raises(WmirError, match=r"was trained on .* not on .*moved"):
        evaluate_checkpoint(settings, tmp_path / "other", ModelSettings(pretrained=str(moved)))

    path = Path(settings.out, "adapter_model.safetensors")
    save_file({name: weight.clone() for name, weight in list(load_file(path).items())[1:]}, path)
    with pytest.raises(WmirError, match="another adapter"):
        evaluate_checkpoint(settings, tmp_path / "entity", prompt="entity")
    with pytest.raises(WmirError, match="do not fit the model: 1 weights"):
        evaluate_checkpoint(settings, tmp_path / "cut")


@pytest.mark.parametrize("family", LANGUAGE_FAMILIES)
def test_qlora_trains_with_crops_and_vision_encoder_adapters(settings, models, family):
    model = replace(models[family], quantization="4bit", precision="bf16")
    settings = replace(
        replace_fit_settings(settings, steps=2, crop=0.6, gradient_checkpointing=True),
        model=model,
        lora=replace(settings.lora, vision=True),
    )
    result = train(settings)
    assert result.adapter.metrics["model"]["quantization"] == "4bit"
    assert all(weight.any() for weight in read_training_outputs(settings.out)[1].values())


@pytest.mark.parametrize("name", ["kosmos2", "cogvlm", "detr", "smolvlm"])
def test_bundled_config_trains(name, models, homes, tmp_path, capsys):
    model = models[parse_settings("evaluate", ["--config", name]).model.family]
    flags = [f"--model.{option}={value}" for option, value in vars(model).items() if value is not None]
    main(["train", "--config", name, *flags, f"--data.root={homes}", "--train.steps=1", f"--out={tmp_path / 'out'}"])
    assert "at step 1 of 1, which is kept" in capsys.readouterr().out
