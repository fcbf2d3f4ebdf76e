"""The question network against separate plain implementations of its formulas."""

import math

import pytest
import torch
from PIL import Image
from torch.nn import functional

from tests.support.questions import build_model_settings, save_backbone
from wmir.data.questions.words import Label
from wmir.errors import WmirError
from wmir.models.questions.encoders import TextEncoder
from wmir.models.questions.losses import compute_loss_terms
from wmir.models.questions.memory import KeyValueMemory
from wmir.models.questions.network import PARTS, QuestionBatch
from wmir.models.questions.vocabulary import Vocabulary
from wmir.models.registry import resolve_model
from wmir.models.scratch import FullWeights

TARGETS = [
    {"What is the mug on?": Label("desk"), "Is there a book on the old bed?": Label("yes")},
    {"How many mugs?": Label("2")},
]


def create_model(**options):
    torch.manual_seed(0)
    model = resolve_model(build_model_settings(**options), task="questions").load(torch.device("cpu"))
    FullWeights.create(model, [pair for targets in TARGETS for pair in targets.items()])
    model.adapter.set_training(True)
    for _ in range(10):  # gives the normalizations realistic statistics
        model.loss(create_pixels(model), TARGETS)
    model.adapter.set_training(False)
    return model


def create_pixels(model):
    return [model.preprocess(Image.effect_noise((120, 40), 80).convert("RGB")) for _ in TARGETS]


def test_losses_equal_their_definitions():
    logits, labels = 4 * torch.randn(20, 5), torch.randint(5, (20,))
    for row, label, forward, reverse in zip(logits.tolist(), labels, *compute_loss_terms(logits, labels), strict=True):
        predicted = [math.exp(value) / sum(map(math.exp, row)) for value in row]
        one_hot = [float(index == label) for index in range(5)]
        pairs = list(zip(predicted, one_hot, strict=True))
        assert forward == pytest.approx(-sum(q * math.log(p) for p, q in pairs), abs=1e-5)
        assert reverse == pytest.approx(-sum(p * math.log(max(q, 1e-4)) for p, q in pairs), abs=1e-5)


def test_loss_adds_the_weighted_reverse_term():
    model = create_model()
    pixels = create_pixels(model)[:1]
    [[answer]] = model.answer(pixels, [["How many mugs?"]])
    expected = -answer.scores[0] + 0.5 * 9.2103 * (1 - math.exp(answer.scores[0]))
    assert model.loss(pixels, [{"How many mugs?": Label(answer.text, 0.5)}]).item() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("hop_count", [1, 3])
def test_memory_equals_a_loop_over_the_selected_slots(hop_count):
    keys, values = [[1, 2, 7], [3, 7, 0], [2, 4, 7]], [[5, 0], [5, 6], [1, 0]]
    questions = [[2, 7, 0], [3, 3, 1], [7, 6, 0], [0, 0, 0]]
    hashed_words = torch.tensor([0, 1, 1, 1, 1, 1, 1, 0]).bool()
    memory = KeyValueMemory(torch.tensor(keys), torch.tensor(values), hashed_words, 6, hop_count)
    torch.nn.init.normal_(memory.embedding.weight)

    def embed_words(ids):
        return sum((memory.embedding.weight[index] for index in ids if index), torch.zeros(6))

    for question, actual in zip(questions, memory(torch.tensor(questions)), strict=True):
        slots = [(key, value) for key, value in zip(keys, values, strict=True) if set(key) & set(question) - {0, 7}]
        state = embed_words(question)
        for hop in memory.hops:
            weights = [torch.exp(state @ embed_words(key)) for key, _ in slots]
            read = sum(w / sum(weights) * embed_words(value) for w, (_, value) in zip(weights, slots, strict=True))
            state = hop.weight @ (state + read)
        torch.testing.assert_close(actual, state)


def test_question_selects_the_slots_that_share_a_content_word():
    pairs = [(question, label.answer) for targets in TARGETS for question, label in targets.items()]
    vocabulary = Vocabulary([], [], []).extend(pairs)
    assert vocabulary.triples == [("mug", "on", "desk"), ("book", "on", "old bed")]
    memory = KeyValueMemory(*vocabulary.encode_memory(), 4, 1)
    ids = vocabulary.encode_question("Are the mugs on the bed?")[:, 1]
    assert memory.slots_by_word[ids].any(0).tolist() == [True, False]


