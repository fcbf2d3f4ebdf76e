"""From the objects in a home's JSON to rows of the annotation table."""

from array import array
from collections.abc import Iterable, Iterator
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa

from wmir.boxes import EDGES, NO_BOX, Box
from wmir.data.grounding.layout import Frame, locate_frame
from wmir.data.limits import MAX_NESTING
from wmir.data.names import format_entity_name
from wmir.data.schema import SCHEMA, Annotation, validate_box
from wmir.data.values import parse_object_list

type View = dict[str, Any]  # an entry of an object's `images`

_OBJECT_FIELDS = ("environment", "entity", "parent", "words")
_get_corners = itemgetter(*EDGES)
_get_size = itemgetter("width", "height")


class HomeTableBuilder:
    """Collects the rows of several homes. Each object and each frame is stored once, and a row has an index of both.

    For `is_inclusive`, see `read_homes`.
    """

    def __init__(self, is_inclusive: bool) -> None:
        self._end_offset = int(is_inclusive)
        self._objects: list[tuple[str, str, str, list[str]]] = []  # in `_OBJECT_FIELDS`
        self._frames: list[Frame] = []
        self._object_indices: list[int] = []
        self._frame_indices: list[int] = []
        self._boxes: list[np.ndarray] = []
        self._problems: list[str] = []

    def __len__(self) -> int:
        return len(self._problems)

    def add_home(self, objects: Any, environment: str, directory: str) -> set[str]:
        """Add the home whose file is in `directory`. Return the images of its valid rows."""
        views: list[View] = []
        object_indices: list[int] = []
        names: list[str] = []
        for entity, parent, words, object_views in _walk_objects(objects):
            object_indices += [len(self._objects)] * len(object_views)
            self._objects.append((environment, entity, parent, words))
            views += object_views
            names += entity, *words

        paths: dict[str, int] = {}
        first_frame_index = len(self._frames)
        frame_indices = [paths.setdefault(view["image"], first_frame_index + len(paths)) for view in views]
        # A lone surrogate must raise here, where the error names its file.
        "".join([environment, directory, *names, *paths]).encode()
        frames = [locate_frame(directory, path) for path in paths]
        self._frames += frames

        boxes, problems = _parse_boxes(views, self._end_offset)
        images = {frame.image for frame in frames}
        distinct_row_count = len(set(zip(object_indices, frame_indices, strict=True)))
        has_duplicates = len(images) < len(paths) or distinct_row_count < len(views)
        if has_duplicates or any(problems) or "" in names or any(frame.problem for frame in frames):
            problems = list(self._find_problems(zip(object_indices, frame_indices, problems, strict=True)))
            valid_indices = (index for index, problem in zip(frame_indices, problems, strict=True) if not problem)
            images = {self._frames[index].image for index in valid_indices}
        self._problems += problems
        self._object_indices += object_indices
        self._frame_indices += frame_indices
        self._boxes.append(boxes)
        return images

    def build_table(self) -> pa.Table:
        columns = {name: pa.repeat(value, len(self)) for name, value in Annotation._field_defaults.items()}
        columns |= zip((*EDGES, "width", "height"), np.concatenate(self._boxes, axis=1), strict=True)
        for names, values, indices in (
            (_OBJECT_FIELDS, self._objects, self._object_indices),
            (Frame._fields, self._frames, self._frame_indices),
        ):
            structs = pa.array(values, pa.struct(map(SCHEMA.field, names)))
            columns |= zip(names, structs.take(pa.array(indices, pa.int64())).flatten(), strict=True)
        return pa.table(columns | {"problem": self._problems}, schema=SCHEMA)

    def _find_problems(self, rows: Iterable[tuple[int, int, str]]) -> Iterator[str]:
        """Yield each row's first problem, from its object index, its frame index and the problem of its box."""
        earlier_rows = set()
        for object_index, frame_index, box_problem in rows:
            image, _, _, problem = self._frames[frame_index]
            if (object_index, image) in earlier_rows:
                problem = "frame is listed twice for one object"
            earlier_rows.add((object_index, image))
            _, entity, _, _ = self._objects[object_index]
            yield problem or box_problem or ("" if entity else "object has no assetType")


