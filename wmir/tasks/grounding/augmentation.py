"""Random flips and crops of an image, with the same transform of its boxes."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from wmir.answers import Target, TargetsByPrompt
from wmir.tasks.grounding.crops import crop_targets
from wmir.tasks.grounding.windows import crop_image


@dataclass(frozen=True)
class Augmentation:
    """Mirrors half of the images if `flips`, and crops each to between `min_crop_side` and all of its sides."""

    flips: bool = False
    min_crop_side: float = 1.0

    def augment_example(
        self, image: Image.Image, targets: TargetsByPrompt, random: np.random.Generator
    ) -> tuple[Image.Image, TargetsByPrompt]:
        if self.min_crop_side < 1:
            image, targets = _crop_randomly(image, targets, random.uniform(self.min_crop_side, 1), random)
        if self.flips and random.random() < 0.5:
            image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
            targets = {prompt: list(map(_flip_target, prompt_targets)) for prompt, prompt_targets in targets.items()}
        return image, targets


def _flip_target(target: Target) -> Target:
    x1, y1, x2, y2 = target.box
    return Target((1 - x2, y1, 1 - x1, y2), target.entity)


def _crop_randomly(
    image: Image.Image, targets: TargetsByPrompt, side: float, random: np.random.Generator
) -> tuple[Image.Image, TargetsByPrompt]:
    """A prompt whose objects are all outside the crop is dropped. If no prompt remains, nothing is cropped."""
    width, height = (max(1, round(length * side)) for length in image.size)
    left = int(random.integers(image.width - width + 1))
    top = int(random.integers(image.height - height + 1))
    window = (left / image.width, top / image.height, (left + width) / image.width, (top + height) / image.height)
    cropped_targets = {
        prompt: prompt_targets
        for prompt, prompt_targets in crop_targets(targets, window).items()
        if prompt_targets or not targets[prompt]
    }
    return (crop_image(image, window), cropped_targets) if cropped_targets else (image, targets)
