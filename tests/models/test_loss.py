"""Targets, losses, and the weights that receive gradients."""

import re

import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from torchvision.ops import box_convert, box_iou
from transformers.models.kosmos2.processing_kosmos2 import patch_index_to_coordinate

from tests.support import tiny
from tests.support.homes import create_image
from tests.support.kosmos2 import ReferenceKosmos2
from tests.support.language import build_cogvlm_inputs
from wmir.answers import Target
from wmir.boxes import compute_iou
from wmir.models.cogvlm import codec as cogvlm
from wmir.models.feature_cache import FeatureCache
from wmir.models.kosmos2 import codec as kosmos2
from wmir.models.lora import Adapter
from wmir.settings import LoraSettings

IMAGES = [create_image(0), create_image(1, (131, 77))]
CHAIRS = [Target((0.0, 0.2, 0.3, 1.0), "Chair"), Target((0.5, 0.1, 0.9, 0.4), "Chair")]
TARGETS = [
    {"Mug on the Desk": [Target((0.4, 0.4, 0.41, 0.41), "Mug")], "Chair": CHAIRS},
    {"Desk": [Target((0.1, 0.5, 0.8, 0.9), "Desk")]},
]
LABELS = ["Chair", "Desk", "Mug"]
FAMILIES = ["kosmos2", "cogvlm", "detector", "transformers"]

EDGES = st.lists(
    st.one_of(st.integers(0, 600), st.sampled_from([0, 1, 300, 301, 599, 600])), min_size=2, max_size=2, unique=True
).map(sorted)
BOXES = st.tuples(EDGES, EDGES).map(
    lambda edges: (edges[0][0] / 600, edges[1][0] / 600, edges[0][1] / 600, edges[1][1] / 600)
)


@pytest.fixture(scope="module")
def all_kosmos2_boxes():
    pairs = [(a, b) for a in range(1024) for b in range(a, 1024) if b % 32 >= a % 32]
    return torch.tensor([patch_index_to_coordinate(a, b, 32) for a, b in pairs], dtype=torch.float64)


@given(box=BOXES)
def test_kosmos2_targets_maximize_iou_on_grid(all_kosmos2_boxes, box):
    [(decoded, _)] = kosmos2.read_boxes("".join(kosmos2.build_answer_tokens([box])))
    best = box_iou(all_kosmos2_boxes, torch.tensor([box], dtype=torch.float64)).max().item()
    assert compute_iou(decoded, box) == pytest.approx(best, abs=1e-9)


@given(st.lists(st.one_of(BOXES, st.just((0.9999, 0.0, 1.0, 0.0001))), min_size=1, max_size=3))
def test_cogvlm_targets_are_valid_and_within_tolerance(boxes):
    text = cogvlm.write_boxes(boxes)
    assert re.fullmatch(r"\[\[\d{3}([,;]\d{3})+\]\]", text)
    for box, (decoded, _) in zip(boxes, cogvlm.read_boxes(text), strict=True):
        assert decoded == pytest.approx(box, abs=0.002)
        assert decoded[0] < decoded[2]
        assert decoded[1] < decoded[3]


def load_adapted_grounder(request, family, lora=None, **options):
    """Return a grounder and an adapter with nonzero weights, so that every LoRA matrix receives a gradient."""
    grounder = tiny.load_grounder(request.getfixturevalue(f"tiny_{family}"), **options)
    grounder.prepare_for_training()
    torch.manual_seed(0)
    adapter = Adapter.create(grounder, lora or LoraSettings(rank=2, alpha=2, vision=True), LABELS)
    for parameter in adapter.get_parameter_groups()["body"]:
        parameter.data.normal_(std=0.05)
    return grounder, adapter


def compute_packed_loss(grounder):
    return grounder.loss([grounder.preprocess(image) for image in IMAGES], TARGETS)


