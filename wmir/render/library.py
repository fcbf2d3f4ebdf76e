"""The 3D models in Sweet Home 3D's furniture libraries, which are zip files."""

import io
import posixpath
import re
import zipfile
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
lazy import trimesh

from wmir.errors import WmirError, get_first_line
from wmir.render.catalogue import EXCLUDED_MODELS
from wmir.render.scene import Asset, Mesh

# Each library's file name and licence. Their order is part of what a home's id determines.
LICENCES = {
    "BlendSwap-CC-0": "[CC0](https://creativecommons.org/publicdomain/zero/1.0/)",
    "BlendSwap-CC-BY": "[CC BY 3.0](https://creativecommons.org/licenses/by/3.0/)",
    "KatorLegaz": "[CC BY 3.0 US](https://creativecommons.org/licenses/by/3.0/us/)",
    "Scopia": "[CC BY 3.0](https://creativecommons.org/licenses/by/3.0/)",
}

_VERSION = "1.8"
_INSTALL_HINT = "Run `sudo apt install sweethome3d-furniture`, or set --libraries to a directory with its .sh3f files"
_MODEL_PROPERTY = re.compile(r"^(\w+)#(\d+)=(.*?)\s*$", re.MULTILINE)
_DEFAULT_GREY = (200, 200, 200)
_MIN_OPACITY = 0.45  # so that glass is visible


@dataclass(frozen=True)
class LibraryEntry:
    """One 3D model: the name of its library, and its properties there."""

    library: str
    properties: dict[str, str]


class FurnitureLibrary:
    """The indoor models of all libraries in `directory`, by asset id. Raise `WmirError` if a library is unusable."""

    def __init__(self, directory: Path) -> None:
        self._archives: dict[str, zipfile.ZipFile] = {}
        self._assets: dict[str, Asset] = {}
        self.entries: dict[str, LibraryEntry] = {}
        for name in LICENCES:
            for properties in self._read_library(name, directory / f"{name}.sh3f"):
                is_excluded = properties["id"].partition("#")[2] in EXCLUDED_MODELS
                if not is_excluded and properties["category"] != "Exterior":
                    self.entries[properties["id"]] = LibraryEntry(name, properties)

    def find_asset_ids(self, model_names: Collection[str]) -> list[str]:
        """Return the ids of the models with one of `model_names`."""
        return [asset_id for asset_id, entry in self.entries.items() if entry.properties["name"] in model_names]

    def load_asset(self, asset_id: str) -> Asset:
        """Return the model, upright and at the size that its library states. It is cached."""
        if asset_id not in self._assets:
            entry = self.entries[asset_id]
            self._assets[asset_id] = _read_asset(self._archives[entry.library], entry.properties)
        return self._assets[asset_id]

    def _read_library(self, name: str, path: Path) -> Collection[dict[str, str]]:
        try:
            self._archives[name] = zipfile.ZipFile(path)
            text = self._archives[name].read("PluginFurnitureCatalog.properties").decode("unicode_escape")
        except (OSError, KeyError, zipfile.BadZipFile) as error:
            raise WmirError(
                f"cannot read the furniture library {path}: {get_first_line(error)}. {_INSTALL_HINT}"
            ) from error
        if f"version={_VERSION}" not in text.splitlines():
            raise WmirError(f"{path} is not of version {_VERSION}, and would give other homes. {_INSTALL_HINT}")
        properties_by_number: dict[str, dict[str, str]] = {}
        for key, number, value in _MODEL_PROPERTY.findall(text):
            properties_by_number.setdefault(number, {})[key] = value
        return properties_by_number.values()


class _ArchiveDirectory(Mapping[str, bytes]):
    """The files in one directory of a zip file, in which trimesh looks up materials and textures."""

    def __init__(self, archive: zipfile.ZipFile, directory: str) -> None:
        self._archive = archive
        self._directory = directory

    def __getitem__(self, name: str) -> bytes:
        return self._archive.read(posixpath.normpath(posixpath.join(self._directory, name.strip())))

    def __iter__(self) -> Iterator[str]:
        return (path.name for path in zipfile.Path(self._archive, f"{self._directory}/").iterdir())

    def __len__(self) -> int:
        return sum(1 for _ in self)


def _read_asset(archive: zipfile.ZipFile, properties: Mapping[str, str]) -> Asset:
    directory, file_name = posixpath.split(properties["model"].lstrip("/"))
    files = _ArchiveDirectory(archive, directory)
    scene = trimesh.load_scene(io.BytesIO(files[file_name]), "obj", resolver=files, process=False)
    parts = [part for part in scene.dump() if isinstance(part, trimesh.Trimesh) and len(part.faces)]

    rotation = np.array(properties.get("modelRotation", "1 0 0 0 1 0 0 0 1").split(), float).reshape(3, 3)
    positions = np.vstack([part.vertices for part in parts]) @ rotation.T
    minimum, maximum = positions.min(0), positions.max(0)
    base_centre = np.array([(minimum[0] + maximum[0]) / 2, minimum[1], (minimum[2] + maximum[2]) / 2])
    size = np.array([float(properties[name]) for name in ("width", "height", "depth")]) / 100
    meshes = []
    for part in parts:
        part_positions = (part.vertices @ rotation.T - base_centre) * size / (maximum - minimum)
        meshes.append(_convert_mesh(part, part_positions, part.vertex_normals @ rotation.T))
    return Asset(properties["id"], meshes, size)


def _convert_mesh(part: Any, positions: np.ndarray, normals: np.ndarray) -> Mesh:
    material = getattr(part.visual, "material", None)
    coordinates = getattr(part.visual, "uv", None)
    texture = getattr(material, "image", None)
    rgb = np.ones(3)
    if texture is None or coordinates is None or min(texture.size) <= 2:  # trimesh's placeholder has 2 x 2 pixels
        texture, coordinates = None, np.zeros((len(positions), 2))
        rgb = np.array(getattr(material, "diffuse", _DEFAULT_GREY))[:3] / 255
    opacity = float(np.ravel(getattr(material, "kwargs", {}).get("d", 1))[-1])
    vertices = np.hstack([positions, normals, coordinates]).astype(np.float32)
    return Mesh(vertices, np.ascontiguousarray(part.faces, np.int32), texture, (*rgb, max(opacity, _MIN_OPACITY)))
