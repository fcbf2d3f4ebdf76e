import pickle

import pytest
import torch
import transformers

from tests.support import tiny
from tests.support.homes import create_image
from wmir.answers import Answer
from wmir.boxes import compute_iou
from wmir.data.dataset import SAMPLE_ROOT
from wmir.data.images import open_image
from wmir.models.detector.grounder import Detector
from wmir.models.detector.labels import LabelMatcher
from wmir.phrases import find_parent, split_phrase
from wmir.settings import ModelSettings

IMAGES = [create_image(0), create_image(1, (131, 77)), create_image(2)]


def query_grounder(grounder, images, phrases):
    preprocess = pickle.loads(pickle.dumps(grounder.preprocess))
    return grounder.answer([preprocess(image) for image in images], [phrases] * len(images))


def test_answers_equal_ranked_transformers_proposals(tiny_detector):
    network = transformers.AutoModelForObjectDetection.from_pretrained(tiny_detector.pretrained)
    processor = transformers.AutoImageProcessor.from_pretrained(tiny_detector.pretrained)
    answers = query_grounder(tiny.load_grounder(tiny_detector), IMAGES, ["Mug on the Dining Table", "Chair", "Zebra"])
    for image, (mug, chair, zebra) in zip(IMAGES, answers, strict=True):
        with torch.no_grad():
            output = network(**processor(images=image, return_tensors="pt"))
        boxes = processor.post_process_object_detection(output, threshold=0)[0]["boxes"].clamp(0, 1).tolist()
        assert zebra == Answer("")
        for answer, label in ((mug, "mug"), (chair, "chair")):
            scores = output.logits[0].log_softmax(-1)[:, tiny.LABELS.index(label)].tolist()
            expected = []
            for score, box in sorted(zip(scores, boxes, strict=True), reverse=True):
                if all(compute_iou(box, other) <= 0.5 for _, other in expected):
                    expected.append((score, box))
            assert answer.text == label
            torch.testing.assert_close(list(zip(answer.scores, answer.boxes, strict=True)), expected, atol=1e-4, rtol=0)
    assert max(len(answer.boxes) for image_answers in answers for answer in image_answers) > 1


def test_study_protocol_returns_only_top_box(tiny_detector):
    [[ranked]], [[top]] = (
        query_grounder(tiny.load_grounder(tiny_detector, protocol), IMAGES[:1], ["Mug"])
        for protocol in ("instance", "study")
    )
    assert top.boxes == ranked.boxes[:1]


def test_boxes_and_logits_are_float32_in_bf16(tiny_detector):
    grounder = tiny.load_grounder(tiny_detector, precision="bf16")
    outputs = []
    grounder.network.register_forward_hook(lambda _, __, output: outputs.append(output))
    query_grounder(grounder, IMAGES[:1], ["Mug"])
    assert outputs[0].pred_boxes.dtype == outputs[0].logits.dtype == torch.float32
    assert next(grounder.network.model.backbone.parameters()).dtype == torch.bfloat16


def test_image_size_option_sets_input_size(tiny_detector):
    assert tiny.load_grounder(tiny_detector, image_size=96).preprocess(create_image(0, (200, 100))).pixels.shape == (
        3,
        96,
        192,
    )


def test_sigmoid_detector_scores_match_transformers(tiny_detector, tmp_path):
    source = transformers.AutoConfig.from_pretrained(tiny_detector.pretrained)
    config = transformers.ConditionalDetrConfig(
        backbone_config=source.backbone_config, id2label=source.id2label, d_model=16, encoder_layers=1, decoder_layers=1
    )
    network = transformers.ConditionalDetrForObjectDetection(config).eval()
    processor = transformers.ConditionalDetrImageProcessor(size={"shortest_edge": 64, "longest_edge": 128})
    network.save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    [[answer]] = query_grounder(tiny.load_grounder(tiny_detector, pretrained=str(tmp_path)), IMAGES[:1], ["Mug"])
    with torch.no_grad():
        output = network(**processor(images=IMAGES[0], return_tensors="pt"))
    [detections] = processor.post_process_object_detection(output, threshold=0, top_k=1200)
    assert answer.scores[0] == pytest.approx(
        detections["scores"][detections["labels"] == 2].max().log().item(), abs=1e-4
    )


