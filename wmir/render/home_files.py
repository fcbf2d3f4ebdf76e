"""A generated home in the study's directory layout, and the credits for its 3D models."""

import json
import shutil
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from scipy import ndimage

from wmir.render.catalogue import ENTITY_TYPES
from wmir.render.library import LICENCES, FurnitureLibrary
from wmir.render.rasterizer import View
from wmir.render.scene import IMAGE_SIZE, Camera, Room
from wmir.runs.files import report_write_errors

type RenderView = Callable[[Room, Camera], View]

_GROUPS = ("Robocup", "Rockin1", "Rockin2", "S4R", "Simpleset", "Release1")
_JPEG_QUALITY = 85
_CREDITS_HEADER = """\
# Credits

These rooms are rendered from the furniture libraries of [Sweet Home 3D](https://www.sweethome3d.com), version 1.8. The
3D models are scaled and arranged at random, and each object's `assetId` names its model. Boxes are the visible pixels.
Entity types and lexical references are model-labelled. Distribute this file with the images.

| Library | Licence | Authors of the models that may occur |
|---|---|---|
"""


def get_home_directory(root: Path, home_id: int) -> Path:
    return root / _GROUPS[home_id % len(_GROUPS)] / str(home_id)


def list_home_files(root: Path) -> list[Path]:
    """Return the JSON of each complete home under `root`, by id."""
    paths = (path for group in _GROUPS for path in root.glob(f"{group}/[0-9]*/gen_*.json"))
    return sorted(paths, key=lambda path: (len(path.parent.name), path.parent.name))


def write_home(root: Path, home_id: int, rooms: Sequence[Room], render_view: RenderView) -> None:
    """Render every view of `rooms`. The home's directory appears only when it is complete."""
    directory = get_home_directory(root, home_id)
    staging_directory = directory.with_name(f".{home_id}.partial")  # readers ignore hidden directories
    with report_write_errors(directory):
        shutil.rmtree(staging_directory, ignore_errors=True)
        objects = [record for room in rooms for record in _write_room(staging_directory, home_id, room, render_view)]
        content = json.dumps({"objects": objects}, indent=1) + "\n"
        (staging_directory / f"gen_{home_id}.json").write_text(content, encoding="utf-8")
        staging_directory.rename(directory)


def format_credits(library: FurnitureLibrary) -> str:
    """Return `CREDITS.md`, for every 3D model in the catalogue, so that it is valid for any set of homes."""
    model_names = {name for entity in ENTITY_TYPES.values() for name in (*entity.models, *entity.unseen_models)}
    entries = [library.entries[asset_id] for asset_id in library.find_asset_ids(model_names)]
    lines = []
    for name, licence in LICENCES.items():
        authors = {entry.properties["creator"] for entry in entries if entry.library == name}
        lines.append(
            f"| {name} | {licence} | {', '.join(sorted(authors, key=lambda text: (text.casefold(), text)))} |\n"
        )
    return _CREDITS_HEADER + "".join(lines)


def _write_room(directory: Path, home_id: int, room: Room, render_view: RenderView) -> Iterable[dict[str, Any]]:
    """Write the room's images. Return the records of the objects without a parent, which contain the others."""
    records: dict[int, dict[str, Any]] = {
        instance_id: {
            "id": f"{room.name}|{instance_id}",
            "assetType": scene_object.entity,
            "assetId": scene_object.asset.id,
            "position": dict(zip("xyz", scene_object.pose[:3, 3].round(3).tolist(), strict=True)),
            "lexical_reference": ENTITY_TYPES[scene_object.entity].words,
            "images": [],
        }
        for instance_id, scene_object in room.objects.items()
    }
    for camera in room.cameras:
        view = render_view(room, camera)
        path = directory / _format_image_path(home_id, room, camera, "normal", "")
        path.parent.mkdir(parents=True, exist_ok=True)
        view.image.save(path, quality=_JPEG_QUALITY, optimize=True)
        # The study's annotations name the image with boxes drawn on it, from which readers derive the other.
        annotated_path = _format_image_path(home_id, room, camera, "bounding_box", "_bounding_box")
        for instance_id, slices in enumerate(ndimage.find_objects(view.instance_ids), 1):
            if slices:
                records[instance_id]["images"].append(_build_view_record(annotated_path, *slices))

    root_records = []
    for instance_id, scene_object in room.objects.items():
        if scene_object.parent_id is None:
            root_records.append(records[instance_id])
        else:
            records[scene_object.parent_id].setdefault("children", []).append(records[instance_id])
    return root_records


def _format_image_path(home_id: int, room: Room, camera: Camera, subdirectory: str, infix: str) -> str:
    file_name = f"{home_id}_{room.name}{infix}_pos_{camera.position_index}_{camera.heading}.jpg"
    return f"images/{room.name}/{subdirectory}/position_{camera.position_index}/{file_name}"


def _build_view_record(image_path: str, rows: slice, columns: slice) -> dict[str, Any]:
    """As in the study, `x2` and `y2` are the last pixel inside the box."""
    return {
        "image": image_path,
        "resolution": {"width": IMAGE_SIZE, "height": IMAGE_SIZE, "origin": "upper left"},
        "bounding_box": {"x1": columns.start, "y1": rows.start, "x2": columns.stop - 1, "y2": rows.stop - 1},
    }
