"""Boxes drawn on images. Roles differ in dash pattern as well as in colour, and the colours are Okabe and Ito's."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import matplotlib
from PIL import Image, ImageDraw, ImageFont

from wmir.boxes import Box, compute_area, compute_intersection
from wmir.terminal import escape_text


class LineStyle(NamedTuple):
    """A colour, and the length of a dash in line widths; 0 is a solid line."""

    color: str
    dash: int = 0


class Overlay(NamedTuple):
    """A box to draw."""

    box: Box
    style: LineStyle
    label: str = ""


TARGET_STYLE = LineStyle("#56B4E9")
PREDICTION_STYLE = LineStyle("#E69F00", 4)
OTHER_RUN_STYLE = LineStyle("#FFFFFF", 1)
PALETTE = [LineStyle(color) for color in ("#E69F00", "#56B4E9", "#F0E442", "#009E73", "#CC79A7", "#FFFFFF", "#D55E00")]

_MAX_INSET_TARGET_AREA = 0.01
_INSET_FRACTION = 0.42  # of the output's shorter side
_MIN_CLOSE_UP_PIXELS = 24
_MAX_LABEL_LENGTH = 40
_MAX_CAPTION_LENGTH = 200


def draw_overlays(image: Image.Image, overlays: Sequence[Overlay], side: int | None = None) -> Image.Image:
    """Return the full `image` with `overlays`, its longer side scaled to `side` if that is set."""
    scale = side / max(image.size) if side else 1
    size = max(1, round(image.width * scale)), max(1, round(image.height * scale))
    return _draw_window(image, (0, 0, 1, 1), size, overlays)


def draw_close_up(image: Image.Image, box: Box, overlays: Sequence[Overlay], side: int, margin: float) -> Image.Image:
    """Return a square around `box`, `margin` times as wide. If that exceeds the image, return the full image."""
    length = max(
        margin * (box[2] - box[0]) * image.width, margin * (box[3] - box[1]) * image.height, _MIN_CLOSE_UP_PIXELS
    )
    if length > min(image.size):
        return draw_overlays(image, overlays, side)
    width, height = length / image.width, length / image.height
    left = min(max((box[0] + box[2] - width) / 2, 0), 1 - width)
    top = min(max((box[1] + box[3] - height) / 2, 0), 1 - height)
    return _draw_window(image, (left, top, min(left + width, 1), min(top + height, 1)), (side, side), overlays)


def draw_with_inset(
    image: Image.Image, target: Box, overlays: Sequence[Overlay], side: int | None = None
) -> Image.Image:
    """Return `draw_overlays` and, for a small `target`, a close-up in the corner where it occludes the least."""
    output = draw_overlays(image, overlays, side)
    if compute_area(target) >= _MAX_INSET_TARGET_AREA:
        return output
    inset = draw_close_up(image, target, overlays, max(1, round(_INSET_FRACTION * min(output.size))), margin=2.5)
    ImageDraw.Draw(inset).rectangle((0, 0, inset.width - 1, inset.height - 1), outline="white", width=2)
    width, height = inset.width / output.width, inset.height / output.height
    boxes = [target, *(overlay.box for overlay in overlays)]

    def rank_corner(corner: tuple[float, float]) -> list[float]:
        x, y = corner
        inset_box = x, y, x + width, y + height
        occlusions = [compute_intersection(inset_box, box) / (compute_area(box) or 1) for box in boxes]
        distance = abs(x + width / 2 - target[0]) + abs(y + height / 2 - target[1])
        return [occlusions[0], sum(occlusions), -distance]

    x, y = min(((x, y) for x in (0, 1 - width) for y in (0, 1 - height)), key=rank_corner)
    output.paste(inset, (round(x * output.width), round(y * output.height)))
    return output


def add_caption(image: Image.Image, lines: Sequence[str]) -> Image.Image:
    """Return `image` with `lines` of text below it, each truncated to its width."""
    font_size = max(11, image.width // 42)
    line_height = round(font_size * 1.4)
    output = Image.new("RGB", (image.width, image.height + line_height * len(lines) + font_size // 2), "white")
    output.paste(image)
    draw, font = ImageDraw.Draw(output), _load_font(font_size)
    for index, line in enumerate(lines):
        text = escape_text(line)[:_MAX_CAPTION_LENGTH]
        while len(text) > 1 and font.getlength(text) > image.width - font_size:
            text = text[: -2 - len(text) // 20] + "…"
        draw.text((font_size // 2, image.height + font_size // 3 + index * line_height), text, "black", font)
    return output


def _draw_window(image: Image.Image, window: Box, size: tuple[int, int], overlays: Sequence[Overlay]) -> Image.Image:
    left, top, right, bottom = window
    source_box = (left * image.width, top * image.height, right * image.width, bottom * image.height)
    output = image.resize(size, Image.Resampling.BILINEAR, source_box)
    draw, line_width = ImageDraw.Draw(output), max(2, round(max(size) / 300))
    outlines = []
    for box, style, label in overlays:
        x1, x2 = sorted((x - left) / (right - left) * size[0] for x in box[::2])
        y1, y2 = sorted((y - top) / (bottom - top) * size[1] for y in box[1::2])
        if x2 >= 0 and y2 >= 0 and x1 <= size[0] and y1 <= size[1]:
            # The line is outside the box, so that it occludes nothing of a small object, but inside the output.
            start = max(x1 - line_width, 0), max(y1 - line_width, 0)
            end = min(x2 + line_width, size[0]) - 1, min(y2 + line_width, size[1]) - 1
            outlines.append(([round(edge) for edge in (*start, *end)], style, label))

    for (x1, y1, x2, y2), _, _ in outlines:
        draw.rectangle((x1 - 1, y1 - 1, x2 + 1, y2 + 1), outline="black", width=line_width + 2)
    for corners, style, _ in outlines:
        _draw_dashes(draw, corners, style.color, style.dash * line_width or max(size), line_width)
    for (x1, y1, _, _), style, label in outlines:
        if label:
            _draw_label(draw, escape_text(label)[:_MAX_LABEL_LENGTH], (x1, y1), style.color, size)
    return output


def _draw_dashes(draw: ImageDraw.ImageDraw, corners: list[int], color: str, dash_length: int, line_width: int) -> None:
    x1, y1, x2, y2 = corners
    period = dash_length + 2 * line_width
    for x in range(x1, x2 + 1, period):
        for y in (y1, y2 - line_width + 1):
            draw.rectangle((x, y, min(x + dash_length - 1, x2), y + line_width - 1), color)
    for y in range(y1, y2 + 1, period):
        for x in (x1, x2 - line_width + 1):
            draw.rectangle((x, y, x + line_width - 1, min(y + dash_length - 1, y2)), color)


def _draw_label(
    draw: ImageDraw.ImageDraw, label: str, corner: tuple[float, float], color: str, size: tuple[int, int]
) -> None:
    font = _load_font(max(10, max(size) // 48))
    width, height = font.getlength(label) + 4, font.size + 4
    x = max(min(corner[0], size[0] - width), 0)
    y = corner[1] - height if corner[1] >= height else corner[1]
    draw.rectangle((x, y, x + width, y + height), color)
    draw.text((x + 2, y + 1), label, "black", font)


@cache
def _load_font(size: int) -> ImageFont.FreeTypeFont:
    """Pillow's default font has no accents."""
    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), size)
