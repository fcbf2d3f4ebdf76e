"""Evaluation and mixed-precision training on a simulated CUDA device, offline and with 1,024 file descriptors."""

import json
import os
import resource
import subprocess
import sys

import pytest
from huggingface_hub import snapshot_download

from tests.evaluation.test_processes import PROJECT_ROOT
from tests.support import placement, questions
from tests.support.coco import write_table
from wmir.models.stock.grounder import StockGrounder

RUN_COMMANDS = """
import json, sys
from wmir.cli import main

for arguments in json.loads(sys.argv[1]):
    main(arguments)
"""
# The simulator moves a parameter by swapping it, which the weak references of torch's recurrent layers would prevent.
# It also lacks cuDNN and the fused recurrent cells.
SUPPORT_RECURRENT_LAYERS = """
import types, torch
torch.nn.modules.rnn.weakref = types.SimpleNamespace(ref=lambda weight: lambda: weight)
torch.backends.cudnn.enabled = False
decompositions = torch._decomp.decomposition_table
torch.nn.modules.rnn._VF = types.SimpleNamespace(
    gru=decompositions[torch.ops.aten.gru.input], lstm=decompositions[torch.ops.aten.lstm.input]
)
"""
DISABLE_CUDNN = """
import torch

torch.backends.cudnn.enabled = False
"""
CHECK_DEVICE_USE = """
import torch
from wmir.models.grounder import Grounder
from wmir.models.feature_cache import FeatureCache
from wmir.settings import ModelSettings

class StubModel(Grounder):
    def answer(self, pixels, phrases):
        raise NotImplementedError

StubModel(ModelSettings(precision="fp32"), [torch.device("cuda", 0)], "instance")
assert not torch.backends.cuda.cudnn_sdp_enabled()
assert not torch.backends.cudnn.allow_tf32

batch_sizes = []
cache = FeatureCache(lambda pixels: batch_sizes.append(len(pixels)) or 2 * pixels, max_bytes=1e9)
images = torch.rand(6, 3, 8, 8).to("cuda:0")
for batch in (images[:4], images[1:]):
    assert torch.equal(cache(batch).cpu(), 2 * batch.cpu())
assert batch_sizes == [4, 2], batch_sizes
"""


def run_program(shared, program, *arguments):
    """The simulator patches torch irreversibly, so it needs a separate process, which skips torch's teardown."""
    environment = os.environ | {"PYTHONPATH": f"{shared}{os.pathsep}{PROJECT_ROOT}", "HF_HUB_OFFLINE": "1"}
    completed = subprocess.run(
        [sys.executable, "-c", f"import os, pretend_gpu\n{program}\nos._exit(0)", *arguments],
        env=environment,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024)),
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert completed.returncode == 0, completed.stderr


def run_commands(shared, commands):
    run_program(shared, RUN_COMMANDS, json.dumps(commands))


def read_metrics(directory):
    return json.loads((directory / "metrics.json").read_text())


@pytest.mark.slow
def test_all_families_train_and_match_cpu_evaluation(shared, models, homes, tmp_path):
    commands = []
    for family, model in models.items():
        flags = [f"--model.{option}={value}" for option, value in vars(model).items() if value is not None]
        flags += [f"--data.root={homes}", "--data.limit=8", "--model.max_boxes=1", "--zoom=refine", "--workers=2"]
        for device in ("cpu", "cuda"):
            commands.append(["evaluate", *flags, f"--accelerator={device}", f"--out={tmp_path / family / device}"])
        for precision, adapts_vision in (("bf16", False), ("fp16", True)):
            options = [f"--model.precision={precision}", f"--lora.vision={adapts_vision}", "--train.steps=2"]
            commands.append(["train", *flags, *options, f"--out={tmp_path / family / precision}"])
    run_commands(shared, commands)

    for family in models:
        cpu_metrics, gpu_metrics = (read_metrics(tmp_path / family / device) for device in ("cpu", "cuda"))
        assert gpu_metrics["mean_iou"] == pytest.approx(cpu_metrics["mean_iou"], abs=1e-4)
        for precision in ("bf16", "fp16"):
            model = read_metrics(tmp_path / family / precision / "test/adapter")["model"]
            assert (model["device"], model["precision"]) == ("cuda (pretend)", precision)


