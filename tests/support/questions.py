"""Small question datasets, a tiny question network and a tiny backbone."""

import json
from itertools import permutations
from random import Random

import numpy as np
import timm
from PIL import Image

from wmir.data.questions.shapes import draw_scene, sample_scene
from wmir.settings import DataSettings, FitSettings, ModelSettings, TrainSettings

COLOURS = ("red", "green", "blue")


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def write_noise_image(path, seed, colour=None):
    pixels = np.random.default_rng(seed).integers(0, 100, (48, 48, 3), np.uint8)
    if colour:
        pixels[..., COLOURS.index(colour)] += 150
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def write_colour_questions(directory, home_count=14):
    """Each home has an image of each colour, so that no answer follows from its question."""
    rows = []
    for home in range(home_count):
        for index, colour in enumerate(COLOURS):
            image = f"{home}/{colour}.png"
            write_noise_image(directory / image, 3 * home + index, colour)
            common = {"image": image, "environment": f"home {home}"}
            rows.append(common | {"question": "What colour is the mug?", "answer": colour, "type": "colour"})
            rows += [
                common | {"question": f"Is the box {other}?", "answer": other == colour, "type": "exist"}
                for other in COLOURS
            ]
    return write_rows(directory / "questions.jsonl", rows)


def write_tags(directory, image_count=12):
    """The images have distinct tags, whose names occur in `write_colour_questions`."""
    rows = []
    for index in range(image_count):
        colour = COLOURS[index % 3]
        write_noise_image(directory / f"{index}.png", 1000 + index, colour)
        rows.append({"image": f"{index}.png", "tags": [f"1 {colour} mug", f"{index + 1} boxes"]})
    return write_rows(directory / "tags.jsonl", rows)


def write_nlvr(directory, split, sentence_count, order_count=1):
    """Each sentence has a true and a false example."""
    random, records = Random(split), []
    for sentence_index in range(sentence_count):
        for index, label in enumerate(("true", "false")):
            identifier, scene = f"{sentence_index}-{index}", sample_scene(random, has_towers=True)
            sentence = f"There is a yellow block on tower {sentence_index} of {split}."
            records.append({"sentence": sentence, "label": label, "identifier": identifier, "directory": "3"})
            (directory / split / "images/3").mkdir(parents=True, exist_ok=True)
            for order, boxes in enumerate(list(permutations(scene))[:order_count]):
                draw_scene(boxes).convert("RGBA").save(directory / split / f"images/3/{split}-{identifier}-{order}.png")
    return write_rows(directory / split / f"{split}.json", records)


def build_model_settings(**options):
    sizes = {"image_size": 40, "steps": 2, "channels": 8, "text_width": 16}
    return ModelSettings(family="question_network", precision="fp32", **sizes | options)


def build_train_settings(root, output_directory, model=None, **fit_options):
    fit = FitSettings(**{"learning_rate": 1e-2, "batch_size": 6} | fit_options)
    return TrainSettings(
        model or build_model_settings(),
        DataSettings(str(root)),
        accelerator="cpu",
        out=str(output_directory),
        train=fit,
        task="questions",
    )


def save_backbone(directory):
    timm.models.save_for_hf(timm.create_model("test_resnet"), directory, safe_serialization=True)
    return directory
