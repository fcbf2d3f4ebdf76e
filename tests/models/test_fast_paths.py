"""Performance optimizations match their reference implementations."""

import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention

from tests.support import tiny
from tests.support.homes import create_image
from tests.support.language import RecordingDecoder, compute_unpacked_cogvlm_logits, generate_tokens
from wmir.answers import Target
from wmir.models import onednn
from wmir.models.attention import compute_attention
from wmir.models.batching import plan_batches
from wmir.models.dropout import Dropout
from wmir.models.lora import Adapter
from wmir.settings import LoraSettings

IMAGES = [create_image(0), create_image(1, (131, 57))]
PHRASES = [["Mug", "Mug on the Dining Table", "Chair"], ["Desk"]]


@pytest.fixture
def no_min_weight_size(monkeypatch):
    monkeypatch.setattr(onednn, "_MIN_WEIGHT_SIZE", 1)


def list_prepacked_layers(grounder):
    names = [name for name, layer in grounder.network.named_modules() if isinstance(layer, onednn.PrepackedLinear)]
    features = torch.cpu.get_capabilities()
    if not names and not features.get("avx2" if grounder.dtype == torch.float32 else "avx512_bf16"):
        pytest.skip("this CPU has no kernel for prepacked weights")
    return names


def assert_near(actual, expected, tolerance):
    """In bf16, two kernels may round differently, and the tiny models' large weights magnify that."""
    assert (actual - expected).norm() < tolerance * expected.norm()


def compute_first_logits(grounder):
    original_decoder = grounder.decoder
    grounder.decoder = recording = RecordingDecoder(original_decoder, grounder.head)
    queries = generate_tokens(grounder, IMAGES, PHRASES)
    grounder.decoder = original_decoder
    return torch.stack([recording.get_logits(query)[0] for query in queries]).float()


@pytest.mark.usefixtures("no_min_weight_size")
@pytest.mark.parametrize("family", ["kosmos2", "cogvlm"])
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("bf16", 0.15)])
def test_prepacked_weights_preserve_logits_with_adapter(request, family, precision, tolerance):
    grounder = tiny.load_grounder(request.getfixturevalue(f"tiny_{family}"), precision=precision, max_boxes=1)
    adapter = Adapter.create(grounder, LoraSettings(rank=2, vision=True), [])
    adapter.set_weights({name: torch.randn_like(weight) / 10 for name, weight in adapter.get_weights().items()})
    expected = compute_first_logits(grounder)
    grounder.prepare_for_inference()
    assert len(list_prepacked_layers(grounder)) > 20
    assert_near(compute_first_logits(grounder), expected, tolerance)


@pytest.mark.usefixtures("no_min_weight_size")
@pytest.mark.parametrize("family", ["kosmos2", "cogvlm"])
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("bf16", 0.15)])
def test_prepacked_vision_encoder_preserves_gradients(request, family, precision, tolerance):
    results = []
    for frozen in (False, True):
        grounder = tiny.load_grounder(request.getfixturevalue(f"tiny_{family}"), precision=precision)
        if frozen:
            grounder.prepare_frozen_encoder()
            assert len(list_prepacked_layers(grounder)) >= 8
        torch.manual_seed(0)
        adapter = Adapter.create(grounder, LoraSettings(rank=2), [])
        adapter.set_training(True)
        with torch.autocast("cpu", torch.bfloat16, enabled=precision == "bf16"):
            loss = grounder.loss([grounder.preprocess(IMAGES[0])], [{"Mug": [Target((0.1, 0.2, 0.5, 0.9), "Mug")]}])
        gradients = torch.autograd.grad(loss, adapter.get_parameter_groups()["body"])
        results.append(torch.cat([gradient.flatten() for gradient in gradients]))
    assert_near(*results, tolerance)


@pytest.mark.parametrize(
    "phrases", [[["Mug", "Mug on the Desk"], ["Mug on the Dining Table"]], [["Mug", "Chair"], ["Desk"]], [["a"], ["a"]]]
)
def test_packed_logits_equal_unpacked_for_any_common_prefix(tiny_cogvlm, phrases):
    grounder = tiny.load_grounder(tiny_cogvlm, template="{phrase}", max_tokens=3)
    grounder.decoder = recording = RecordingDecoder(grounder.decoder, grounder.head)
    for query in generate_tokens(grounder, IMAGES, phrases):
        expected = compute_unpacked_cogvlm_logits(grounder, IMAGES[query.image_index], query)
        torch.testing.assert_close(recording.get_logits(query), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("tokens", [9, 600])
@pytest.mark.parametrize("causal", [False, True])
def test_attention_output_and_gradients_match_torch(tokens, causal):
    torch.manual_seed(0)
    inputs = torch.randn(3, 2, tokens, 2, 4, dtype=torch.float64, requires_grad=True)
    mask = None if causal else torch.rand(2, 1, tokens, tokens).round().double().log().index_fill(3, torch.tensor(0), 0)
    actual = compute_attention(*inputs.transpose(2, 3), mask, causal)
    expected = scaled_dot_product_attention(*inputs.transpose(2, 3), mask, is_causal=causal)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(*(torch.autograd.grad(output.square().sum(), inputs) for output in (actual, expected)))


@pytest.mark.parametrize("rate", [0.05, 0.5])
def test_dropout_preserves_mean_and_uses_torch_seed(rate):
    dropout, ones = Dropout(rate), torch.ones(999, 1001)
    torch.manual_seed(3)
    first, second = dropout(ones), dropout(ones)
    assert first.unique().tolist() == pytest.approx([0, 1 / (1 - rate)], rel=1e-4)
    assert (first == 0).float().mean() == pytest.approx(rate, abs=0.002)
    assert (first + second == 0).float().mean() == pytest.approx(rate**2, abs=0.002)
    torch.manual_seed(3)
    assert dropout(ones).equal(first)
    assert dropout.eval()(ones).equal(ones)


def test_batches_group_images_of_similar_cost():
    queries = {name: dict.fromkeys("abcd"[:count], 1) for name, count in {"p": 1, "q": 4, "r": 1, "s": 3}.items()}
    assert [list(batch) for batch in plan_batches(queries, len, 7)] == [["q", "s"], ["p", "r"]]


def test_first_batches_have_representative_cost():
    queries = {str(count): dict.fromkeys(map(str, range(count)), 1) for count in range(1, 101)}
    sizes = [len(prompts) for batch in plan_batches(queries, len, 1) for prompts in batch.values()]
    assert (sizes[0], sorted(sizes)) == (100, list(range(1, 101)))
    assert sum(sizes[:20]) / 20 == pytest.approx(50, abs=5)
