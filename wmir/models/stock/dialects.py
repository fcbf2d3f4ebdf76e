"""The dialects that Qwen-VL, PaliGemma and Florence-2 were trained on. Each is decoded freely.

A training target has no label, since an answer is to one phrase.
"""

import json
import re
from collections.abc import Sequence

from wmir.boxes import Box, BoxSpan
from wmir.models.stock.codec import BoxCodec

_NUMBER = r"\s*(-?[0-9]{1,6}(?:\.[0-9]{1,12})?)\s*"
_QWEN_BOX = re.compile(r"""["']bbox(?:_2d)?["']\s*:\s*\[""" + ",".join([_NUMBER] * 4) + r"\]")
_PALIGEMMA_BOX = re.compile(r"(?<![0-9]>)" + r"<loc([0-9]{4})>" * 4 + r"(?!<loc)")
_FLORENCE_BOX = re.compile(r"\s*".join([r"<loc_([0-9]{1,3})>"] * 4))


class Qwen3Codec(BoxCodec):
    """`[{"bbox_2d": [x1, y1, x2, y2], "label": "mug"}]`, in thousandths of the image."""

    template = 'Locate every "{phrase}" in the image, and output the bbox coordinates in JSON format.'
    tokens_per_box = 48
    scale = 1000

    def encode_boxes(self, boxes: Sequence[Box]) -> list[int]:
        objects = [{"bbox_2d": [round(edge * self.scale) for edge in box]} for box in boxes]
        return self.tokenizer.encode(json.dumps(objects), add_special_tokens=False)

    @classmethod
    def read_boxes(cls, text: str) -> list[BoxSpan]:
        boxes = []
        for match in _QWEN_BOX.finditer(text):
            x1, y1, x2, y2 = (float(value) / cls.scale for value in match.groups())
            boxes.append(((x1, y1, x2, y2), (match.start(1), match.end(4))))
        return boxes


class Qwen25Codec(Qwen3Codec):
    """The same text, in pixels of the image as the model's processor resizes it."""

    scale = 1
    pixel_multiple = 28


class PaliGemmaCodec(BoxCodec):
    """`<loc0100><loc0200><loc0300><loc0400> mug ; ...`, as y1, x1, y2 and x2 in 1024ths of the image."""

    template = "detect {phrase}"
    tokens_per_box = 16

    def encode_boxes(self, boxes: Sequence[Box]) -> list[int]:
        texts = (
            "".join(f"<loc{min(round(edge * 1024), 1023):04}>" for edge in (y1, x1, y2, x2)) for x1, y1, x2, y2 in boxes
        )
        return self.tokenizer.encode(" ; ".join(texts), add_special_tokens=False)

    @classmethod
    def read_boxes(cls, text: str) -> list[BoxSpan]:
        boxes = []
        for match in _PALIGEMMA_BOX.finditer(text):
            y1, x1, y2, x2 = (int(value) / 1024 for value in match.groups())
            boxes.append(((x1, y1, x2, y2), match.span()))
        return boxes


class FlorenceCodec(BoxCodec):
    """`mug<loc_100><loc_200><loc_300><loc_400>`, as x1, y1, x2 and y2 in 1,000 bins. A value is its bin's centre."""

    template = "<CAPTION_TO_PHRASE_GROUNDING>{phrase}"
    tokens_per_box = 8

    def encode_boxes(self, boxes: Sequence[Box]) -> list[int]:
        text = "".join(f"<loc_{min(int(edge * 1000), 999)}>" for box in boxes for edge in box)
        return [self.tokenizer.bos_token_id, *self.tokenizer.encode(text, add_special_tokens=False)]

    @classmethod
    def read_boxes(cls, text: str) -> list[BoxSpan]:
        boxes = []
        for match in _FLORENCE_BOX.finditer(text):
            x1, y1, x2, y2 = ((int(value) + 0.5) / 1000 for value in match.groups())
            boxes.append(((x1, y1, x2, y2), match.span()))
        return boxes