@pytest.mark.parametrize(
    ("phrase", "expected"),
    [
        ("this is a Pen on the Desk", "Pen"),
        ("Apple", "Apple"),
        ("please pick up the Mug!", "Mug"),
        ("Sofa Bed", "Sofa Bed"),
        ("bottle of wine", "bottle of wine"),
        ("the ", "the"),
        ("chair at the table", "chair"),
        ("painting overlooking the sofa", "painting"),
        ("put down the cup", "cup"),
        ("turn on the tv", "tv"),
        ("Robot, can you pass me the cup, please?", "cup"),
        ("in the kitchen find the cup", "cup"),
        ("I'd like a washing machine", "washing machine"),
        ("bottle far right", "bottle"),
        ("top left dining table", "top left dining table"),
        ("one of the chairs", "chairs"),
        ("cat watching tv", "cat"),
        ("the cup is on the table", "cup"),
        ("a photo of a cup (red)", "cup"),
        ("there is a Mug on the Counter Top", "Mug"),
        ("couch facing the tv", "couch"),
        ("bed with a teddy bear", "bed"),
        ("look at the lamp that is on", "lamp"),
        ("wash the mug standing by the sink", "mug"),
        ("cup to the left of the plate", "cup"),
        ("on the table, the cup", "cup"),
        ("next to the sofa, there is a lamp", "lamp"),
    ],
)
def test_split_phrase_extracts_subject(phrase, expected):
    assert split_phrase(phrase).subject == expected


@pytest.mark.parametrize("support", ["Counter Top", "Washing Machine", "TV Stand"])
def test_find_parent_extracts_support(support):
    assert (
        find_parent(f"Mug on the {support}") == find_parent(f"take a cup left on the {support} by the door") == support
    )


@pytest.mark.slow
def test_real_detr_matches_transformers_pipeline():
    grounder = tiny.load_grounder(ModelSettings(family="detector"))
    image = open_image(next(path for path in sorted(SAMPLE_ROOT.rglob("*LivingRoom*.jpg")))).crop((0, 90, 600, 600))
    detections = transformers.pipeline("object-detection", "facebook/detr-resnet-50", device="cpu")(
        image, threshold=0.7
    )
    best = max(detections, key=lambda detection: detection["score"])
    [[top_answer, sofa, painting]] = query_grounder(grounder, [image], [best["label"].title(), "Sofa", "Painting"])
    pixels = [edge * side for edge, side in zip(top_answer.boxes[0], image.size * 2, strict=True)]
    assert pixels == pytest.approx(list(best["box"].values()), abs=1.5)
    assert torch.tensor(top_answer.scores[0]).exp().item() == pytest.approx(best["score"], abs=1e-4)
    assert (sofa.text, painting) == ("couch", Answer(""))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("labels", "expected_labels"),
    [
        (
            ["bed", "teddy bear", "couch", "tv", "chair", "dining table", "toilet", "oven", "bottle", "wine glass"],
            {
                "bed with a teddy bear": "bed",
                "sofa facing the tv": "couch",
                "chairs at the table": "chair",
                "Wine Bottle": "bottle",
                "TV set": "tv",
                "bottle full of teddy bears": "bottle",
                "toilet paper": None,
                "hot pan": None,
                "TV Stand": None,
            },
        ),
        (
            ["Wine Bottle", "Soap Bottle", "Stove", "Toilet", "Mug", "Coffee Machine", "Built In Oven", "Garbage Can"],
            {
                "water bottle": None,
                "hot pan": None,
                "toilet paper": None,
                "a Built In Oven": "Built In Oven",
                "bottle of wine": "Wine Bottle",
                "coffee cup": "Mug",
                "green bottle": "Wine Bottle",
                "the trash can near the Stove": "Garbage Can",
            },
        ),
        (
            ["toothbrush", "keyboard", "dining table"],
            {
                "toilet brush": None,
                "car key": None,
                "tooth brush": "toothbrush",
                "on the dining table, a keyboard": "keyboard",
            },
        ),
        (["杯子", "椅子", "冰箱"], {"找到椅子": "椅子", "冰箱在哪里": "冰箱", "找到枕头": None}),
    ],
)
def test_head_noun_selects_label(labels, expected_labels):
    defaults = Detector.defaults
    matcher = LabelMatcher(dict(enumerate(labels)), defaults["phrase_encoder"], defaults["min_similarity"])
    class_ids = {phrase: matcher.select_label(phrase).class_id for phrase in expected_labels}
    assert {phrase: dict(enumerate(labels)).get(class_id) for phrase, class_id in class_ids.items()} == expected_labels


def test_answer_reports_label_and_ignored_words(tiny_detector):
    grounder = tiny.load_grounder(tiny_detector)
    grounder.set_labels(["chair", "杯子", "椅子", "N/A"])
    [answers] = query_grounder(
        grounder, [create_image(0)], ["take the red chair at the table", "找到椅子", "找到枕头", "N/A"]
    )
    assert [(answer.text, answer.ignored) for answer in answers] == [
        ("chair", "red at the table"),
        ("椅子", "找到"),
        ("", ""),
        ("n/a", ""),
    ]
    assert [grounder.has_unknown_tokens(phrase) for phrase in ("找到椅子", "找到枕头")] == [False, True]


@pytest.mark.parametrize("size", [(3000, 1), (1, 3000)])
def test_one_pixel_wide_image_yields_boxes(tiny_detector, size):
    [[answer]] = query_grounder(tiny.load_grounder(tiny_detector), [create_image(0, size)], ["mug"])
    assert answer.boxes
