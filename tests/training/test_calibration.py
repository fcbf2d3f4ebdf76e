import json
import math

import pytest
import torch
from PIL import Image

from tests.support.coco import write_coco
from wmir.answers import Answer
from wmir.grounding import Finder
from wmir.models.grounder import Grounder
from wmir.models.registry import FAMILIES
from wmir.runs.journal import read_answers
from wmir.settings import DataSettings, FitSettings, ModelSettings, TrainSettings
from wmir.training import train

CLASS_COUNT = 12
IMAGE_COUNT = 200


class Underconfident(Grounder):
    """Reads the class from a pixel. Present objects get a probability of 0.3, and absent ones up to 0.2."""

    lora_targets = {"language": "0"}  # noqa: RUF012
    batch_budget = 64

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.network = torch.nn.Sequential(torch.nn.Linear(1, 1))

    def answer(self, images, phrases):
        return [
            [self.answer_phrase(image, phrase) for phrase in texts]
            for image, texts in zip(images, phrases, strict=True)
        ]

    def answer_phrase(self, image, phrase):
        image_index = image.getpixel((0, 0))[0]
        is_present = int(phrase) == image_index % CLASS_COUNT
        probability = 0.3 if is_present else 0.2 * (1 + image_index * CLASS_COUNT + int(phrase)) / 2401
        return Answer("", ((0.1, 0.1, 0.4, 0.4),), (math.log(probability),))

    def loss(self, images, targets):
        return self.network(torch.ones(1)).square().sum()


def test_training_stores_the_threshold_for_two_percent_of_false_alarms_on_validation_data(tmp_path, monkeypatch):
    monkeypatch.setitem(FAMILIES, "underconfident", Underconfident)
    annotations = [(index, str(index % CLASS_COUNT), [10, 10, 30, 30]) for index in range(IMAGE_COUNT)]
    path = write_coco(tmp_path / "data", [f"{index}.png" for index in range(IMAGE_COUNT)], annotations)
    for index in range(IMAGE_COUNT):
        image = Image.open(path.with_name(f"{index}.png"))
        image.putpixel((0, 0), (index, 0, 0))
        image.save(path.with_name(f"{index}.png"))
    model, data = ModelSettings("underconfident"), DataSettings(str(path), absent=5)
    result = train(TrainSettings(model, data, out=str(tmp_path / "out"), train=FitSettings(steps=1)))

    answers = dict(read_answers(result.directory / "test/calibration/answers.jsonl"))
    assert {query.image for query in answers}.isdisjoint(result.adapter.rows["image"])
    absent = sorted(math.exp(answer.scores[0]) for answer in answers.values() if answer.scores[0] < math.log(0.25))
    calibration = json.loads((result.directory / "checkpoint.json").read_text())["calibration"]
    assert (calibration["queries"], calibration["recall"]) == (300, 1)
    assert calibration["threshold"] == pytest.approx(absent[-7])

    assert (result.base.metrics["absent"]["recall"], result.adapter.metrics["absent"]["recall"]) == (0, 1)
    for finder, box_counts in ((Finder(result.directory), [1, 0]), (Finder(model), [0, 0])):
        assert [len(answer.boxes) for answer in finder.find(path.with_name("3.png"), "3", "4").values()] == box_counts
