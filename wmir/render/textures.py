"""Random textures for walls, floors and paintings."""

import colorsys

import numpy as np
from PIL import Image, ImageDraw, ImageFilter
from scipy import ndimage

_FLOOR_PIXELS = 512
_WOOD_COLOUR = np.array([200, 155, 110])
_PAINTING_PIXELS = 256
_PAINTING_POLYGONS = 14


def draw_wall(random: np.random.Generator) -> Image.Image:
    """Return a pale wall with a white skirting board."""
    image = Image.new("RGB", (4, 256), _sample_colour(random, (0, 0.3), (0.7, 1)))
    ImageDraw.Draw(image).rectangle((0, 247, 4, 256), "white")
    return image


def draw_floor(random: np.random.Generator, has_tiles: bool) -> Image.Image:
    """Return 2 x 2 m of tiles or boards, which differ in brightness and have dark joints."""
    if has_tiles:
        colour = np.array(_sample_colour(random, (0, 0.2), (0.5, 0.95)))
        cell_height, cell_width, grain_sigma = 128, 128, (3.0, 3.0)
    else:
        colour = random.uniform(0.5, 1.15) * _WOOD_COLOUR
        cell_height, cell_width, grain_sigma = 32, 256, (0.7, 14.0)
    cells = random.normal(1, 0.06, (_FLOOR_PIXELS // cell_height, _FLOOR_PIXELS // cell_width))
    grain = ndimage.gaussian_filter(random.normal(0, 0.25, (_FLOOR_PIXELS, _FLOOR_PIXELS)), grain_sigma)
    brightness = np.kron(cells, np.ones((cell_height, cell_width))) * (1 + grain)
    brightness[::cell_height] *= 0.6
    brightness[:, ::cell_width] *= 0.6
    return Image.fromarray((brightness[..., None] * colour).clip(0, 255).astype(np.uint8))


def draw_painting(random: np.random.Generator) -> Image.Image:
    """Return blurred polygons in a dark frame."""
    image = Image.new("RGB", (_PAINTING_PIXELS, _PAINTING_PIXELS), _sample_colour(random, (0.1, 0.6), (0.5, 1)))
    for _ in range(_PAINTING_POLYGONS):
        corners = random.integers(0, _PAINTING_PIXELS, 8).tolist()
        ImageDraw.Draw(image).polygon(corners, _sample_colour(random, (0.2, 0.9), (0.3, 1)))
    image = image.filter(ImageFilter.GaussianBlur(random.uniform(0, 5)))
    frame_colour = _sample_colour(random, (0, 0.5), (0.05, 0.4))
    last_pixel = _PAINTING_PIXELS - 1
    ImageDraw.Draw(image).rectangle((0, 0, last_pixel, last_pixel), outline=frame_colour, width=12)
    return image


def _sample_colour(
    random: np.random.Generator, saturation_range: tuple[float, float], value_range: tuple[float, float]
) -> tuple[int, ...]:
    hue = random.random()
    saturation = random.uniform(*saturation_range)
    value = random.uniform(*value_range)
    return tuple(int(255 * channel) for channel in colorsys.hsv_to_rgb(hue, saturation, value))
