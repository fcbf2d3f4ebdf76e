"""One scenario for every model that ships with a config: answer, zoom, resume and, where it can, train and merge."""

from dataclasses import replace

import pytest

from tests.support import detectors, stock
from tests.support.homes import write_synthetic_homes
from wmir.errors import WmirError
from wmir.evaluation import evaluate
from wmir.merging import merge
from wmir.models.wrappers import GuardWrapper
from wmir.settings import (
    DataSettings,
    EvaluateSettings,
    FitSettings,
    LoraSettings,
    MergeSettings,
    ModelSettings,
    TrainSettings,
)
from wmir.training import train

STOCK_ARCHITECTURES = ["qwen3_vl", "qwen2_5_vl", "paligemma", "florence2"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["kosmos2", "cogvlm", "detector", "transformers", *STOCK_ARCHITECTURES, *detectors.ARCHITECTURES]
)
def test_model_answers_zooms_resumes_trains_and_merges(name, models, tmp_path, monkeypatch):
    if name in STOCK_ARCHITECTURES:
        model = replace(stock.save_stock_model(tmp_path / "model", name), dialect=None, max_tokens=6)
    elif name in detectors.ARCHITECTURES:
        model = detectors.save_detector(tmp_path / "model", name, models["detector"].phrase_encoder)
    else:
        model = models[name]
    model = replace(model, precision="fp32")
    data = DataSettings(str(write_synthetic_homes(tmp_path / "homes", homes=3, frames=1)))

    def read_answers(run_name, **options):
        settings = replace(EvaluateSettings(model, data, "tiles", accelerator="cpu", batch_size=1), **options)
        run = evaluate(replace(settings, out=str(tmp_path / run_name)))
        assert run.record["passes_per_image"] == 5
        return (run.folder / "answers.jsonl").read_text(), run.rows

    expected, _ = read_answers("uninterrupted")
    answer, call_numbers = GuardWrapper.answer, iter(range(999))

    def interrupt_answer(*arguments):
        if next(call_numbers) == 7:
            raise KeyboardInterrupt
        return answer(*arguments)

    monkeypatch.setattr(GuardWrapper, "answer", interrupt_answer)
    with pytest.raises(KeyboardInterrupt):
        read_answers("resumed")
    assert read_answers("resumed")[0] == expected

    fit = FitSettings(steps=2, learning_rate=1e-2)
    settings = TrainSettings(
        model, data, "tiles", accelerator="cpu", out=str(tmp_path / "lora"), lora=LoraSettings(rank=2), train=fit
    )
    if name in detectors.ARCHITECTURES:
        with pytest.raises(WmirError, match=r"cannot be trained|only DETR"):
            train(settings)
        return
    result = train(settings)
    merged = merge(MergeSettings(settings.out, str(tmp_path / "merged")))
    merged_model = ModelSettings(pretrained=str(merged), precision="fp32", max_boxes=model.max_boxes)
    _, rows = read_answers("merged-run", model=merged_model)
    assert rows["text"].tolist() == result.adapter.rows["text"].tolist()
    assert rows["iou"].tolist() == pytest.approx(result.adapter.rows["iou"].tolist(), abs=1e-3)