def _walk_objects(objects: Any, parent: str = "", depth: int = 0) -> Iterator[tuple[str, str, list[str], list[View]]]:
    """Yield the entity, parent, words and views of `objects` and of their descendants."""
    if objects and depth > MAX_NESTING:
        raise ValueError(f"its objects are nested more than {MAX_NESTING} deep")
    for annotated_object in parse_object_list(objects, f"children of {parent}" if parent else "objects"):
        asset_type = annotated_object.get("assetType")
        entity = format_entity_name(asset_type) if isinstance(asset_type, str) else ""
        words = _parse_words(annotated_object.get("lexical_reference"), entity)
        views = parse_object_list(annotated_object.get("images"), f"images of {entity}")
        for view in views:
            if not isinstance(view.get("image"), str):
                raise ValueError(f'an entry in the images of {entity} has no "image"')
        yield entity, parent, words, views
        if (children := annotated_object.get("children")) not in (None, []):
            yield from _walk_objects(children, entity, depth + 1)


def _parse_words(value: Any, entity: str) -> list[str]:
    words = [value] if isinstance(value, str) else value or []
    if not isinstance(words, list) or not {str}.issuperset(map(type, words)):
        raise ValueError(f"the lexical_reference of {entity} is not a list of words")
    return words


def _parse_boxes(views: list[View], end_offset: int) -> tuple[np.ndarray, list[str]]:
    """Return `_parse_box` of each view, as [6, views] and the problems. Integers inside the frame are vectorized."""
    try:
        numbers: list[Any] = []
        for view in views:
            numbers += _get_corners(view["bounding_box"])
            numbers += _get_size(view["resolution"])
        boxes = np.frombuffer(array("q", numbers), np.int64).reshape(-1, 6).T.astype(float, "C")
    except KeyError, TypeError, OverflowError:
        boxes = np.zeros((6, len(views)))
    starts, ends, sizes = boxes.reshape(3, 2, -1)  # views of `boxes`
    is_inside = ((starts >= 0) & (starts <= ends) & (ends < sizes) & (sizes < 2**31)).all(0)
    ends += end_offset
    boxes.reshape(3, 2, -1)[:2] /= np.maximum(sizes, 1)
    problems = [""] * len(views)
    for index in np.flatnonzero(~is_inside).tolist():
        box, width, height, problems[index] = _parse_box(views[index], end_offset)
        boxes[:, index] = *box, width, height
    return boxes, problems


def _parse_box(view: View, end_offset: int) -> tuple[Box, int, int, str]:
    """Return a view's box, frame size and problem. `origin` is ignored: old files misstate it, and none is flipped."""
    try:
        size, corners = view["resolution"], view["bounding_box"]
        width, height = int(float(size["width"])), int(float(size["height"]))
        x1 = float(corners["x1"] if "x1" in corners else corners["x1:"])
        y1, x2, y2 = float(corners["y1"]), float(corners["x2"]), float(corners["y2"])
    except KeyError, TypeError, ValueError, OverflowError:
        return NO_BOX, 0, 0, "box or resolution is missing or not numeric"
    if not (0 < width < 2**31 and 0 < height < 2**31):
        return NO_BOX, 0, 0, "resolution is not a size in pixels"
    if max(x2, y2) <= 1 and (x1 % 1 or y1 % 1 or x2 % 1 or y2 % 1):
        return NO_BOX, width, height, "box is in fractions of the image, but a home's boxes are in pixels"
    if x1 > x2 or y1 > y2:
        return NO_BOX, width, height, "box is reversed"
    box, problem = validate_box(x1 / width, y1 / height, (x2 + end_offset) / width, (y2 + end_offset) / height)
    return box, width, height, problem
