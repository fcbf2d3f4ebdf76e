"""Differently worded sentences for each outcome."""

import numpy as np

from wmir.render.placement.outcomes import OutcomeName

_CAPTION_COUNT = 4
_TEMPLATES: dict[OutcomeName, tuple[str, ...]] = {
    "safe": (
        "The {held} will land safely on the {support}.",
        "The robot will put the {held} on the {support} without a collision.",
        "The {held} will be placed safely on the {support}.",
        "There is enough room for the {held} on the {support}.",
        "The {held} will rest on the {support} and touch nothing else.",
        "Nothing will go wrong when the {held} is put on the {support}.",
    ),
    "hit": (
        "The {held} will hit the {obstacle}.",
        "The {held} will collide with the {obstacle} on its way down.",
        "The robot will bump the {held} into the {obstacle}.",
        "The {obstacle} is in the way, and the {held} will hit it.",
        "The {held} will hit the {obstacle} before it reaches the {support}.",
        "There will be a collision between the {held} and the {obstacle}.",
    ),
    "knock": (
        "The {held} will knock over the {obstacle}.",
        "The {held} will hit the {obstacle} and knock it over.",
        "The {obstacle} will fall over when the {held} hits it.",
        "The robot will tip over the {obstacle} with the {held}.",
        "The {held} will knock over the {obstacle} on the {support}.",
        "The {obstacle} will be knocked over by the {held}.",
    ),
    "fall": (
        "The {held} will fall off the {support}.",
        "The {held} will fall off the edge of the {support}.",
        "The {held} is too near the edge, and will drop to the floor.",
        "The robot will drop the {held} over the edge of the {support}.",
        "The {held} will tip over the edge and fall.",
        "The {support} will not support the {held}, so it will fall.",
    ),
}


def sample_captions(
    outcome: OutcomeName, held: str, obstacle: str, support: str, random: np.random.Generator
) -> list[str]:
    templates = random.choice(_TEMPLATES[outcome], _CAPTION_COUNT, replace=False).tolist()
    return [template.format(held=held, obstacle=obstacle, support=support) for template in templates]
