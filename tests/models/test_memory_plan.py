from dataclasses import replace

import bitsandbytes
import pytest
import torch

from tests.support import tiny
from tests.support.homes import create_image
from tests.support.language import RecordingDecoder, generate_tokens
from wmir.errors import WmirError
from wmir.models.cogvlm.config import CogVLMConfig
from wmir.models.cogvlm.grounder import estimate_footprint
from wmir.models.cogvlm.network import CogVLMForCausalLM
from wmir.models.language import memory_plan
from wmir.models.language.memory_plan import GB, MemoryPlan, require_fit
from wmir.models.registry import resolve_model
from wmir.settings import ModelSettings

GPUS = [torch.device("cuda", index) for index in range(4)]


@pytest.fixture(scope="module")
def full_size_plan():
    with torch.device("meta"):
        return MemoryPlan(
            CogVLMForCausalLM(CogVLMConfig()), estimate_footprint(CogVLMConfig()), "bf16", "none", GPUS[:1]
        )


@pytest.fixture
def mock_gpus(monkeypatch):
    def set_gpus(count, gigabytes):
        monkeypatch.setattr(memory_plan, "list_gpus", lambda: GPUS[:count])
        monkeypatch.setattr(memory_plan, "get_free_memory", lambda _: gigabytes * GB)
        monkeypatch.setattr(memory_plan, "get_min_gpu_memory", lambda: gigabytes * GB)

    return set_gpus


def test_weight_bytes_match_published_size(full_size_plan):
    assert full_size_plan.get_weight_bytes()[GPUS[0]] == pytest.approx(35_279_374_848, rel=1e-6)


@pytest.mark.parametrize(
    ("precision", "count", "gigabytes", "advice"),
    [
        ("bf16", 1, 24, "with --model.quantization 8bit, or --model.quantization 4bit$"),
        ("bf16", 1, 16, "with --model.quantization 4bit$"),
        ("bf16", 2, 24, "with --devices 2 --spread true, or --model.quantization 8bit, or"),
        ("fp32", 1, 48, "with --model.precision bf16, or --model.precision bf16 --model.quantization 8bit"),
        ("bf16", 1, 8, "No setting makes it fit"),
    ],
)
def test_insufficient_memory_error_suggests_options(full_size_plan, mock_gpus, precision, count, gigabytes, advice):
    mock_gpus(count, gigabytes)
    with pytest.raises(WmirError, match=f"CogVLM needs .* GB on cuda:0, which has {gigabytes}.0 GB free.*{advice}"):
        require_fit(replace(full_size_plan, precision=precision), "CogVLM")


def test_memory_check_precedes_weight_loading(tiny_cogvlm, tmp_path, mock_gpus):
    CogVLMConfig(architectures=["CogVLMForCausalLM"]).save_pretrained(tmp_path)
    mock_gpus(0, 16)
    with pytest.raises(WmirError, match=r"It would fit with --model.quantization 4bit"):
        tiny.load_grounder(tiny_cogvlm, pretrained=str(tmp_path), precision="bf16")


def test_batch_tokens_increase_with_free_memory(full_size_plan, mock_gpus):
    def compute_batch_tokens(gigabytes, **changes):
        mock_gpus(1, gigabytes)
        return replace(full_size_plan, **changes).compute_batch_tokens()

    assert (
        1228
        < compute_batch_tokens(40)
        < compute_batch_tokens(48)
        < compute_batch_tokens(48, quantization="4bit")
        <= compute_batch_tokens(141)
    )
    assert compute_batch_tokens(48) * 2 * 32 * 4096 * 2 < (48 - 35.3) * GB  # the key-value cache, in bf16


@pytest.mark.parametrize("count", [2, 3, 4])
def test_device_map_is_ordered_complete_and_balanced(full_size_plan, count):
    plan = replace(full_size_plan, devices=GPUS[:count])
    device_map = plan.build_device_map()
    assert [device.index for device in device_map.values()] == sorted(device.index for device in device_map.values())
    assert all(sum(key.startswith(f"{block}.") for block in device_map) == 1 for key in plan.skeleton.state_dict())
    assert max(plan.get_weight_bytes().values()) < 1.1 * 35.3 * GB / count


def compute_first_logits(grounder):
    grounder.decoder = recording = RecordingDecoder(
        grounder.decoder,
        grounder.network.text_model.lm_head if hasattr(grounder.network, "text_model") else grounder.network.lm_head,
    )
    queries = generate_tokens(grounder, [create_image(0), create_image(1)], [["Mug", "Chair"], ["Desk"]])
    return torch.stack([recording.get_logits(query)[0].float() for query in queries])


def test_multi_device_logits_equal_single_device_logits(tiny_cogvlm, monkeypatch):
    """Without two GPUs, the hooks that move tensors between blocks are exercised by offloading some blocks to disk."""
    model, cpu = resolve_model(replace(tiny_cogvlm, precision="fp32", max_tokens=5)), torch.device("cpu")
    expected, devices = compute_first_logits(model.load(cpu)), GPUS[:2]
    if torch.cuda.device_count() < 2:
        devices = [cpu, cpu]
        on_disk = {"model.layers.1": "disk", "lm_head": "disk"}
        monkeypatch.setattr(MemoryPlan, "get_weight_bytes", lambda _: {cpu: 0})
        monkeypatch.setattr(
            MemoryPlan, "build_device_map", lambda plan: dict.fromkeys(plan.footprint.blocks, "cpu") | on_disk
        )
    spread = model.load(*devices)
    assert len(set(spread.network.hf_device_map.values())) == 2
    torch.testing.assert_close(compute_first_logits(spread), expected, atol=1e-2, rtol=0)


def test_kosmos2_rejects_multiple_devices(tiny_kosmos2):
    with pytest.raises(WmirError, match="cannot be spread"):
        resolve_model(ModelSettings(pretrained=str(tiny_kosmos2))).load(*GPUS[:2])


@pytest.mark.parametrize("family", ["kosmos2", "cogvlm"])
@pytest.mark.parametrize("quantization", ["8bit", "4bit"])
def test_quantized_logits_match_dequantized_reference(request, family, quantization):
    model = request.getfixturevalue(f"tiny_{family}")
    quantized, reference = (
        tiny.load_grounder(model, quantization=quantization, max_boxes=1),
        tiny.load_grounder(model, max_boxes=1),
    )
    for name, linear in reference.network.named_modules():
        if isinstance(linear, torch.nn.Linear) and not name.endswith("lm_head"):
            weight = quantized.network.get_submodule(name).weight
            assert weight.dtype in (torch.int8, torch.uint8)
            if quantization == "4bit":
                linear.weight.data = bitsandbytes.functional.dequantize_4bit(weight.data, weight.quant_state)
            else:
                linear.weight.data = weight.data * weight.SCB[:, None] / 127
    actual, expected = compute_first_logits(quantized), compute_first_logits(reference)
    # 8-bit layers round their inputs too.
    assert (actual - expected).norm() / expected.norm() < {"4bit": 1e-4, "8bit": 0.1}[quantization]
