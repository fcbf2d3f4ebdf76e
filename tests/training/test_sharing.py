"""Model cards, checkpoints on the hub, and adapters from plain peft."""

import json
import shutil
from dataclasses import replace

import huggingface_hub
import peft
import pytest
import torch
from transformers import AutoModelForObjectDetection

from tests.support.homes import create_image
from wmir.cli import main
from wmir.errors import WmirError
from wmir.grounding import Finder
from wmir.settings import FitSettings
from wmir.training import train


@pytest.fixture
def detector_settings(settings, models):
    return replace(settings, model=models["detector"], train=FitSettings(steps=2, learning_rate=1e-2))


def find_box(finder):
    return finder.find(create_image(0), "mug", top=1)["mug"].boxes[0]


def test_model_card_has_labels_and_figures_but_no_local_path_and_keeps_a_users_text(detector_settings, tmp_path):
    result = train(detector_settings)
    path = result.directory / "README.md"
    card = huggingface_hub.ModelCard.load(path)
    assert (card.data.library_name, card.data.base_model) == ("peft", None)
    assert "Chair, Dining Table, Mug" in card.text
    assert f"{result.adapter.metrics['match_rate']:.1%}" in card.text
    assert str(tmp_path.parent) not in card.text
    path.write_text("mine")
    train(detector_settings)
    assert path.read_text() == "mine"


def test_checkpoint_loads_by_hub_name_with_only_its_evaluation_files(detector_settings, tmp_path, monkeypatch):
    directory, snapshot, downloads = train(detector_settings).directory, tmp_path / "snapshots/abc123", []
    snapshot.mkdir(parents=True)

    def download_file(name, file_name, revision=None):
        downloads.append((name, revision))
        return str(shutil.copy(directory / file_name, snapshot))

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download_file)
    assert find_box(Finder(checkpoint="owner/cups")) == find_box(Finder(directory))
    assert set(downloads[1:]) == {("owner/cups", "abc123")}
    assert not (snapshot / "resume.pt").exists()

    record = json.loads((directory / "checkpoint.json").read_text())
    (directory / "checkpoint.json").write_text(json.dumps(record | {"further_files": ["../../other.json"]}))
    with pytest.raises(WmirError, match="further_files"):
        Finder(checkpoint="owner/cups")


def test_adapter_from_plain_peft_gives_the_boxes_of_pefts_merged_model(models, tmp_path):
    base = models["detector"]
    torch.manual_seed(0)
    config = peft.LoraConfig(target_modules=r".*(q_proj|bbox_predictor.layers.2)", init_lora_weights=False)
    network = peft.get_peft_model(AutoModelForObjectDetection.from_pretrained(base.pretrained), config)
    network.save_pretrained(tmp_path / "adapter")
    network.merge_and_unload().save_pretrained(shutil.copytree(base.pretrained, tmp_path / "expected"))
    expected = find_box(Finder(replace(base, pretrained=str(tmp_path / "expected"))))
    assert expected != pytest.approx(find_box(Finder(base)), abs=1e-3)
    assert find_box(Finder(replace(base, pretrained=None), tmp_path / "adapter")) == pytest.approx(expected, abs=1e-4)


def test_reference_adapter_is_evaluated_on_its_base(shared, tiny_detector, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(shared / "cases/foreign-adapter")
    options = [
        "--checkpoint",
        "adapter",
        "--model.pretrained",
        "base",
        "--data.root",
        "t.csv",
        "--data.box_format",
        "xyxy_pixels",
    ]
    main(["evaluate", *options, f"--model.phrase_encoder={tiny_detector.phrase_encoder}", f"--out={tmp_path}"])
    assert "2 rows" in capsys.readouterr().out
