"""The crops that a model is trained on for a zoom strategy, and their targets."""

from collections.abc import Sequence

import numpy as np

from wmir.answers import Target, TargetsByPrompt
from wmir.boxes import Box, compute_area, convert_to_window
from wmir.hashing import hash_keys
from wmir.phrases import find_parent
from wmir.settings import Zoom
from wmir.tasks.grounding.windows import FULL_IMAGE, ImageSize, find_parent_window, find_refinement_window, list_tiles

_MIN_VISIBLE_FRACTION = 0.25  # of an object's area; with less in a window, it is no target
_RANDOM_WINDOW_PROBABILITY = 0.2
_AUTO_TILE_PROBABILITY = 0.5  # `auto` tiles only for an object that it has not found


def list_training_windows(
    image: str, size: ImageSize, alternatives: Sequence[TargetsByPrompt], zoom: Zoom, seed: int
) -> list[Box]:
    """Return the full image, and the windows that `zoom` would crop for the prompts in `alternatives`."""
    random = np.random.default_rng(hash_keys([image], "windows", seed))
    objects = sorted({target for targets in alternatives for items in targets.values() for target in items})
    windows: list[Box | None] = [FULL_IMAGE]
    if zoom in ("refine", "auto"):
        windows += [find_refinement_window(box, size) for box, _ in objects]
        if random.random() < _RANDOM_WINDOW_PROBABILITY:
            x, y = random.random(2).tolist()
            windows.append(find_refinement_window((x, y, x, y), size))
    if zoom in ("parent", "auto"):
        parents = {str(find_parent(prompt)).casefold() for targets in alternatives for prompt in targets}
        windows += [find_parent_window(box, size) for box, entity in objects if entity.casefold() in parents]
    if zoom == "tiles":
        windows += list_tiles(size)
    if zoom == "auto":
        tiles = list_tiles(size)
        tile = tiles[random.integers(len(tiles))]
        if random.random() < _AUTO_TILE_PROBABILITY:
            windows.append(tile)
    return list(dict.fromkeys(filter(None, windows)))


def crop_targets(targets: TargetsByPrompt, window: Box) -> TargetsByPrompt:
    """Return `targets` as fractions of `window`.

    A prompt with no object in the window has no targets. One whose objects are all barely visible is dropped.
    """
    cropped_targets: TargetsByPrompt = {}
    for prompt, prompt_targets in targets.items():
        visible_targets, has_overlap = [], False
        for box, entity in prompt_targets:
            cropped_box = convert_to_window(box, window)
            visible_area = compute_area(cropped_box) * compute_area(window)
            has_overlap |= visible_area > 0
            if visible_area and visible_area >= _MIN_VISIBLE_FRACTION * compute_area(box):
                visible_targets.append(Target(cropped_box, entity))
        if visible_targets or not has_overlap:
            cropped_targets[prompt] = visible_targets
    return cropped_targets


def limit_absent_prompts(targets: TargetsByPrompt, random: np.random.Generator) -> TargetsByPrompt:
    """Keep as many absent prompts as present ones, but at least one, so that the empty answer does not dominate."""
    absent_prompts = [prompt for prompt, prompt_targets in targets.items() if not prompt_targets]
    max_absent_count = max(1, len(targets) - len(absent_prompts))
    dropped = {absent_prompts[index] for index in random.permutation(len(absent_prompts))[max_absent_count:]}
    return {prompt: prompt_targets for prompt, prompt_targets in targets.items() if prompt not in dropped}
