import json
import shutil
import socket
from dataclasses import replace
from typing import ClassVar

import huggingface_hub
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from tests.support import tiny
from tests.support.homes import create_image
from wmir.errors import WmirError
from wmir.hardware import select_accelerator, select_precision
from wmir.models.grounder import Grounder
from wmir.models.registry import FAMILIES, resolve_model
from wmir.settings import ModelSettings


@pytest.fixture
def checkpoint_copy(tiny_kosmos2, tmp_path):
    return shutil.copytree(tiny_kosmos2, tmp_path / "copy")


def test_family_is_inferred_from_checkpoint(tiny_kosmos2, tiny_detector):
    assert resolve_model(ModelSettings(pretrained=str(tiny_kosmos2))).settings.family == "kosmos2"
    assert resolve_model(tiny_detector).settings.family == "detector"
    with pytest.raises(WmirError, match="it is a DetrForObjectDetection, not a kosmos2"):
        resolve_model(replace(tiny_detector, family="kosmos2"))
    with pytest.raises(WmirError, match="image_size does not apply"):
        resolve_model(ModelSettings(pretrained=str(tiny_kosmos2), image_size=64))


def test_hub_error_yields_single_line_message_naming_default_model(monkeypatch):
    def raise_forbidden(*args, **kwargs):
        raise OSError("403 Forbidden\nand much more")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", raise_forbidden)
    with pytest.raises(WmirError, match=r"^cannot load microsoft/kosmos-2-patch14-224: .*\(403 Forbidden\)$"):
        resolve_model(ModelSettings())


def test_missing_weights_raise_instead_of_random_initialization(checkpoint_copy):
    weights = load_file(checkpoint_copy / "model.safetensors")
    del weights["image_to_text_projection.dense.weight"]
    save_file(weights, checkpoint_copy / "model.safetensors")
    with pytest.raises(WmirError, match="lacks 1 of the model's weights"):
        tiny.load_grounder(checkpoint_copy)


@pytest.mark.parametrize("file_pattern", ["config.json", "model.safetensors", "tokenizer*"])
@pytest.mark.parametrize("corruption", ["remove", "truncate"])
def test_corrupt_checkpoint_raises_single_line_error(checkpoint_copy, file_pattern, corruption):
    for path in checkpoint_copy.glob(file_pattern):
        path.unlink() if corruption == "remove" else path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(WmirError, match=r"^cannot load [^\n]*$"):
        tiny.load_grounder(checkpoint_copy)


def test_directory_version_depends_on_model_file_contents(tiny_kosmos2, checkpoint_copy):
    def get_versions(directory):
        return resolve_model(ModelSettings(pretrained=str(directory))).versions

    (checkpoint_copy / "README.md").write_text("notes")
    assert get_versions(checkpoint_copy) == get_versions(tiny_kosmos2)
    path = checkpoint_copy / "model.safetensors"
    path.write_bytes(path.read_bytes()[:-1] + b"\x01")
    assert get_versions(checkpoint_copy) != get_versions(tiny_kosmos2)


@pytest.mark.parametrize(
    ("accelerator", "native", "expected"),
    [
        ("cpu", True, "bf16"),
        ("cpu", False, "fp32"),
        ("cuda", True, "bf16"),
        ("cuda", False, "fp16"),
        ("mps", True, "fp16"),
    ],
)
def test_auto_precision_depends_on_hardware(monkeypatch, accelerator, native, expected):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": native})
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: native or including_emulation)
    assert select_precision("auto", accelerator) == expected
    assert select_precision("fp32", accelerator) == "fp32"


def test_unavailable_devices_are_rejected():
    with pytest.raises(WmirError, match="99 cuda"):
        select_accelerator("cuda", 99)


def test_registered_family_overrides_transformers_family(tiny_transformers, monkeypatch):
    class Idefics3(Grounder):
        defaults: ClassVar = {"pretrained": None}
        architectures = ("Idefics3ForConditionalGeneration",)

    settings = ModelSettings(pretrained=tiny_transformers.pretrained)
    assert resolve_model(settings).settings.family == "transformers"
    monkeypatch.setitem(FAMILIES, "idefics3", Idefics3)
    assert resolve_model(settings).settings.family == "idefics3"


def test_local_detector_with_backbone_kwargs_loads_offline(tiny_detector, tmp_path, monkeypatch):
    directory = shutil.copytree(tiny_detector.pretrained, tmp_path / "detr")
    values = json.loads((directory / "config.json").read_text())
    backbone = transformers.TimmBackboneConfig(backbone="resnet10t", out_indices=[1, 2, 3, 4])
    config = transformers.DetrConfig(**values | {"backbone_config": backbone})
    transformers.DetrForObjectDetection(config).save_pretrained(directory)
    expected = tiny.load_grounder(tiny_detector, pretrained=str(directory))

    del values["backbone_config"]
    values |= {"backbone": "resnet10t", "use_timm_backbone": True, "use_pretrained_backbone": True}
    values["backbone_kwargs"] = {"in_chans": 3, "out_indices": [1, 2, 3, 4]}
    (directory / "config.json").write_text(json.dumps(values))
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("a network connection was opened"))
    monkeypatch.setattr(huggingface_hub.HfApi, "repo_exists", lambda *_, **__: pytest.fail("the hub was queried"))
    actual = tiny.load_grounder(tiny_detector, pretrained=str(directory))
    pixels = [expected.preprocess(create_image(0))]
    assert actual.answer(pixels, [["mug"]]) == expected.answer(pixels, [["mug"]])


def test_loading_requests_neither_hub_kernels_nor_a_conversion(tiny_kosmos2, monkeypatch):
    monkeypatch.delenv("DISABLE_SAFETENSORS_CONVERSION", raising=False)
    kernel_flags = []
    monkeypatch.setattr(transformers.PreTrainedModel, "set_use_kernels", lambda _, flag, *__: kernel_flags.append(flag))
    tiny.load_grounder(tiny_kosmos2)
    assert kernel_flags == [False]
    assert transformers.utils.import_utils.is_env_variable_true("DISABLE_SAFETENSORS_CONVERSION")