def compute_gradients(loss, adapter):
    parameters = [parameter for group in adapter.get_parameter_groups().values() for parameter in group]
    return loss.detach(), torch.autograd.grad(loss, parameters)


def compute_sequence_loss(grounder, image, phrase, answer):
    """Return the summed loss of `answer`, computed with the network's `labels` argument."""
    if grounder.settings.family == "cogvlm":
        inputs = build_cogvlm_inputs(grounder, image, grounder.encode_prompt(phrase) + answer)
    else:
        inputs = ReferenceKosmos2(grounder.settings.pretrained, grounder.network).build_continued_inputs(
            image, phrase, answer
        )
    labels = inputs["input_ids"].clone()
    labels[:, : -len(answer)] = -100
    return grounder.network(**inputs, labels=labels).loss * len(answer)


@pytest.mark.parametrize("family", FAMILIES[:2])
def test_packed_loss_and_gradients_equal_unpacked(request, family):
    grounder, adapter = load_adapted_grounder(request, family)
    queries = [
        (image, phrase, grounder.answer_ids([target.box for target in targets]))
        for image, targets_by_prompt in zip(IMAGES, TARGETS, strict=True)
        for phrase, targets in targets_by_prompt.items()
    ]
    actual = compute_gradients(
        compute_packed_loss(grounder), adapter
    )  # first, because the reference disables packed attention
    unpacked = sum(compute_sequence_loss(grounder, *query) for query in queries) / sum(
        len(answer) for *_, answer in queries
    )
    torch.testing.assert_close(actual, compute_gradients(unpacked, adapter), atol=2e-5, rtol=1e-3)
    assert (
        grounder.tokenizer.decode(queries[1][2])
        == {
            "kosmos2": "<object><patch_index_0192><patch_index_1001></delimiter_of_multi_objects/>"
            "<patch_index_0111><patch_index_0412></object>",
            "cogvlm": "[[000,200,300,999;500,100,900,400]]</s>",
        }[family]
    )


def test_detector_loss_matches_transformers(request, tiny_detector):
    grounder, adapter = load_adapted_grounder(request, "detector")
    processor = transformers.AutoImageProcessor.from_pretrained(tiny_detector.pretrained)
    expected, decoder = 0, grounder.network.model.decoder
    layers = decoder.layers
    for image, targets_by_prompt in zip(IMAGES, TARGETS, strict=True):
        targets = [target for prompt_targets in targets_by_prompt.values() for target in prompt_targets]
        labels = {
            "class_labels": torch.tensor([LABELS.index(target.entity) for target in targets]),
            "boxes": box_convert(torch.tensor([target.box for target in targets]), "xyxy", "cxcywh"),
        }
        for depth in (1, 2):  # a layer's loss is that of the model truncated after it
            decoder.layers = layers[:depth]
            expected += (
                adapter.peft_model(**processor(images=image, return_tensors="pt"), labels=[labels]).loss.item() / 2
            )
    duplicated_targets = [TARGETS[0] | {"seat": CHAIRS}, TARGETS[1]]
    assert grounder.loss([grounder.preprocess(image) for image in IMAGES], duplicated_targets).item() == pytest.approx(
        expected, rel=1e-4
    )


@pytest.mark.parametrize("labels", [["Mug", "Chair"], ["Mug", "Chair", "Pen", "Bed", "Walk In Closet"]])
def test_new_head_is_initialized_from_nearest_labels(tiny_detector, labels):
    grounder = tiny.load_grounder(tiny_detector)
    before = grounder.network.class_labels_classifier.weight.detach().clone()
    grounder.set_labels(labels)
    after = grounder.network.class_labels_classifier.weight
    assert len(after) == max(len(tiny.LABELS), len(labels)) + 1
    assert torch.equal(after[[0, 1, -1]], before[[tiny.LABELS.index("mug"), tiny.LABELS.index("chair"), -1]])
    [answers] = grounder.answer([grounder.preprocess(IMAGES[0])], [[*labels, "the mug on the table"]])
    assert [answer.text for answer in answers] == [*labels, "Mug"]


