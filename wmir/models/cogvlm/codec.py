"""CogVLM's boxes: text such as `[[086,540,400,760;012,040,300,460]]`, in thousandths of the image."""

import re
from collections.abc import Sequence

from wmir.boxes import Box, BoxSpan

GROUP_END = "]]"

_GROUP = re.compile(r"\[\[([^\[\]]*)\]\]")
_ITEM = re.compile("[^;]+")
_BOX = re.compile(",".join([r"\s*([0-9]{1,4})\s*"] * 4))


def read_boxes(text: str) -> list[BoxSpan]:
    """Return every four integers inside a closed group as a box.

    Reversed corners are kept. Such a box has an IoU of 0 with any other.

    >>> read_boxes("A mug [[100,200,300,400]], a point [[500,500]], and [[100,200,3")
    [((0.1, 0.2, 0.3, 0.4), (8, 23))]
    """
    boxes = []
    for group in _GROUP.finditer(text):
        for item in _ITEM.finditer(text, *group.span(1)):
            if numbers := _BOX.fullmatch(item[0]):
                x1, y1, x2, y2 = (min(int(number) / 1000, 1.0) for number in numbers.groups())
                boxes.append(((x1, y1, x2, y2), item.span()))
    return boxes


def write_boxes(boxes: Sequence[Box]) -> str:
    """Return the answer that has one or more `boxes`. Edges are rounded to thousandths below 1000, and stay distinct.

    >>> write_boxes([(0.0864, 0.54, 0.4, 0.7596), (0.9998, 0.0, 1.0, 0.0001)])
    '[[086,540,400,760;998,000,999,001]]'
    """
    items = []
    for box in boxes:
        x1, x2 = _quantize_interval(box[0], box[2])
        y1, y2 = _quantize_interval(box[1], box[3])
        items.append(f"{x1:03d},{y1:03d},{x2:03d},{y2:03d}")
    return f"[[{';'.join(items)}{GROUP_END}"


def _quantize_interval(low: float, high: float) -> tuple[int, int]:
    start, end = round(low * 1000), min(round(high * 1000), 999)
    if start < end:
        return start, end
    start = min(int((low + high) * 500), 998)
    return start, start + 1
