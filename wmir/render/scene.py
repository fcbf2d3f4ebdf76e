"""The scene graph. Lengths are in metres, y points up, and a room spans x and z from 0."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

type Vector = tuple[float, float, float]

IMAGE_SIZE = 600
ROOM_HEIGHT = 2.7
CAMERA_HEIGHT = 1.55

_CAMERA_PITCH = np.radians(25)  # downwards
# A field of view of 90 degrees, with clipping planes at 0.05 and 20 m.
_PROJECTION = np.array([[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, -1.005, -0.1], [0, 0, -1, 0]])


@dataclass(frozen=True, eq=False)
class Mesh:
    """Triangles of one material.

    Attributes:
        vertices: For each vertex its position, normal and texture coordinates, as 8 float32 values.
        faces: Three vertex indices for each triangle.
        texture: Multiplies `colour`. Its transparent pixels are holes.
        colour: Red, green, blue and opacity, from 0 to 1.
    """

    vertices: np.ndarray
    faces: np.ndarray
    texture: Image.Image | None = None
    colour: tuple[float, ...] = (1, 1, 1, 1)

    @cached_property
    def corners(self) -> np.ndarray:
        """The corners of its bounding box, as the columns of a 4 x 8 matrix."""
        positions = self.vertices[:, :3]
        return np.array(list(product(*zip(positions.min(0), positions.max(0), strict=True), [1]))).T


@dataclass(frozen=True)
class Asset:
    """A 3D model. The centre of its base is at the origin, and its front faces +z.

    Attributes:
        id: Its id in the furniture libraries, or "generated".
        meshes: Its geometry.
        size: Its extent along x, y and z.
    """

    id: str
    meshes: Sequence[Mesh]
    size: np.ndarray


@dataclass(frozen=True)
class SceneObject:
    """An asset in a room.

    Attributes:
        entity: A key of `ENTITY_TYPES`.
        asset: Its 3D model.
        pose: The 4 x 4 transform from the asset's coordinates to the room's.
        parent_id: The instance id of the object that it stands on.
    """

    entity: str
    asset: Asset
    pose: np.ndarray
    parent_id: int | None = None

    @cached_property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The minimum and the maximum corner of its axis-aligned bounding box."""
        half_extent = np.abs(self.pose[:3, :3]) @ self.asset.size / 2
        lift = np.array([0, half_extent[1], 0])
        return self.pose[:3, 3] - half_extent + lift, self.pose[:3, 3] + half_extent + lift


@dataclass(frozen=True)
class Camera:
    """A view from one of a room's camera positions. At a `heading` of 0 degrees it faces -z, and at 90 it faces +x."""

    position_index: int
    x: float
    z: float
    heading: int
    y: float = CAMERA_HEIGHT
    pitch: float = _CAMERA_PITCH
    zoom: float = 1.0  # the focal length, over that of a field of view of 90 degrees

    def build_view_projection(self) -> np.ndarray:
        """Return the transform from the room's coordinates to clip space. Its last row gives the depth."""
        cosine, sine = np.cos(self.pitch), np.sin(self.pitch)
        pitch = np.array([[1, 0, 0, 0], [0, cosine, -sine, 0], [0, sine, cosine, 0], [0, 0, 0, 1]])
        pose = build_pose(self.x, self.y, self.z, -np.radians(self.heading))
        return np.diag([self.zoom, self.zoom, 1, 1]) @ _PROJECTION @ pitch @ np.linalg.inv(pose)


@dataclass(frozen=True)
class Lighting:
    """A point light at `position` with the RGB factors `tint`, and a map of the shadows on the floor."""

    position: Vector
    tint: Vector
    shadow_map: Image.Image


@dataclass(frozen=True)
class Room:
    """A furnished room.

    Attributes:
        name: A key of `ROOM_TYPES`.
        width: Its extent along x.
        depth: Its extent along z.
        surfaces: Its walls, floor and ceiling, which have the instance id 0.
        objects: By instance id, from 1.
        lighting: Its light and shadows.
        cameras: Its views.
    """

    name: str
    width: float
    depth: float
    surfaces: Sequence[Mesh]
    objects: dict[int, SceneObject]
    lighting: Lighting
    cameras: Sequence[Camera]


def build_pose(x: float = 0, y: float = 0, z: float = 0, yaw: float = 0) -> np.ndarray:
    """Return the transform that rotates by `yaw` radians about y, and then translates."""
    cosine, sine = np.cos(yaw), np.sin(yaw)
    return np.array([[cosine, 0, sine, x], [0, 1, 0, y], [-sine, 0, cosine, z], [0, 0, 0, 1]])


def build_quad(
    origin: ArrayLike, u_edge: ArrayLike, v_edge: ArrayLike, texture: Image.Image | None, repeats: ArrayLike = (1, 1)
) -> Mesh:
    """Return the parallelogram with these edges from `origin`, along which `texture` occurs `repeats` times."""
    edges = np.array([u_edge, v_edge])
    coordinates = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
    normals = np.tile(np.cross(*edges), (4, 1))
    vertices = np.hstack([np.add(origin, coordinates @ edges), normals, coordinates * np.asarray(repeats)])
    return Mesh(vertices.astype(np.float32), np.array([[0, 1, 2], [0, 2, 3]], np.int32), texture)
