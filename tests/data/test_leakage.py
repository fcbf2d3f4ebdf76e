"""Detection of copies of training images by byte hash and perceptual hash."""

import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageDraw

from tests.support.homes import get_frame_path
from wmir.boxes import EDGES
from wmir.data.dataset import SAMPLE_ROOT
from wmir.data.leakage import compute_image_hashes, find_seen_environments
from wmir.data.splits import SPLITS, assign_splits
from wmir.errors import WmirError
from wmir.settings import DataSettings, FitSettings
from wmir.tasks.grounding.task import GroundingTask
from wmir.tasks.training_data import load_training_data

SAMPLE_IMAGES = sorted(SAMPLE_ROOT.rglob("*.jpg"))


def create_annotations(paths, boxes=None):
    objects = pd.DataFrame(boxes or [(0, 0, 1, 1)] * len(paths), columns=EDGES)
    return objects.assign(environment=[path.stem for path in paths], image=list(map(str, paths)))


@pytest.mark.parametrize(("side", "suffix", "quality"), [(600, "jpg", 50), (300, "jpg", 80), (416, "png", None)])
def test_reencoded_copies_are_detected_without_false_positives(tmp_path, side, suffix, quality):
    training_images = [path for path in SAMPLE_IMAGES if path.name.startswith("1007")]
    other_images = [path for path in SAMPLE_IMAGES if path not in training_images]
    copies = [tmp_path / f"copy{index}.{suffix}" for index in range(len(training_images))]
    for source, copy in zip(training_images, copies, strict=True):
        Image.open(source).resize((side, side)).save(copy, quality=quality)
    hashes = compute_image_hashes(create_annotations(training_images), tmp_path)
    detected_environments = find_seen_environments(create_annotations([*copies, *other_images]), tmp_path, hashes)
    assert detected_environments == sorted(path.stem for path in copies)


def test_low_texture_images_are_not_detected_as_copies(tmp_path):
    paths = [tmp_path / f"{index}.jpg" for index in range(6)]
    for index, path in enumerate(paths):
        shading = np.linspace(190, 200 + index % 2, 600)[:, None].repeat(600, 1)
        image = Image.fromarray(shading.astype(np.uint8))
        ImageDraw.Draw(image).rectangle((90 * index + 20, 300, 90 * index + 26, 306), fill=150)
        image.save(path)
    hashes = compute_image_hashes(create_annotations(paths[:2]), tmp_path)
    assert find_seen_environments(create_annotations(paths), tmp_path, hashes) == ["0", "1"]


def test_fixed_camera_frames_are_not_detected_as_copies(tmp_path):
    paths = [tmp_path / f"{name}.jpg" for name in ("0", "1", "2", "3", "copy")]
    boxes = [(left / 600, 0.5, (left + 12) / 600, 0.52) for left in (100, 200, 300, 400, 200)]
    for path, box in zip(paths, boxes, strict=True):
        image = Image.open(SAMPLE_IMAGES[0])
        ImageDraw.Draw(image).ellipse([600 * edge for edge in box], fill="red")
        image.save(path, quality=60 if path.stem == "copy" else 90)
    hashes = compute_image_hashes(create_annotations(paths[:2], boxes[:2]), tmp_path)
    assert find_seen_environments(create_annotations(paths[2:], boxes[2:]), tmp_path, hashes) == ["copy"]


def test_validation_excludes_copies_of_training_images(homes):
    splits = assign_splits(map(str, range(6)), 0)
    training_home, validation_home = (next(home for home in splits if splits[home] == name) for name in SPLITS[:2])
    frames = [homes / "S4R" / home / get_frame_path(home) for home in (training_home, validation_home)]
    shutil.copyfile(*frames)
    with pytest.raises(WmirError, match="every validation home has a copy of a training image"):
        load_training_data(GroundingTask(), DataSettings(root=str(homes)), FitSettings(), None)
