"""Each dialect against supervision's or transformers' parser, and through a tiny model."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from supervision import VLM, Detections

from tests.support import stock, tiny
from tests.support.homes import create_image
from wmir.answers import Target
from wmir.models.stock.registry import CODECS

SIZE = (640, 480)
QWEN_TEXT = """```json
[
\t{"bbox_2d": [135, 114, 416, 300], "label": "mug [1, 2, 3, 4]"},
\t{"bbox_2d": [0, 5, 20, 61], "label": "mug"},
\t{"bbox_2d": [7, 8, 9"""


def read_pixels(dialect, text, unit=SIZE):
    return np.array([box for box, _ in CODECS[dialect].read_boxes(text)]) * np.tile(unit, 2)


def test_qwen_boxes_equal_supervisions_and_omit_a_truncated_one():
    expected = Detections.from_vlm(VLM.QWEN_3_VL, QWEN_TEXT, resolution_wh=SIZE).xyxy
    assert len(expected) == 2
    np.testing.assert_allclose(read_pixels("qwen3", QWEN_TEXT), expected, atol=1e-3)
    expected = Detections.from_vlm(VLM.QWEN_2_5_VL, QWEN_TEXT, input_wh=(448, 336), resolution_wh=SIZE).xyxy
    np.testing.assert_allclose(read_pixels("qwen2.5", QWEN_TEXT, np.divide(SIZE, (448, 336))), expected, atol=1e-3)


def test_paligemma_boxes_equal_supervisions():
    text = "<loc0256><loc0128><loc0768><loc0900> mug ; <loc0001><loc0002><loc0003> mug ; "
    text += "<loc0000><loc0010><loc1023><loc0020> mug"
    expected = Detections.from_vlm(VLM.PALIGEMMA, text, resolution_wh=SIZE).xyxy
    assert len(expected) == 2
    np.testing.assert_allclose(read_pixels("paligemma", text), expected, atol=1e-3)


def test_florence_boxes_equal_transformers():
    text = "<s>mug<loc_52><loc_333><loc_932><loc_774><loc_0><loc_1><loc_20><loc_999></s>"
    _, processor = stock.create_florence2()
    size = (2000, 4000)  # at which the bins' centres are whole pixels
    [parsed] = processor.post_process_generation(text, task="<CAPTION_TO_PHRASE_GROUNDING>", image_size=size).values()
    assert len(parsed["bboxes"]) == 2
    np.testing.assert_allclose(read_pixels("florence2", text, size), parsed["bboxes"], atol=1e-3)


@pytest.mark.parametrize("dialect", ["qwen3", "qwen2.5", "paligemma", "florence2"])
def test_other_models_answers_give_no_box(shared, dialect):
    texts = [json.loads(line)["raw"] for line in (shared / "reference/answers.jsonl").read_text().splitlines()]
    assert not any(map(CODECS[dialect].read_boxes, texts))


@pytest.mark.parametrize(
    ("architecture", "dialect", "expected_text", "tolerance"),
    [
        ("qwen3_vl", "qwen3", "[100, 500, 800, 900]", 1e-9),
        ("qwen2_5_vl", "qwen2.5", "[10, 16, 77, 29]", 1 / 64),  # the image becomes 96 x 32
        ("paligemma", "paligemma", "<loc0512><loc0102><loc0922><loc0819>", 1e-3),
        ("florence2", "florence2", "<loc_100><loc_500><loc_800><loc_900>", 1e-3),
    ],
)
def test_model_learns_to_write_a_box_in_its_default_dialect(architecture, dialect, expected_text, tolerance, tmp_path):
    grounder = tiny.load_grounder(replace(stock.save_stock_model(tmp_path, architecture), dialect=None), max_boxes=1)
    assert grounder.settings.dialect == dialect
    box = (0.1, 0.5, 0.8, 0.9)
    pixels = [grounder.preprocess(create_image(0, (131, 57)))]
    optimizer = torch.optim.Adam(grounder.network.parameters(), lr=1e-2)
    for _ in range(80):
        optimizer.zero_grad()
        grounder.loss(pixels, [{"Desk": [Target(box, "Desk")], "Bed": []}]).backward()
        optimizer.step()
    [[desk, bed]] = grounder.answer(pixels, [["Desk", "Bed"]])
    assert expected_text in desk.text
    assert desk.boxes[0] == pytest.approx(box, abs=tolerance + 1e-9)
    assert bed.boxes == ()


def test_florence_decoding_equals_generate_with_prompts_of_different_lengths(tmp_path):
    grounder = tiny.load_grounder(replace(stock.save_stock_model(tmp_path, "florence2"), dialect=None), max_tokens=8)
    reference, image, phrases = stock.ReferenceModel(grounder.settings), create_image(0), ["Mug", "Chair on the Desk"]
    outputs = [
        reference.network.generate(**reference.build_inputs(image, phrase), max_new_tokens=8) for phrase in phrases
    ]
    [answers] = grounder.answer([grounder.preprocess(image)], [phrases])
    assert [answer.text for answer in answers] == [grounder.tokenizer.decode(output[0, 1:]) for output in outputs]