@pytest.mark.parametrize(
    ("family", "part", "pattern", "count"),
    [
        ("kosmos2", "language", r"text_model\.model\.layers", 12),
        ("kosmos2", "projection", "image_to_text_projection", 5),
        ("kosmos2", "vision", "vision_model", 12),
        ("cogvlm", "language", "language_(expert|mlp)", 10),
        ("cogvlm", "projection", r"vision\.linear_proj", 4),
        ("cogvlm", "vision", r"vision\.transformer", 6),
        ("detector", "language", "coder|bbox_predictor", 35),
        ("detector", "projection", "input_projection", 1),
        ("detector", "vision", "backbone", 8),
    ],
)
def test_only_selected_modules_receive_gradients(request, family, part, pattern, count):
    switches = {name: name == part for name in ("language", "projection", "vision")}
    grounder, _ = load_adapted_grounder(request, family, LoraSettings(rank=2, **switches), precision="bf16")
    with torch.autocast("cpu", torch.bfloat16):
        compute_packed_loss(grounder).backward()
    trained = {name: weight for name, weight in grounder.network.named_parameters() if weight.requires_grad}
    assert all(weight.grad is not None and weight.dtype == torch.float32 for weight in trained.values())
    lora = [name for name in trained if "class_labels_classifier" not in name]
    assert all(re.search(f"({pattern}).*lora_[AB]", name) for name in lora)
    assert len(lora) == 2 * count


@pytest.mark.parametrize("family", FAMILIES)
def test_gradient_checkpointing_recomputes_and_preserves_gradients(request, family):
    results, calls = [], []
    for recompute in (False, True):
        grounder, adapter = load_adapted_grounder(request, family)
        adapter.set_training(True)
        if recompute:
            grounder.enable_gradient_checkpointing()
        calls.append([])
        for name, module in grounder.network.named_modules():
            if re.search(r"(model|coder)\.layers\.0\..*lora_dropout\.default$", name):
                module.register_forward_hook(lambda *_: calls[-1].append(1))
        torch.manual_seed(1)
        results.append(compute_gradients(compute_packed_loss(grounder), adapter))
    torch.testing.assert_close(*results)
    assert len(calls[1]) > len(calls[0])


@pytest.mark.parametrize("family", FAMILIES)
def test_feature_cache_encodes_each_image_once_and_preserves_gradients(request, family):
    grounder, adapter = load_adapted_grounder(request, family, LoraSettings(rank=2))
    expected, vision_encoder, runs = (
        compute_gradients(compute_packed_loss(grounder), adapter),
        grounder.vision_encoder,
        [],
    )
    for budget, total in ((1e9, 2), (0, 6)):
        grounder.vision_encoder = FeatureCache(
            lambda pixels: runs.append(len(pixels)) or vision_encoder(pixels), budget
        )
        for _ in range(2):
            torch.testing.assert_close(
                compute_gradients(compute_packed_loss(grounder), adapter), expected, atol=1e-4, rtol=1e-3
            )
        assert sum(runs) == total


@pytest.mark.parametrize("family", ["kosmos2", "cogvlm", "transformers"])
@pytest.mark.parametrize("quantization", ["4bit", "8bit"])
def test_qlora_gradients_are_unchanged_by_validation(request, family, quantization):
    results = []
    for validate in (False, True):
        grounder, adapter = load_adapted_grounder(
            request, family, quantization=quantization, precision="bf16", max_boxes=2
        )
        if validate:
            grounder.answer([grounder.preprocess(IMAGES[0])], [["Mug"]])
        with torch.autocast("cpu", torch.bfloat16):
            results.append(compute_gradients(compute_packed_loss(grounder), adapter))
    torch.testing.assert_close(*results, atol=0, rtol=0)
    assert all(gradient.any() for gradient in results[1][1])
