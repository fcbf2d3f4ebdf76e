"""The published SmolVLM weights against unmodified transformers and peft, in float32."""

import re
from dataclasses import replace
from pathlib import Path

import peft
import pytest
import torch

from tests.support import tiny
from tests.support.stock import ReferenceModel
from wmir.data.benchmark import load_benchmark
from wmir.data.images import open_image
from wmir.grounding import Finder
from wmir.models.lora import Adapter
from wmir.settings import DataSettings, FitSettings, LoraSettings, ModelSettings, TrainSettings
from wmir.tasks.grounding.training_set import collect_targets
from wmir.training import train

SMOLVLM = ModelSettings(family="transformers", precision="fp32")


@pytest.fixture(scope="module")
def examples():
    """The sample's images, those with the most phrases first. Each has its entity, parent and lexical prompts."""
    benchmarks = [load_benchmark(DataSettings(prompt=prompt)) for prompt in ("entity", "parent", "lexical")]
    targets_by_image = {
        image: {
            phrase: sorted(targets)
            for targets_by_prompt in alternatives
            for phrase, targets in targets_by_prompt.items()
        }
        for image, alternatives in collect_targets(benchmarks).items()
    }
    images = sorted(targets_by_image, key=lambda image: -len(targets_by_image[image]))[:8]
    return [(open_image(benchmarks[0].source.image_directory / image), targets_by_image[image]) for image in images]


@pytest.mark.extended
def test_packed_answers_equal_generate_on_200_queries(examples):
    """Free decoding of prose, since the base model writes nearly the same box for every phrase."""
    grounder = tiny.load_grounder(SMOLVLM, "study", template="In a few words, describe the {phrase}.", max_tokens=13)
    reference = ReferenceModel(grounder.settings)
    phrases = [list(targets)[:28] for _, targets in examples]
    answers = grounder.answer([grounder.preprocess(image) for image, _ in examples], phrases)
    texts = [answer.text.removesuffix("<end_of_utterance>").strip() for batch in answers for answer in batch]
    expected_texts = [
        text
        for (image, _), image_phrases in zip(examples, phrases, strict=True)
        for text in reference.generate_texts(image, image_phrases, max_tokens=13)
    ]
    assert texts == expected_texts
    assert len(texts) >= 200
    assert len(set(texts)) >= 100


@pytest.mark.slow
def test_packed_loss_and_gradients_equal_unpacked(examples):
    grounder = tiny.load_grounder(SMOLVLM)
    torch.manual_seed(0)
    adapter = Adapter.create(grounder, LoraSettings(), [])
    for parameter in adapter.get_parameter_groups()["body"]:
        parameter.data.normal_(std=0.01)
    reference = ReferenceModel(grounder.settings)
    reference.network = peft.get_peft_model(reference.network, adapter.config).eval()
    peft.set_peft_model_state_dict(reference.network, adapter.get_weights())

    images = [image for image, _ in examples[:2]]
    batch_targets = [dict(list(examples[0][1].items())[:2]), {"Giraffe": [], **dict(list(examples[1][1].items())[:1])}]
    parameters, reference_parameters = (
        [parameter for parameter in network.parameters() if parameter.requires_grad]
        for network in (grounder.network, reference.network)
    )
    loss = grounder.loss([grounder.preprocess(image) for image in images], batch_targets)
    gradient = torch.cat([part.flatten() for part in torch.autograd.grad(loss, parameters)])

    loss_sum, gradient_sum, token_count = 0.0, 0.0, 0
    for image, targets_by_prompt in zip(images, batch_targets, strict=True):
        for phrase, targets in targets_by_prompt.items():
            answer_tokens = grounder.encode_target(targets)
            query_loss = reference.compute_loss(reference.network, image, phrase, answer_tokens)
            loss_sum += query_loss.item()
            gradient_sum += torch.cat(
                [part.flatten() for part in torch.autograd.grad(query_loss, reference_parameters)]
            )
            token_count += len(answer_tokens)
    assert loss.item() == pytest.approx(loss_sum / token_count, rel=1e-4)
    assert (gradient - gradient_sum / token_count).norm() < 1e-3 * gradient.norm()


@pytest.mark.slow
def test_documented_peft_snippet_matches_finder_boxes(examples, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = DataSettings(root="sample", split="all", limit=3)
    fit_settings = FitSettings(steps=8, batch_size=1, learning_rate=1e-3, flip=False, validate_every=8, absent=1)
    train(TrainSettings(replace(SMOLVLM, max_boxes=2), data, train=fit_settings, out="checkpoints/lora"))

    page = (Path(__file__).parents[2] / "docs/smolvlm.md").read_text()
    [code] = re.findall(r"```python\n(# standalone_smolvlm\.py.*?)```", page, re.DOTALL)
    namespace = {"__name__": "standalone_smolvlm"}
    exec(code, namespace)
    image, targets = examples[0]
    image = image.crop((0, 0, 600, 480))
    answers = Finder(SMOLVLM, "checkpoints/lora", accelerator="cpu").find(image, *list(targets)[:3])
    for phrase, answer in answers.items():
        assert namespace["find_boxes"](image, phrase) == list(answer.boxes)
    assert any(answer.boxes and answer.text != "[00,00,01,01]" for answer in answers.values())
