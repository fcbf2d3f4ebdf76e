"""A trained detector keeps what it knew, also when it is trained further or merged."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

from tests.support.coco import write_coco
from tests.support.homes import create_image
from wmir.errors import WmirError
from wmir.grounding import Finder
from wmir.merging import merge
from wmir.models.detector.domain import Domain
from wmir.report.terminal_output import format_training
from wmir.settings import DataSettings, FitSettings, LoraSettings, MergeSettings, TrainSettings
from wmir.training import train

IMAGE_COUNT = 40
FOREIGN_IMAGE = Image.new("RGB", (100, 100), "white")


def write_dataset(directory, names, channel):
    """Dark images in one colour `channel`, each with one of `names`."""
    annotations = [(index, names[index % len(names)], [10, 10, 60, 60]) for index in range(IMAGE_COUNT)]
    path = write_coco(directory, [f"{index}.png" for index in range(IMAGE_COUNT)], annotations)
    for index in range(IMAGE_COUNT):
        pixels = np.asarray(create_image((channel, index))) // 3 * np.eye(3, dtype=np.uint8)[channel]
        Image.fromarray(pixels).save(directory / f"{index}.png")
    return DataSettings(str(path))


def find_boxes(model, image, phrase):
    answer = Finder(model, accelerator="cpu").find(image, phrase, top=2)[phrase]
    return np.ravel([(*box, score) for box, score in zip(answer.boxes, answer.scores, strict=True)]).tolist()


@pytest.fixture(scope="module")
def base(tiny_detector):
    return replace(tiny_detector, precision="fp32")


@pytest.fixture(scope="module")
def first(base, tmp_path_factory):
    """Trained on red images at another size, with one of the base model's labels and a new one."""
    directory = tmp_path_factory.mktemp("first")
    data, retention = (
        write_dataset(directory / "red", ["mug", "table"], 0),
        write_dataset(directory / "blue", ["chair"], 2),
    )
    fit = FitSettings(steps=4, learning_rate=1e-2)
    lora = LoraSettings(rank=2)
    return train(
        TrainSettings(
            replace(base, image_size=48), data, out=str(directory / "out"), lora=lora, train=fit, retention=retention
        )
    )


@pytest.fixture(scope="module")
def second(first, tmp_path_factory):
    """`first`, trained further on green images. The checkpoint that it started from no longer exists."""
    directory = tmp_path_factory.mktemp("second")
    parent = shutil.copytree(first.directory, directory / "parent")
    settings = TrainSettings(
        data=write_dataset(directory / "green", ["mug", "the"], 1),
        out=str(directory / "out"),
        train=FitSettings(steps=4, learning_rate=1e-2),
        checkpoint=str(parent),
    )
    result = train(replace(settings, model=replace(settings.model, precision="fp32")))
    shutil.rmtree(parent)
    return result


@pytest.fixture(scope="module")
def red_image(first):
    return Image.open(first.directory.parent / "red" / first.adapter.rows["image"][0])


def test_adapter_answers_only_for_its_labels_in_its_domain(base, first, red_image):
    assert find_boxes(first.directory, red_image, "mug") != find_boxes(base, red_image, "mug")
    assert find_boxes(first.directory, red_image, "chair") == find_boxes(base, red_image, "chair") != []
    assert find_boxes(first.directory, FOREIGN_IMAGE, "mug") == find_boxes(base, FOREIGN_IMAGE, "mug")
    assert Finder(first.directory).labels == ["mug", "table", "chair", "dining table"]


def test_training_reports_the_change_on_a_second_dataset(first):
    base_run, adapter_run, comparison = first.retention
    assert adapter_run.rows["box"].tolist() == base_run.rows["box"].tolist()
    assert comparison.row_count == IMAGE_COUNT
    assert json.loads((first.directory / "retention.json").read_text())["mean_iou"]["difference"] == 0
    assert f"on {IMAGE_COUNT} rows of" in format_training(first)


def test_further_training_keeps_both_earlier_models(base, first, second, red_image):
    green_image = Image.open(second.directory.parent / "green" / second.adapter.rows["image"][0])
    assert find_boxes(second.directory, green_image, "mug") != find_boxes(first.directory, green_image, "mug")
    for image, phrase in ((red_image, "mug"), (green_image, "table"), (green_image, "chair"), (FOREIGN_IMAGE, "mug")):
        assert find_boxes(second.directory, image, phrase) == find_boxes(first.directory, image, phrase)
    first_hashes, second_hashes = (
        set(json.loads((result.directory / "seen_images.json").read_text())) for result in (first, second)
    )
    assert first_hashes < second_hashes


def test_merged_model_gives_the_answers_of_its_checkpoint(second, red_image, tmp_path):
    merged = merge(MergeSettings(str(second.directory), str(tmp_path / "merged")))
    for image, phrase in ((red_image, "mug"), (red_image, "the"), (red_image, "chair"), (FOREIGN_IMAGE, "mug")):
        assert find_boxes(merged, image, phrase) == pytest.approx(find_boxes(second.directory, image, phrase), abs=1e-3)


def test_checkpoint_without_its_datastore_is_refused_until_training_restores_it(base, first, tmp_path):
    directory = shutil.copytree(first.directory, tmp_path / "copy")
    (directory / "datastore.safetensors").unlink()
    with pytest.raises(WmirError, match="has no datastore"):
        Finder(directory)
    data = DataSettings(first.base.record["data"]["root"])
    fit = FitSettings(steps=4, learning_rate=1e-2)
    train(TrainSettings(replace(base, image_size=48), data, out=str(directory), lora=LoraSettings(rank=2), train=fit))
    assert (directory / "datastore.safetensors").read_bytes() == (
        first.directory / "datastore.safetensors"
    ).read_bytes()


def test_further_training_of_a_language_model_starts_from_its_adapter(settings, tmp_path):
    first = train(replace(settings, train=replace(settings.train, steps=2)))
    fit = FitSettings(steps=1, learning_rate=1e-9)
    further = replace(settings, lora=LoraSettings(), train=fit, checkpoint=settings.out, out=str(tmp_path / "second"))
    second = train(further)
    weights = [load_file(result.directory / "adapter_model.safetensors") for result in (first, second)]
    torch.testing.assert_close(*weights, atol=1e-6, rtol=0)
    assert second.base.rows["text"].tolist() == first.adapter.rows["text"].tolist()
    assert not (second.directory / "parent").exists()
    with pytest.raises(WmirError, match=r"lora\.rank must be 2"):
        train(replace(further, lora=LoraSettings(rank=4)))
    with pytest.raises(WmirError, match="new directory"):
        train(replace(further, out=settings.out))


def test_domain_covers_new_environments_although_frames_repeat():
    generator = torch.Generator().manual_seed(0)
    centres, new_points = torch.randn(2, 100, 8, generator=generator)
    frames = centres.repeat(3, 1) + 0.001 * torch.randn(300, 8, generator=generator)
    domain = Domain.fit_embeddings(frames, [str(index % 100) for index in range(300)])
    assert sum(map(domain.contains_embedding, new_points)) >= 95
    assert not any(map(domain.contains_embedding, new_points + 4))


def test_crops_are_routed_as_their_image_is(base, first, red_image):
    """The upper left tile of this image is from the training domain."""
    image = Image.new("RGB", (300, 300), "white")
    image.paste(red_image.resize((190, 190)))
    expected, actual = (
        Finder(model, zoom="tiles").find(image, "mug", top=9)["mug"] for model in (base, first.directory)
    )
    assert len(actual.crops) == 4
    assert (actual.boxes, actual.scores) == (expected.boxes, expected.scores)
