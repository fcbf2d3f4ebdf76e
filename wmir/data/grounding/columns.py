"""Which column of a user's table has the image, the phrase and the box."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any, Self

from wmir.data.tables import describe_header

HINT = "Each row needs an image, a phrase and a box; --data.columns names your own, as in phrase=caption,box=solution"
SIZE_COLUMNS = ("image_width", "image_height")

# Not "caption" or "text", which may describe the entire image.
_ALIASES = {
    "image": ("image_path", "image_name", "image_file", "file_name", "filename", "file_path"),
    "phrase": ("expression", "referring_expression", "sentence", "sentences", "sent"),
    "entity": ("label", "label_name", "class", "class_name", "category", "category_name"),
}
_BOX_LAYOUTS = {
    "xyxy": [("x1", "y1", "x2", "y2"), ("xmin", "ymin", "xmax", "ymax"), ("x_min", "y_min", "x_max", "y_max")],
    "xywh": [
        *(("x", "y", "w", "h"), ("x", "y", "width", "height"), ("left", "top", "width", "height")),
        *(("bbox_x", "bbox_y", "bbox_width", "bbox_height"), ("bbox_x", "bbox_y", "bbox_w", "bbox_h")),
    ],
    "cxcywh": [("cx", "cy", "w", "h"), ("cx", "cy", "width", "height"), ("x_center", "y_center", "width", "height")],
}
_SINGLE_BOX_LAYOUTS = [("box",), ("bbox",)]
_VALUE_COLUMNS = (*_ALIASES, "environment", "split", *SIZE_COLUMNS)
MAPPABLE_COLUMNS = (*_VALUE_COLUMNS, "box", "x1", "y1", "x2", "y2", "x", "y", "w", "h", "cx", "cy")
_LMMS_LAB_COLUMNS = {"question_id", "question", "answer", "bbox"}  # its `answer` lists the phrases


def list_header_layouts(overrides: Mapping[str, str]) -> list[tuple[str, str]]:
    """Return the pairs of columns by which the header of a CSV is recognized."""
    images, phrases, entities = (
        [overrides[name]] if name in overrides else [name, *_ALIASES[name]] for name in _ALIASES
    )
    return list(product(images, [*phrases, *entities]))


@dataclass(frozen=True)
class Columns:
    """The table's column for each of wmir's that it has, and its one or four `box` columns.

    `is_entity_inferred` says whether the entity's column was recognized by another name.
    """

    values: dict[str, str]
    box: tuple[str, ...]
    is_entity_inferred: bool

    @classmethod
    def resolve_header(cls, header: Collection[str], box_format: str | None, overrides: Mapping[str, str]) -> Self:
        """Raise `ValueError` if a column is missing or ambiguous. Without a `box_format`, any box is accepted."""
        if missing := [column for column in overrides.values() if column not in header]:
            raise ValueError(f"it has no column {missing[0]}, which --data.columns names. {describe_header(header)}")
        if _LMMS_LAB_COLUMNS.issubset(header) and "phrase" not in header:
            overrides = {"phrase": "answer", **overrides}
        free_columns = [column for column in header if column not in overrides.values()]
        values = {name: overrides.get(name) or _find_column(name, free_columns) for name in ("image", "phrase")}
        # With phrases, the entity only groups the results, so it is never inferred.
        optional_names = [name for name in _VALUE_COLUMNS if name not in values]
        values |= {name: overrides.get(name) or (name if name in free_columns else "") for name in optional_names}
        is_entity_inferred = not values["phrase"] and not values["entity"]
        if is_entity_inferred:
            values["entity"] = _find_column("entity", free_columns)
        if not values["image"] or not (values["phrase"] or values["entity"]):
            name = "phrase" if values["image"] else "image"
            raise ValueError(f"it has no column {name}. {describe_header(header)}. {HINT}")
        return cls(
            {name: column for name, column in values.items() if column},
            _find_box(header, box_format, overrides),
            is_entity_inferred,
        )

    def select_values(self, row: Mapping[str, Any]) -> dict[str, Any]:
        """Return the cells of `row` under wmir's names, with the four numbers or their one cell as `box`."""
        box = [row[column] for column in self.box] if len(self.box) == 4 else row[self.box[0]]
        return {name: row[column] for name, column in self.values.items()} | {"box": box}


def _find_column(name: str, header: Collection[str]) -> str:
    if name in header:
        return name
    aliases = [alias for alias in _ALIASES[name] if alias in header]
    if len(aliases) > 1:
        raise ValueError(f"{' and '.join(aliases)} could each be its {name}; set --data.columns {name}={aliases[0]}")
    return next(iter(aliases), "")


def _find_box(header: Collection[str], box_format: str | None, overrides: Mapping[str, str]) -> tuple[str, ...]:
    layout = box_format and box_format.partition("_")[0]
    four_column_layouts = (
        _BOX_LAYOUTS[layout] if layout else [item for items in _BOX_LAYOUTS.values() for item in items]
    )
    layouts = [*_SINGLE_BOX_LAYOUTS, *four_column_layouts]
    candidates = [names for names in layouts if not overrides.keys().isdisjoint(names)] or layouts
    mapped_layouts = [tuple(overrides.get(name, name) for name in names) for names in candidates]
    matches = [columns for columns in mapped_layouts if all(column in header for column in columns)]
    if not matches or (layout and len(matches) > 1):
        alternatives = " or ".join(", ".join(columns) for columns in matches or layouts)
        raise ValueError(f"for {box_format or 'a box'} it needs exactly one of these sets of columns: {alternatives}")
    return matches[0]
