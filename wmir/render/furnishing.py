"""Placing random objects in one room. The order of the random draws is part of what a home's id determines."""

from typing import NamedTuple

import numpy as np

from wmir.render.catalogue import ENTITY_TYPES
from wmir.render.library import FurnitureLibrary
from wmir.render.rasterizer import FloorPlan
from wmir.render.scene import IMAGE_SIZE, Asset, SceneObject, Vector, build_pose, build_quad
from wmir.render.textures import draw_painting
from wmir.settings import Furniture

GENERATED_ASSET_ID = "generated"

_WALL_FURNITURE_PROBABILITY = 0.9
_CHAIR_PROBABILITY = 0.8
_WALL_ATTEMPTS = 20
_CHILD_ATTEMPTS = 30
_MAX_UNEVENNESS = 0.04  # of the surface under a child
_MIN_PAINTING_DISTANCE = 1.1


class Wall(NamedTuple):
    """A wall's base from `origin` along `edge`. An asset that is rotated by `yaw` faces away from it."""

    origin: Vector
    edge: Vector
    yaw: float


class Furnisher:
    """Fills `objects`, by instance id, for a room of `width` and `depth`."""

    def __init__(
        self, random: np.random.Generator, library: FurnitureLibrary, furniture: Furniture, width: float, depth: float
    ) -> None:
        self.objects: dict[int, SceneObject] = {}
        self.walls = [
            Wall((0, 0, 0), (width, 0, 0), 0),
            Wall((width, 0, 0), (0, 0, depth), -np.pi / 2),
            Wall((width, 0, depth), (-width, 0, 0), np.pi),
            Wall((0, 0, depth), (0, 0, -depth), np.pi / 2),
        ]
        self._random = random
        self._library = library
        self._furniture = furniture
        self._width = width
        self._depth = depth

    def add_table(self, entity: str) -> None:
        """Add an object near the centre of the room."""
        asset = self._sample_asset(entity)
        x = self._width / 2 + self._random.normal(0, 0.3)
        z = self._depth / 2 + self._random.normal(0, 0.3)
        yaw = self._random.integers(2) * np.pi / 2
        self._try_add(SceneObject(entity, asset, build_pose(x, 0, z, yaw)))

    def add_wall_furniture(self, entity: str) -> None:
        """Add an object with its back to a wall, unless it is omitted at random or there is no space."""
        asset = self._sample_asset(entity)
        if self._random.random() >= _WALL_FURNITURE_PROBABILITY:
            return
        for _ in range(_WALL_ATTEMPTS):
            if self._try_add(SceneObject(entity, asset, self._sample_wall_pose(asset.size[2] / 2 + 0.03))):
                return

    def add_chairs(self, table: SceneObject) -> None:
        """Add chairs of one model that face `table`."""
        if not (chair_count := ENTITY_TYPES[table.entity].chair_count):
            return
        asset = self._sample_asset("Chair")
        for side in range(chair_count):
            distance = table.asset.size[0 if side % 2 else 2] / 2 + asset.size[2] / 2 + 0.01
            pose = table.pose @ build_pose(yaw=side * np.pi / 2) @ build_pose(z=distance, yaw=np.pi)
            if self._random.random() < _CHAIR_PROBABILITY:
                self._try_add(SceneObject("Chair", asset, pose))

    def add_children(self, parent_id: int, plan: FloorPlan) -> None:
        """Add objects on the part of the parent that `plan` shows."""
        parent = self.objects[parent_id]
        entity_type = ENTITY_TYPES[parent.entity]
        cells = np.argwhere(plan.instance_ids == parent_id)
        if not entity_type.max_children or not len(cells):
            return
        if entity := entity_type.central_child:
            pose = parent.pose @ build_pose(y=parent.asset.size[1])
            self._try_add(SceneObject(entity, self._sample_asset(entity), pose, parent_id))
        child_count = self._random.integers(entity_type.max_children // 2, entity_type.max_children + 1)
        for entity in self._random.choice(entity_type.children, child_count).tolist():
            self._add_child(entity, parent_id, plan, cells)

    def add_painting(self) -> None:
        """Add a painting, unless its random position is too near a corner or another painting."""
        width, height = self._random.uniform(0.4, 1.0, 2)
        pose = self._sample_wall_pose(0.02, self._random.uniform(1.15, 1.5))
        x, z = pose[0, 3], pose[2, 3]
        corner_distance = max(min(x, self._width - x), min(z, self._depth - z))
        paintings = [other for other in self.objects.values() if other.entity == "Painting"]
        distances = [np.hypot(other.pose[0, 3] - x, other.pose[2, 3] - z) for other in paintings]
        if corner_distance > width / 2 and min(distances, default=np.inf) > _MIN_PAINTING_DISTANCE:
            mesh = build_quad((-width / 2, 0, 0), (width, 0, 0), (0, height, 0), draw_painting(self._random))
            asset = Asset(GENERATED_ASSET_ID, [mesh], np.array([width, height, 0]))
            self.objects[len(self.objects) + 1] = SceneObject("Painting", asset, pose)

    def _add_child(self, entity: str, parent_id: int, plan: FloorPlan, cells: np.ndarray) -> None:
        asset = self._sample_asset(entity)
        scaled_radius = asset.size[[0, 2]].max() * 0.45 * IMAGE_SIZE
        row_radius = int(scaled_radius / self._depth) + 1
        column_radius = int(scaled_radius / self._width) + 1
        for row, column in cells[self._random.integers(len(cells), size=_CHILD_ATTEMPTS)]:
            rows = slice(max(row - row_radius, 0), row + row_radius)
            columns = slice(max(column - column_radius, 0), column + column_radius)
            heights = plan.heights[rows, columns]
            pose = self.objects[parent_id].pose @ build_pose(yaw=self._random.normal(0, 0.5))
            pose[:3, 3] = column / IMAGE_SIZE * self._width, heights.max(), row / IMAGE_SIZE * self._depth
            is_supported = (plan.instance_ids[rows, columns] == parent_id).all() and np.ptp(heights) < _MAX_UNEVENNESS
            if is_supported and self._try_add(SceneObject(entity, asset, pose, parent_id)):
                return

    def _sample_asset(self, entity: str) -> Asset:
        entity_type = ENTITY_TYPES[entity]
        model_names = (self._furniture == "unseen" and entity_type.unseen_models) or entity_type.models
        asset_id = self._random.choice(self._library.find_asset_ids(model_names))
        return self._library.load_asset(str(asset_id))

    def _sample_wall_pose(self, distance: float, height: float = 0) -> np.ndarray:
        wall = self.walls[self._random.integers(len(self.walls))]
        x, _, z = np.add(wall.origin, self._random.uniform(0.08, 0.92) * np.array(wall.edge))
        return build_pose(x, height, z, wall.yaw) @ build_pose(z=distance)

    def _try_add(self, candidate: SceneObject) -> bool:
        """Add `candidate` if it is inside the room and intersects no object with the same parent."""
        minimum, maximum = candidate.bounds
        if min(minimum[0], minimum[2], self._width - maximum[0], self._depth - maximum[2]) < 0:
            return False
        for other in self.objects.values():
            other_minimum, other_maximum = other.bounds
            intersects = (minimum < other_maximum).all() and (other_minimum < maximum).all()
            if intersects and other.parent_id == candidate.parent_id:
                return False
        self.objects[len(self.objects) + 1] = candidate
        return True
