"""Images in the style of NLVR's: three boxes of coloured shapes. Generating new ones, and augmenting real ones."""

import re
from collections.abc import Sequence
from functools import cache
from random import Random
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

BOX_SIDE = 100
IMAGE_SIZE = (400, BOX_SIDE)
COLORS = {"yellow": (255, 255, 0), "blue": (0, 153, 255), "black": (0, 0, 0)}
SHAPES = ("square", "circle", "triangle")
SIZES = {"small": 10, "medium": 20, "big": 30}

_BOX_OFFSETS = (0, 150, 300)
_BACKGROUND = (211, 211, 211)
_SEPARATOR = (128, 128, 128)
_MAX_ITEMS = 7
_MAX_BLOCKS = 4
_SUPERSAMPLING = 4
_COLOR_WORD = re.compile("|".join(COLORS), re.IGNORECASE)


class Item(NamedTuple):
    """A shape whose bounding square has its top left corner at `x`, `y` in its box."""

    color: str
    shape: str
    size: int
    x: int
    y: int


type Box = Sequence[Item]  # a tower's blocks are in order from its base
type Scene = Sequence[Box]


def sample_scene(random: Random, has_towers: bool) -> Scene:
    return [_sample_tower(random) if has_towers else _sample_scatter(random) for _ in _BOX_OFFSETS]


def draw_scene(scene: Scene) -> Image.Image:
    image = Image.new("RGB", IMAGE_SIZE, _SEPARATOR)
    for offset, box in zip(_BOX_OFFSETS, scene, strict=True):
        image.paste(_BACKGROUND, (offset, 0, offset + BOX_SIDE, BOX_SIDE))
        for item in box:
            image.paste(COLORS[item.color], (offset + item.x, item.y), _draw_mask(item.shape, item.size))
    return image


def permute_image(image: Image.Image, box_order: Sequence[int], colors: tuple[str, ...]) -> Image.Image:
    """Return `image` with its boxes in `box_order`, and with each of `COLORS` replaced by that of `colors`."""
    output = image.copy()
    for offset, index in zip(_BOX_OFFSETS, box_order, strict=True):
        box = image.crop((_BOX_OFFSETS[index], 0, _BOX_OFFSETS[index] + BOX_SIDE, BOX_SIDE))
        output.paste(box.convert("RGB", _compute_color_matrix(colors)), (offset, 0))
    return output


def replace_color_words(sentence: str, colors: tuple[str, ...]) -> str:
    """Return the sentence for the result of `permute_image`.

    >>> replace_color_words("A Yellow block on a black one", ("blue", "black", "yellow"))
    'A blue block on a yellow one'
    """
    replacements = dict(zip(COLORS, colors, strict=True))
    return _COLOR_WORD.sub(lambda match: replacements.get(match[0].lower(), match[0]), sentence)


@cache
def _compute_color_matrix(colors: tuple[str, ...]) -> tuple[float, ...]:
    """The affine map that keeps the background, and so is also right for antialiased edges."""
    sources = np.array([[*color, 1] for color in (*COLORS.values(), _BACKGROUND)])
    targets = np.array([*map(COLORS.__getitem__, colors), _BACKGROUND])
    return tuple(np.linalg.solve(sources, targets).T.flatten().tolist())


def _sample_tower(random: Random) -> Box:
    size = SIZES["medium"]
    colors = random.choices(list(COLORS), k=random.randint(1, _MAX_BLOCKS))
    x = (BOX_SIDE - size) // 2
    return [Item(color, "square", size, x, BOX_SIDE - size - level * (size + 1)) for level, color in enumerate(colors)]


def _sample_scatter(random: Random) -> Box:
    """As in NLVR, an item that would cross the right or the bottom wall touches it."""
    items: list[Item] = []
    for size in random.choices(list(SIZES.values()), k=random.randint(1, _MAX_ITEMS)):
        for _ in range(BOX_SIDE):
            x, y = (min(random.randrange(BOX_SIDE), BOX_SIDE - size) for _ in "xy")
            if not any(-size <= x - item.x <= item.size and -size <= y - item.y <= item.size for item in items):
                items.append(Item(random.choice(list(COLORS)), random.choice(SHAPES), size, x, y))
                break
    return items


@cache
def _draw_mask(shape: str, size: int) -> Image.Image:
    side = size * _SUPERSAMPLING
    mask = Image.new("L", (side, side), 255 if shape == "square" else 0)
    last = side - 1
    if shape == "circle":
        ImageDraw.Draw(mask).ellipse((0, 0, last, last), 255)
    elif shape == "triangle":
        ImageDraw.Draw(mask).polygon([(0, last), (last, last), (last / 2, 0)], 255)
    return mask.reduce(_SUPERSAMPLING)
