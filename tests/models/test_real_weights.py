"""`make check-weights`. WMIR_KOSMOS2 and WMIR_COGVLM name directories to use instead of the hub's checkpoints."""

import gc
import os

import pytest
import torch
from transformers import Kosmos2ForConditionalGeneration

from tests.support import tiny
from tests.support.kosmos2 import ReferenceKosmos2, assert_packed_equals_reference
from tests.support.language import compute_unpacked_cogvlm_logits, generate_tokens
from wmir.data.benchmark import load_benchmark
from wmir.data.images import open_image
from wmir.evaluation import evaluate
from wmir.hardware import select_accelerator
from wmir.models.cogvlm.grounder import CogVLM
from wmir.models.kosmos2.grounder import Kosmos2
from wmir.models.registry import resolve_model
from wmir.settings import DataSettings, EvaluateSettings, FitSettings, ModelSettings, TrainSettings
from wmir.training import train

pytestmark = pytest.mark.real_weights

KOSMOS2 = os.environ.get("WMIR_KOSMOS2", Kosmos2.defaults["pretrained"])
COGVLM = ModelSettings(
    pretrained=os.environ.get("WMIR_COGVLM", CogVLM.defaults["pretrained"]),
    quantization=os.environ.get("WMIR_QUANTIZATION"),
)
LARGE_FURNITURE = DataSettings(entities="Sofa,Bed,Dining Table,Fridge,Arm Chair", min_size=0.05)


both_models = pytest.mark.parametrize("model", [ModelSettings(pretrained=KOSMOS2), COGVLM], ids=["kosmos2", "cogvlm"])


@pytest.fixture(autouse=True)
def _release_model_memory():
    gc.collect()
    torch.cuda.empty_cache()


@pytest.fixture(scope="module")
def sample_queries():
    """Two of the sample's images, with two phrases each."""
    benchmark = load_benchmark(DataSettings(min_size=0.02))
    queries = [(image, list(prompts)[:2]) for image, prompts in benchmark.queries().items() if len(prompts) > 1][:2]
    return [open_image(benchmark.source.image_directory / image) for image, _ in queries], [
        image_phrases for _, image_phrases in queries
    ]


def test_kosmos2_packed_equals_transformers(sample_queries):
    grounder = tiny.load_grounder(KOSMOS2, max_boxes=3)
    reference = ReferenceKosmos2(KOSMOS2, Kosmos2ForConditionalGeneration.from_pretrained(KOSMOS2, dtype=torch.float32))
    assert_packed_equals_reference(grounder, reference, *sample_queries, tolerance=2e-3)


def test_kosmos2_free_decoding_equals_generate(sample_queries):
    images, phrases = sample_queries
    grounder = tiny.load_grounder(KOSMOS2, "study")
    packed = [query.tokens for query in generate_tokens(grounder, images, phrases)]
    reference = ReferenceKosmos2(KOSMOS2, grounder.network)
    assert packed == [
        reference.generate_tokens(image, phrase)
        for image, image_phrases in zip(images, phrases, strict=True)
        for phrase in image_phrases
    ]


def test_cogvlm_packed_tokens_match_unpacked_logits(sample_queries):
    """Float32 needs 70 GB, so rounding is tolerated: each token's unpacked logit is within 0.5 of the maximum."""
    accelerator = select_accelerator("auto", 1)
    grounder = resolve_model(COGVLM, accelerator).load(torch.device(accelerator))
    for query in generate_tokens(grounder, *sample_queries):
        logits = compute_unpacked_cogvlm_logits(grounder, sample_queries[0][query.image_index], query)
        logit_gaps = logits.max(-1).values - logits[range(len(query.tokens)), query.tokens]
        assert logit_gaps.max() <= 0.5


@both_models
def test_model_localizes_large_furniture(model, tmp_path):
    """The study's Kosmos-2 found 71% of sofas of every size. A broken prompt or codec finds almost none."""
    run = evaluate(EvaluateSettings(model, LARGE_FURNITURE, out=str(tmp_path)))
    assert run.metrics["match_rate"] >= 0.4


@both_models
def test_training_overfits_small_dataset(model, tmp_path):
    data = DataSettings(root="sample", split="all", min_size=0.01, limit=12)
    fit_settings = FitSettings(
        steps=60, batch_size=1, learning_rate=5e-4, flip=False, validate_every=30, gradient_checkpointing=True
    )
    history = train(TrainSettings(model, data, train=fit_settings, out=str(tmp_path))).history
    assert history.steps[history.find_best_step()]["validation/match_rate"] >= 0.9
    assert history.steps[60]["train/loss"] < history.steps[10]["train/loss"] / 2
