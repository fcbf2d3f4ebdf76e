"""A home's placements on disk."""

import json
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from wmir.render.placement.generator import Placement
from wmir.render.rasterizer import View
from wmir.runs.files import report_write_errors

PLACEMENT_DIRECTORY = "placements"

_ROWS_FILE = "rows.json"
_PATH_COLUMNS = ("image", "depth", "object_image", "object_depth")
_JPEG_QUALITY = 90


def write_placements(home_directory: Path, home_id: int, placements: Sequence[Placement]) -> None:
    """Their directory appears only when it is complete. Depth is in millimetres, as 16-bit PNG."""
    staging_directory = home_directory / f".{PLACEMENT_DIRECTORY}.partial"
    names_by_view: dict[int, tuple[str, str]] = {}

    def write_view(view: View, kind: str) -> tuple[str, str]:
        if id(view) not in names_by_view:
            stem = f"{kind}_{len(names_by_view):02}"
            image_name, depth_name = names_by_view[id(view)] = f"{stem}.jpg", f"{stem}_depth.png"
            view.image.save(staging_directory / image_name, quality=_JPEG_QUALITY)
            Image.fromarray((1000 * view.depth).round().astype(np.uint16)).save(staging_directory / depth_name)
        return names_by_view[id(view)]

    with report_write_errors(home_directory):
        shutil.rmtree(staging_directory, ignore_errors=True)
        staging_directory.mkdir()
        rows = []
        for placement in placements:
            names = *write_view(placement.destination, "destination"), *write_view(placement.held_object, "object")
            row = dict(zip(_PATH_COLUMNS, names, strict=True)) | {"collision": placement.outcome != "safe"}
            row |= {"outcome": placement.outcome, "obstacle": placement.obstacle, "environment": str(home_id)}
            rows += [row | {"caption": caption} for caption in placement.captions]
        (staging_directory / _ROWS_FILE).write_text(json.dumps(rows), encoding="utf-8")
        staging_directory.rename(home_directory / PLACEMENT_DIRECTORY)


def read_placement_rows(root: Path, home_path: Path) -> Iterator[dict[str, Any]]:
    """Yield the rows of `placements.jsonl` for the home whose JSON is at `home_path`, if it has placements."""
    directory = home_path.parent / PLACEMENT_DIRECTORY
    for row in json.loads((directory / _ROWS_FILE).read_bytes()) if directory.is_dir() else ():
        yield row | {column: (directory / row[column]).relative_to(root).as_posix() for column in _PATH_COLUMNS}
