"""Correctness of training targets, recovery of interrupted steps, and checkpoint metadata."""

import gc
import itertools
import json
import os
import shutil
import signal
import weakref
from dataclasses import replace
from pathlib import Path

import pytest
import torch
import transformers

from tests.support import tiny
from tests.support.coco import write_coco, write_table
from tests.support.homes import get_frame_path
from wmir.errors import WmirError
from wmir.evaluation import evaluate
from wmir.grounding import Finder
from wmir.merging import merge
from wmir.models.kosmos2.grounder import Kosmos2
from wmir.models.registry import ResolvedModel
from wmir.report.terminal_output import format_run, format_training
from wmir.runs.state import State
from wmir.settings import DataSettings, EvaluateSettings, FitSettings, MergeSettings, ModelSettings
from wmir.training import train

LEFT, RIGHT = (5, 40, 15, 50), (70, 40, 80, 50)


@pytest.fixture
def training_targets(monkeypatch):
    """The targets by prompt of each image passed to `Kosmos2.loss`."""
    recorded, compute_loss = [], Kosmos2.loss
    monkeypatch.setattr(
        Kosmos2, "loss", lambda self, pixels, batch: recorded.extend(batch) or compute_loss(self, pixels, batch)
    )
    return recorded


def test_user_phrases_disable_flips_and_crops(settings, training_targets, tmp_path):
    data = write_table(tmp_path / "data", [("a.png", "a sinistra", *LEFT), ("a.png", "a destra", *RIGHT)], split="all")
    train(replace(settings, data=data, zoom="auto", train=FitSettings(steps=5, validate_every=5, crop=0.5)))
    boxes = {
        (phrase, target.box)
        for targets_by_prompt in training_targets
        for phrase, targets in targets_by_prompt.items()
        for target in targets
    }
    assert boxes == {("a sinistra", (0.05, 0.4, 0.15, 0.5)), ("a destra", (0.7, 0.4, 0.8, 0.5))}
    assert len(training_targets) == 20


def test_left_or_right_in_prompt_disables_flips(settings, training_targets, tmp_path):
    path = write_coco(tmp_path / "data", ["a.png"], [(0, "left hand", [5, 40, 10, 10])])
    train(replace(settings, data=DataSettings(root=str(path), split="all"), train=FitSettings(steps=3)))
    assert {targets_by_prompt["left hand"][0].box for targets_by_prompt in training_targets} == {(0.05, 0.4, 0.15, 0.5)}


def test_prompts_with_unknown_tokens_are_reported_and_excluded_from_training(settings, training_targets, tmp_path):
    rows = [("a.png", "杯子", *LEFT), ("a.png", "椅子", *RIGHT), ("b.png", "Mug", *LEFT)]
    data = write_table(tmp_path / "data", rows, split="all")
    train(replace(settings, data=data, train=FitSettings(steps=1)))
    assert {phrase for targets_by_prompt in training_targets for phrase in targets_by_prompt} == {"Mug"}
    run = evaluate(EvaluateSettings(settings.model, data, out=str(tmp_path / "run")))
    assert "2 prompts with characters outside the model's vocabulary" in format_run(run)
    settings = replace(settings, train=FitSettings(steps=1))
    with pytest.raises(WmirError, match="nothing to train on"):
        train(
            replace(settings, data=write_table(tmp_path / "data", rows[:2], split="all"), out=str(tmp_path / "other"))
        )


def test_added_vocabulary_token_is_not_treated_as_control_token(tiny_kosmos2):
    grounder = tiny.load_grounder(tiny_kosmos2)
    grounder.tokenizer.add_tokens(["teapot"])
    assert grounder.tokenizer.convert_tokens_to_ids("teapot") in grounder.encode_prompt("red teapot")


def test_validation_regression_warning_appears_in_all_outputs(settings, homes, tmp_path, capsys):
    result = train(replace(settings, train=FitSettings(steps=1, learning_rate=1e-12)))
    assert "(no better than the base model)" in capsys.readouterr().err
    merged_model = ModelSettings(pretrained=str(merge(MergeSettings(settings.out, str(tmp_path / "merged")))))
    merged_run = evaluate(EvaluateSettings(merged_model, settings.data, out=str(tmp_path / "run")))
    Finder(settings.out).find(homes / "S4R/0" / get_frame_path(0), "Mug")
    texts = [format_run(run) for run in (result.adapter, merged_run)]
    texts += [format_training(result), capsys.readouterr().err]
    assert all("did not improve on the base model" in text for text in texts)
    assert "did not improve" not in format_run(result.base)


def test_transformers_cannot_load_new_head_with_base_labels(settings, models, tmp_path):
    data = DataSettings(root=str(write_coco(tmp_path, ["a.png"], [(0, "N/A", [9, 9, 50, 50])])), split="all")
    train(replace(settings, model=models["detector"], data=data, train=FitSettings(steps=1)))
    assert Finder(settings.out).find(tmp_path / "a.png", "N/A", top=1)["N/A"].boxes
    with pytest.raises((OSError, ValueError, TypeError)):
        transformers.AutoModelForObjectDetection.from_pretrained(settings.out, local_files_only=True)


