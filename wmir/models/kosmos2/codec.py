"""Kosmos-2's boxes: two cells of a 32 by 32 grid, numbered row by row."""

import re
from collections.abc import Iterator, Sequence
from itertools import product

from wmir.boxes import Box, BoxSpan, compute_area, compute_iou

GRID_SIZE = 32
DELIMITER = "</delimiter_of_multi_objects/>"

_CELL = "<patch_index_(0[0-9]{3}|10[01][0-9]|102[0-3])>"
_PAIR = re.compile(rf"{_CELL}\s*{_CELL}")
_GROUP = re.compile(rf"<object>\s*{_PAIR.pattern}(?:\s*{DELIMITER}\s*{_PAIR.pattern})*\s*</object>")


def format_cell_token(cell: int) -> str:
    return f"<patch_index_{cell:04d}>"


def convert_cells_to_box(first: int, second: int) -> Box:
    """Return the box between the cells' centres or, if they share a row or a column, between their outer edges.

    >>> convert_cells_to_box(0, 33), convert_cells_to_box(0, 1)
    ((0.015625, 0.015625, 0.046875, 0.046875), (0.0, 0.0, 0.0625, 0.03125))
    """
    top, left = divmod(first, GRID_SIZE)
    bottom, right = divmod(second, GRID_SIZE)
    start, end = (0.0, 1.0) if top == bottom or left == right else (0.5, 0.5)
    return (left + start) / GRID_SIZE, (top + start) / GRID_SIZE, (right + end) / GRID_SIZE, (bottom + end) / GRID_SIZE


def read_boxes(text: str) -> list[BoxSpan]:
    """Return the boxes of every complete `<object>` group.

    Reversed corners are kept, as in the study. Such a box has an IoU of 0 with any other.
    """
    return [
        (convert_cells_to_box(int(pair[1]), int(pair[2])), pair.span())
        for group in _GROUP.finditer(text)
        for pair in _PAIR.finditer(text, *group.span())
    ]


def convert_box_to_cells(box: Box) -> tuple[int, int]:
    """Return the valid pair of cells that decodes to the highest IoU with `box`.

    The cells that contain its corners are often worse, because a pair decodes to centres or to outer edges.

    >>> convert_box_to_cells((0.5, 0.5, 0.501, 0.501)), convert_box_to_cells((0.0, 0.0, 1.0, 1.0))
    ((528, 528), (0, 1023))
    """
    return max(_list_nearby_pairs(box), key=lambda pair: compute_iou(convert_cells_to_box(*pair), box))


def can_match(target: Box, threshold: float) -> bool:
    """Return whether any pair of cells has an IoU with `target` greater than `threshold`."""
    if compute_area(target) <= threshold / GRID_SIZE**2:  # no box is smaller than a cell
        return False
    return any(compute_iou(convert_cells_to_box(*pair), target) > threshold for pair in _list_nearby_pairs(target))


def _list_nearby_pairs(box: Box) -> Iterator[tuple[int, int]]:
    """Yield the valid pairs within one cell of the corners of `box`, starting with the cells that contain them."""
    indices = [min(int(edge * GRID_SIZE), GRID_SIZE - 1) for edge in box]
    candidates = [[other for other in (index, index - 1, index + 1) if 0 <= other < GRID_SIZE] for index in indices]
    for left, top, right, bottom in product(*candidates):
        if left <= right and top <= bottom:
            yield top * GRID_SIZE + left, bottom * GRID_SIZE + right


def build_answer_tokens(boxes: Sequence[Box]) -> list[str]:
    """Return the tokens of the answer that has one or more `boxes`."""
    tokens = []
    for box in boxes:
        tokens += [*map(format_cell_token, convert_box_to_cells(box)), DELIMITER]
    return ["<object>", *tokens[:-1], "</object>"]
