import re
from collections import defaultdict
from itertools import permutations
from random import Random

import numpy as np
import pytest

from wmir.data.questions.shapes import COLORS, draw_scene, permute_image, sample_scene
from wmir.data.questions.statements import sample_statements


@pytest.fixture(scope="module")
def samples():
    random = Random(0)
    return [sample_statements(random, 8) for _ in range(1500)]


def read_towers(scene):
    """Return each tower's colours from its base, as the image displays them."""
    image, names = draw_scene(scene), {value: name for name, value in COLORS.items()}
    pixels = [[image.getpixel((x, y)) for y in (90, 69, 48, 27)] for x in (50, 200, 350)]
    return [[names[pixel] for pixel in column if pixel in names] for column in pixels]


TOWER_CHECKS = {
    r"there are 2 (\w+) blocks": lambda towers, a: sum(tower.count(a) for tower in towers) == 2,
    r"there is a tower with a (\w+) block at the top": lambda towers, a: a in [tower[-1] for tower in towers],
    r"there is a (\w+) block as the base of a tower": lambda towers, a: a in [tower[0] for tower in towers],
    r"there is a (\w+) block on a (\w+) block": lambda towers, a, b: any(f"{b} {a}" in " ".join(t) for t in towers),
    r"there is a (\w+) block below a (\w+) block": lambda towers, a, b: any(f"{a} {b}" in " ".join(t) for t in towers),
    r"each tower has a (\w+) block": lambda towers, a: all(a in tower for tower in towers),
    r"there is a tower with only (yellow|blue|black) blocks": lambda towers, a: {a} in map(set, towers),
}


@pytest.mark.parametrize("pattern", TOWER_CHECKS)
def test_tower_statement_has_the_truth_that_the_pixels_give(samples, pattern):
    results = [
        (is_true, TOWER_CHECKS[pattern](read_towers(scene), *match.groups()))
        for scene, truths in samples
        for text, is_true in truths.items()
        if (match := re.fullmatch(pattern, text))
    ]
    assert set(results) == {(True, True), (False, False)}


def test_wall_statement_has_the_truth_that_the_pixels_give(samples):
    results = set()
    for scene, truths in samples:
        for text, is_true in truths.items():
            if match := re.fullmatch(r"there is a (yellow|blue|black) (item|object) .*(bottom|base).*", text):
                bottom_row = np.asarray(draw_scene(scene))[-1].astype(int)
                results.add((is_true, bool((np.abs(bottom_row - COLORS[match[1]]).max(1) < 60).any())))
    assert results == {(True, True), (False, False)}


def test_words_give_no_evidence_of_truth(samples):
    truths_by_word = defaultdict(list)
    for _, truths in samples:
        for text, is_true in truths.items():
            for word in set(text.split()):
                truths_by_word[word].append(is_true)
    assert all(abs(np.mean(values) - 0.5) < 2.5 / len(values) ** 0.5 for values in truths_by_word.values())


@pytest.mark.parametrize("colors", permutations(COLORS))
def test_permuted_image_equals_the_drawing_of_the_permuted_scene(colors):
    scene, replacements = sample_scene(Random(1), has_towers=False), dict(zip(COLORS, colors, strict=True))
    expected = draw_scene([[item._replace(color=replacements[item.color]) for item in scene[i]] for i in (2, 0, 1)])
    actual = permute_image(draw_scene(scene), (2, 0, 1), colors)
    assert np.abs(np.asarray(actual, int) - np.asarray(expected)).max() <= 4