@pytest.mark.parametrize("layer_type", ["gru", "lstm"])
def test_text_encoder_equals_torch_bidirectional_layer(layer_type):
    encoder = TextEncoder(9, layer_type, 10)
    reference = type(encoder.forward_layer)(200, 5, bidirectional=True)
    reversed_weights = {f"{name}_reverse": value for name, value in encoder.backward_layer.state_dict().items()}
    reference.load_state_dict(encoder.forward_layer.state_dict() | reversed_weights)
    ids, lengths = torch.randint(1, 9, (3, 6, 2)), torch.tensor([6, 1, 4])
    text = encoder(ids, lengths)
    for row, length in enumerate(lengths):
        embeddings = encoder.embedding(ids[row, :length]).mean(1)
        outputs, _ = reference(embeddings)
        states = outputs + encoder.shortcut(embeddings)
        torch.testing.assert_close(text.states[row, text.mask[row]], states)
        torch.testing.assert_close(text.summary[row], torch.cat([outputs[-1, :5], outputs[0, 5:]]) + states.mean(0))


def test_network_equals_the_published_equations():
    network = create_model(image_size=60).network
    features, ids = torch.randn(1, 1, 60, 60, 3), torch.tensor([[[3, 3], [5, 4], [7, 7]]])
    logits, attention = network(features, QuestionBatch(ids, torch.tensor([3]), torch.tensor([0])))

    def project_with_coordinates(layer, maps):
        axis = torch.tensor([-1.0, 0, 1])
        inputs = torch.cat([maps, torch.stack([axis[:, None].expand(3, 3), axis.expand(3, 3)])[None]], 1)
        weight = torch.cat([layer.weight, layer.coordinate_weight.T[:, :, None, None]], 1)
        return functional.conv2d(inputs, weight, layer.bias)

    [states], _, [question] = network.text_encoder(ids, torch.tensor([3]))
    question = network.standardizations[0](question[None])[0]
    maps, pooled = network.stem(features[0].permute(0, 3, 1, 2)), []
    for index, step in enumerate(network.steps):
        gamma, beta = step.film(question).view(2, -1, 1, 1)
        x = project_with_coordinates(step.projection, maps).relu()
        maps = x + ((1 + gamma) * step.normalization(step.convolution(x)) + beta).relu()
        [projected] = network.key_normalizations[index](project_with_coordinates(network.key_projection, maps)).relu()
        key = projected.amax((1, 2))
        pooled += [key, projected.mean((1, 2))]
        weights = ((states * key) @ network.attentions[index].score.weight[0]).softmax(0)
        torch.testing.assert_close(attention[index][0], weights)
        question = network.standardizations[index + 1](weights[None] @ states)[0]
    question = network.gate.layers(torch.cat([question, network.memory(ids[:, :, 1])[0]])) * question
    torch.testing.assert_close(logits[0], network.answer_layer(torch.cat(pooled)[None, None], question[None])[0])


@pytest.mark.parametrize("options", [{}, {"panels": 3}, {"steps": 1}])
@pytest.mark.parametrize("variant", PARTS)
def test_variant_uses_all_its_weights_and_answers_each_question_independently(variant, options):
    model = create_model(variant=variant, **options)
    pixels = create_pixels(model)
    model.loss(pixels, TARGETS).backward()
    assert [name for name, parameter in model.network.named_parameters() if parameter.grad is None] == []

    batched = model.answer(pixels, [list(targets) for targets in TARGETS])
    [[single]] = model.answer(pixels[1:], [list(TARGETS[1])])
    assert single.scores == pytest.approx(batched[1][0].scores, abs=1e-6)
    [[with_other_image]] = model.answer([torch.zeros_like(pixels[0])], [list(TARGETS[1])])
    assert (with_other_image.scores == single.scores) == (variant == "question_only")
    assert batched[0][0].scores != batched[0][1].scores
    step_count = model.settings.steps
    assert len(single.attention) == {"full": step_count, "no_memory": step_count, "cmm": step_count - 1}.get(variant, 0)
    assert hasattr(model.network, "memory") == (variant in ("full", "no_language_modulation"))


def test_answer_does_not_depend_on_the_order_of_panels():
    model = create_model(panels=3)
    pixels = create_pixels(model)[0]
    [first], [second] = model.answer([pixels, pixels[[2, 0, 1]]], [["How many mugs?"]] * 2)
    assert first.scores == pytest.approx(second.scores, abs=1e-6)


def test_answer_names_unknown_words():
    model = create_model()
    [[answer]] = model.answer(create_pixels(model)[:1], [["How many giraffes, books or beds?"]])
    assert answer.ignored == "giraffes or"
    assert [sum(weights) for weights in answer.attention] == pytest.approx([1, 1], abs=0.01)


def test_backbone_is_frozen_and_not_stored(tmp_path):
    model = create_model(pretrained=str(save_backbone(tmp_path)), image_size=64)
    assert model.vision_encoder(torch.stack(create_pixels(model))).shape == (2, 1, 4, 4, model.vision_encoder.width)
    assert not any(parameter.requires_grad for parameter in model.vision_encoder.parameters())
    assert not any("body" in name for name in model.adapter.get_weights())
    (tmp_path / "config.json").write_text("{}")
    with pytest.raises(WmirError, match="must be a timm model"):
        create_model(pretrained=str(tmp_path))