@pytest.mark.extended
def test_published_smolvlm_trains_and_evaluates(shared, tmp_path):
    """In float32, because a CPU without native bf16 takes minutes per image in that precision."""
    snapshot_download(StockGrounder.defaults["pretrained"], ignore_patterns=["onnx/*"])
    data_flags = ["--data.root=sample", "--data.limit=2", "--model.precision=fp32", "--model.max_boxes=1"]
    fit_flags = ["--zoom=none", "--train.steps=1", "--train.batch_size=1"]
    run_commands(shared, [["train", "--config=smolvlm", *data_flags, *fit_flags, f"--out={tmp_path}"]])
    metrics = read_metrics(tmp_path / "test/adapter")
    assert (metrics["rows"], metrics["model"]["device"]) == (2, "cuda (pretend)")


@pytest.mark.slow
def test_cuda_options_are_set_and_cache_misses_run_as_one_batch(shared):
    run_program(shared, CHECK_DEVICE_USE)


@pytest.mark.extended
def test_3000_images_load_in_four_workers_within_the_descriptor_limit(shared, tiny_detector, tmp_path):
    data = write_table(tmp_path / "data", [(f"{index}.png", "mug", 0, 0, 9, 9) for index in range(3000)])
    flags = [f"--model.{option}={value}" for option, value in vars(tiny_detector).items() if value is not None]
    flags += [f"--data.root={data.root}", f"--data.box_format={data.box_format}", "--workers=4", "--batch_size=300"]
    run_commands(shared, [["evaluate", *flags, "--model.precision=fp32", f"--out={tmp_path / 'run'}"]])
    assert read_metrics(tmp_path / "run")["images"] == 3000


@pytest.mark.slow
def test_question_models_train_and_match_cpu_evaluation(shared, tiny_transformers, tmp_path):
    table = questions.write_colour_questions(tmp_path / "data")
    network_flags = ["--config=questions", "--model.image_size=64", "--model.channels=8", "--model.text_width=8"]
    flags_by_model = {
        "backbone": [*network_flags, f"--model.pretrained={questions.save_backbone(tmp_path / 'resnet')}"],
        "pixels": [*network_flags, "--model.pretrained=null", "--model.panels=2", "--model.text_encoder=lstm"],
        "vlm": ["--config=questions-vlm", f"--model.pretrained={tiny_transformers.pretrained}", "--model.max_tokens=2"],
    }
    commands = []
    for name, flags in flags_by_model.items():
        common_flags = [f"--data.root={table}", "--data.limit=8", "--model.precision=fp32"]
        commands.append(["train", *flags, *common_flags, "--train.steps=2", f"--out={tmp_path / name}"])
        for device in ("cpu", "cuda"):
            checkpoint_flags = [f"--checkpoint={tmp_path / name}", f"--out={tmp_path / f'{name}-{device}'}"]
            commands.append(["evaluate", *common_flags, *checkpoint_flags, f"--accelerator={device}"])
    run_program(shared, SUPPORT_RECURRENT_LAYERS + RUN_COMMANDS, json.dumps(commands))
    for name in flags_by_model:
        assert read_metrics(tmp_path / f"{name}-cuda")["model"]["device"].startswith("cuda")
        assert (tmp_path / f"{name}-cuda/results.csv").read_text() == (tmp_path / f"{name}-cpu/results.csv").read_text()


@pytest.mark.slow
def test_placement_network_trains_and_matches_cpu_evaluation(shared, tiny_detector, tmp_path):
    data_flag = f"--data.root={placement.write_placements(tmp_path / 'data', 4)}"
    flags = ["--config=placement", f"--model.pretrained={tiny_detector.pretrained}", "--model.image_size=32"]
    commands = [["train", *flags, data_flag, "--train.steps=2", f"--out={tmp_path / 'network'}"]]
    for device in ("cpu", "cuda"):
        flags = [f"--checkpoint={tmp_path / 'network'}", f"--accelerator={device}", "--model.precision=fp32"]
        commands.append(["evaluate", *flags, data_flag, f"--out={tmp_path / device}"])
    run_program(shared, DISABLE_CUDNN + RUN_COMMANDS, json.dumps(commands))
    assert read_metrics(tmp_path / "cuda")["model"]["device"].startswith("cuda")
    assert read_metrics(tmp_path / "cuda")["rouge_l"] == read_metrics(tmp_path / "cpu")["rouge_l"] > 0
