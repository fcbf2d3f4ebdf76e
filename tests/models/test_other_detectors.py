"""OWLv2, Grounding DINO and RT-DETR against transformers' post-processing, on tiny random models."""

import math

import pytest
import torch
import transformers

from tests.support import detectors, tiny
from tests.support.homes import create_image
from wmir.errors import WmirError

IMAGE = create_image(0, (120, 80))
PHRASES = ["Mug", "dining table"]


@torch.no_grad()
def detect_objects(directory, architecture, phrase):
    """Return the probabilities and pixel boxes of all proposals for `phrase` alone."""
    processor = transformers.AutoProcessor.from_pretrained(directory)
    options = {"threshold": 0, "target_sizes": [IMAGE.size[::-1]]}
    if architecture == "rt_detr":
        network = transformers.AutoModelForObjectDetection.from_pretrained(directory)
        [result] = processor.post_process_object_detection(network(**processor(IMAGE, return_tensors="pt")), **options)
        is_selected = result["labels"] == ["chair", "mug", "dining table"].index(phrase.lower())
        return result["scores"][is_selected], result["boxes"][is_selected]
    network = transformers.AutoModelForZeroShotObjectDetection.from_pretrained(directory)
    text = [[phrase]] if architecture == "owlv2" else f"{phrase.lower()}."
    outputs = network(**processor(text=text, images=IMAGE, return_tensors="pt"))
    [result] = processor.post_process_grounded_object_detection(outputs, **options)
    return result["scores"], result["boxes"]


@pytest.mark.parametrize("architecture", detectors.ARCHITECTURES)
def test_best_box_equals_transformers_post_processing(architecture, tiny_detector, tmp_path):
    grounder = tiny.load_grounder(detectors.save_detector(tmp_path, architecture, tiny_detector.phrase_encoder))
    [answers] = grounder.answer([grounder.preprocess(IMAGE)], [PHRASES])
    size, compared_count = torch.tensor(IMAGE.size * 2), 0
    for phrase, answer in zip(PHRASES, answers, strict=True):
        scores, boxes = detect_objects(tmp_path, architecture, phrase)
        scores = scores.masked_fill((boxes[:, :2] >= size[:2]).any(1), 0)  # in OWLv2's padding
        if len(scores):  # RT-DETR's post-processing keeps only the best pairs of proposal and label
            assert math.exp(answer.scores[0]) == pytest.approx(scores.max().item(), abs=1e-5)
            assert answer.boxes[0] == pytest.approx((boxes[scores.argmax()] / size).clamp(0, 1).tolist(), abs=1e-4)
            compared_count += 1
    assert compared_count
    assert answers[0].scores != answers[1].scores


def test_prompt_that_would_be_truncated_is_rejected(tmp_path):
    grounder = tiny.load_grounder(detectors.save_detector(tmp_path, "owlv2"))
    with pytest.raises(WmirError, match="more than the model's 24 tokens"):
        grounder.estimate_cost(["mug " * 9])
