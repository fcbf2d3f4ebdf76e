"""How the study names frames and entities."""

import posixpath
import re
from functools import lru_cache
from typing import NamedTuple

from wmir.data.values import normalize_image_path

_FRAME_PATH = re.compile(
    r"(?P<prefix>(?:.*/)?)(?P<room>[^/]+)/(?:bounding_box|normal)/(?P<position>(?:[^/]+/)?)(?P<name>[^/]+)"
)
_DRAWN_INFIX = "_bounding_box_pos_"


class Frame(NamedTuple):
    """The fields of `Annotation` that follow from an image path."""

    image: str
    drawn_image: str
    room: str
    problem: str


@lru_cache(maxsize=4096)
def locate_frame(directory: str, path: str) -> Frame:
    """Return the frame without drawn boxes for a `path` in an annotation file in `directory`.

    Annotations name the frame with boxes drawn on it, which would show a model the answer.

    >>> locate_frame("S4R/7", "images/Hall/bounding_box/position_0/7_Hall_bounding_box_pos_0_90.jpg").image
    'S4R/7/images/Hall/normal/position_0/7_Hall_pos_0_90.jpg'
    """
    drawn_path = clean_path = posixpath.normpath(path.strip().replace("\\", "/"))
    room = ""
    if match := _FRAME_PATH.fullmatch(drawn_path):
        room = match["room"]
        file_name = "_pos_".join(match["name"].rsplit(_DRAWN_INFIX, 1))
        clean_path = f"{match['prefix']}{room}/normal/{match['position']}{file_name}"
    clean_path, problem = normalize_image_path(clean_path, directory)
    drawn_path, _ = normalize_image_path(drawn_path, directory)
    if not problem and not room and _DRAWN_INFIX in posixpath.basename(clean_path):
        problem = "image has boxes drawn on it, and the path of the frame without them is unknown"
    return Frame(clean_path, drawn_path, room, problem)