def test_bundled_detector_config_has_no_base_model_name():
    config_path = Path(__file__).parents[2] / "checkpoints/detr-homes/adapter_config.json"
    assert json.loads(config_path.read_text())["base_model_name_or_path"] is None


def test_adapter_config_in_model_directory_is_rejected(tiny_kosmos2, tmp_path):
    directory = shutil.copytree(tiny_kosmos2, tmp_path / "model")
    (directory / "adapter_config.json").write_text("{}")
    with pytest.raises(WmirError, match=r"adapter_config\.json beside a full model"):
        tiny.load_grounder(directory)
    (directory / "config.json").unlink()
    with pytest.raises(WmirError, match="an adapter goes to --checkpoint"):
        tiny.load_grounder(directory)
    with pytest.raises(WmirError, match="is not a plain peft adapter"):
        Finder(checkpoint=directory)


@pytest.fixture
def short_settings(settings):
    fit_settings = replace(settings.train, steps=4, validate_every=3, save_every=50)
    return replace(settings, data=replace(settings.data, split="all", limit=12), train=fit_settings)


@pytest.mark.parametrize(
    ("target", "method", "call_number", "signal_number", "expected_step"),
    [
        (Kosmos2, "loss", 6, signal.SIGINT, 2),
        (Kosmos2, "loss", 3, signal.SIGTERM, 1),
        (torch.nn.utils, "clip_grad_norm_", 2, signal.SIGINT, 2),
        (Kosmos2, "answer", 2, signal.SIGINT, 3),
    ],
    ids=["within a step", "sigterm", "during the update", "during a validation"],
)
def test_signal_saves_last_complete_step(
    short_settings, monkeypatch, tmp_path, target, method, call_number, signal_number, expected_step
):
    expected = State.read_from(train(replace(short_settings, out=str(tmp_path / "expected"))).directory)
    original, call_numbers = getattr(target, method), itertools.count(1)

    def send_signal(*args, **kwargs):
        if next(call_numbers) == call_number:
            os.kill(os.getpid(), signal_number)
        return original(*args, **kwargs)

    monkeypatch.setattr(target, method, send_signal)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background shell job ignores it
    with pytest.raises(KeyboardInterrupt):
        train(short_settings)
    assert State.read_from(Path(short_settings.out)).step == expected_step
    user_file = Path(short_settings.out, "comparison.json")
    user_file.write_text("user data")
    with pytest.raises(WmirError, match=r"comparison\.json that this run did not write"):
        train(short_settings)
    user_file.unlink()
    resumed = State.read_from(train(short_settings).directory)
    torch.testing.assert_close(resumed.adapter, expected.adapter, atol=0, rtol=0)
    for history in (resumed.history, expected.history):
        for values in history.values():
            values.pop("train/rows_per_second", None)
    assert resumed.history == expected.history


def test_damaged_checkpoint_is_repaired_or_reported(short_settings):
    settings = replace(short_settings, train=replace(short_settings.train, validate_every=4))
    directory = train(settings).directory
    for name in ("adapter_config.json", "adapter_model.safetensors", "seen_images.json"):
        content = (directory / name).read_bytes()
        (directory / name).unlink()
        train(settings)
        assert (directory / name).read_bytes() == content
    assert json.loads((directory / "checkpoint.json").read_text())["validation"]["step"] == 4

    state = State.read_from(directory)
    state.history[2] = {"validation/match_rate": 2.0, "validation/mean_iou": 1.0}
    state.write_to(directory)
    (directory / "adapter_model.safetensors").write_bytes(b"cut")
    with pytest.raises(WmirError, match=r"adapter_model\.safetensors is missing or damaged\. It had step 2"):
        train(settings)


@pytest.mark.parametrize("family", ["kosmos2", "transformers", "detector"])
def test_train_frees_each_network_before_loading_next(settings, models, family, monkeypatch):
    networks, alive_counts, load = weakref.WeakSet(), [], ResolvedModel.load

    def load_and_count(*args, **kwargs):
        alive_counts.append(len(networks))
        grounder = load(*args, **kwargs)
        networks.add(grounder.network)
        return grounder

    monkeypatch.setattr(ResolvedModel, "load", load_and_count)
    gc.disable()
    try:
        train(replace(settings, model=models[family], train=FitSettings(steps=1)))
    finally:
        gc.enable()
    # A detector also loads the network that it routes to, beside the trained one, and loads again for calibration.
    assert alive_counts == ([0, 1, 0, 0, 0] if family == "detector" else [0, 0, 0])


def test_prompts_with_unknown_tokens_are_not_sampled_as_absent(settings, training_targets, tmp_path):
    path = write_coco(tmp_path / "data", ["a.png", "b.png"], [(0, "杯子", [5, 5, 9, 9]), (1, "Mug", [5, 5, 9, 9])])
    train(replace(settings, data=DataSettings(root=str(path), split="all"), train=FitSettings(steps=1, absent=1)))
    assert {phrase for targets_by_prompt in training_targets for phrase in targets_by_prompt} == {"Mug"}
