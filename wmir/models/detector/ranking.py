"""From a detector's proposals to an answer's boxes."""

import torch
from torchvision.ops import nms

from wmir.boxes import Box

_NMS_IOU = 0.5


def rank_boxes(boxes: torch.Tensor, scores: torch.Tensor, count: int) -> tuple[tuple[Box, ...], tuple[float, ...]]:
    """Return the best `count` boxes, clipped to the image and without duplicates, and their scores."""
    boxes = boxes.clamp(0, 1)
    indices = nms(boxes, scores, _NMS_IOU)[:count]
    return tuple(map(tuple, boxes[indices].tolist())), tuple(scores[indices].tolist())
