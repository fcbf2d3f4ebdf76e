import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from wmir.answers import Target
from wmir.tasks.grounding.augmentation import Augmentation


@given(st.integers(0, 70), st.integers(0, 40), st.integers(1, 20), st.sampled_from([1.0, 0.5]), st.integers(0, 99))
def test_augmentation_transforms_boxes_and_image_equally(x, y, side, min_crop_side, seed):
    image = Image.new("L", (91, 61))
    image.paste(255, (x, y, x + side, y + side))
    targets = {"square": [Target((x / 91, y / 61, (x + side) / 91, (y + side) / 61), "Square")]}
    augmentation = Augmentation(flips=True, min_crop_side=min_crop_side)
    image, targets = augmentation.augment_example(image, targets, np.random.default_rng(seed))
    [target] = targets["square"]
    pixel_box = [edge * length for edge, length in zip(target.box, image.size * 2, strict=True)]
    assert pixel_box == pytest.approx(image.getbbox())
