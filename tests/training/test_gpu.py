"""Every family on a real CUDA device."""

from dataclasses import replace

import pandas as pd
import pytest
import torch

from wmir.evaluation import evaluate
from wmir.settings import DataSettings, EvaluateSettings
from wmir.training import train

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")]

LANGUAGE_FAMILIES = ["kosmos2", "cogvlm", "transformers"]
FAMILIES = [*LANGUAGE_FAMILIES, "detector"]


@pytest.mark.parametrize("family", FAMILIES)
def test_float32_ious_equal_those_on_the_cpu(models, family, homes, tmp_path):
    settings = EvaluateSettings(models[family], DataSettings(root=str(homes)), zoom="refine")
    cpu_run = evaluate(replace(settings, accelerator="cpu", out=str(tmp_path / "cpu")))
    gpu_run = evaluate(replace(settings, accelerator="cuda", out=str(tmp_path / "gpu")))
    assert gpu_run.metrics["model"]["device"].startswith("cuda")
    assert gpu_run.rows["iou"].tolist() == pytest.approx(cpu_run.rows["iou"].tolist(), abs=1e-4)


@pytest.mark.parametrize(
    ("family", "precision", "quantization"),
    [
        *((family, precision, None) for family in FAMILIES for precision in ("bf16", "fp16")),
        *((family, "bf16", quantization) for family in LANGUAGE_FAMILIES for quantization in ("4bit", "8bit")),
    ],
)
def test_mixed_precision_training_lowers_the_loss(settings, models, family, precision, quantization):
    model = replace(models[family], precision=precision, quantization=quantization)
    fit_settings = replace(settings.train, epochs=12, validate_every=12, patience=None)
    result = train(replace(settings, model=model, train=fit_settings, accelerator="cuda"))
    losses = pd.read_csv(result.directory / "history.csv")["train/loss"].dropna()
    assert losses.iloc[-1] < losses.iloc[0]
    assert result.adapter.metrics["model"]["device"].startswith("cuda")
