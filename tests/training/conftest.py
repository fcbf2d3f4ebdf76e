from dataclasses import replace

import pytest

from wmir.settings import DataSettings, FitSettings, LoraSettings, ModelSettings, TrainSettings


@pytest.fixture
def models(tiny_kosmos2, tiny_cogvlm, tiny_detector, tiny_transformers):
    models = {
        "kosmos2": ModelSettings(pretrained=str(tiny_kosmos2)),
        "cogvlm": replace(tiny_cogvlm, max_tokens=8),
        "detector": tiny_detector,
        "transformers": tiny_transformers,
    }
    return {family: replace(model, precision="fp32", max_boxes=3) for family, model in models.items()}


@pytest.fixture
def settings(models, homes, tmp_path):
    """Three epochs of three steps, each of two batches, with dropout and augmentation."""
    train = FitSettings(epochs=3, batch_size=2, accumulate=2, learning_rate=1e-2, save_every=1, prompts="entity,parent")
    return TrainSettings(
        models["kosmos2"],
        DataSettings(root=str(homes)),
        threshold=0.1,
        accelerator="cpu",
        out=str(tmp_path / "checkpoint"),
        lora=LoraSettings(rank=2, alpha=4, dropout=0.2),
        train=train,
    )
