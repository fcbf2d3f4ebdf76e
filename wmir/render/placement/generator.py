"""A home's placements. The robot looks down at a marked point, and will lower its gripper vertically onto it.

Both views have the robot's heading, so the object's outline in its view is where it will be around the marked point.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from PIL import Image, ImageDraw

from wmir.data.names import format_entity_name
from wmir.render.catalogue import ENTITY_TYPES
from wmir.render.generator import HomeGenerator
from wmir.render.placement.balance import select_balanced_pairs
from wmir.render.placement.captions import sample_captions
from wmir.render.placement.outcomes import (
    CELL_SIZE,
    GRID_SIDE,
    LEVEL_TOLERANCE,
    OutcomeName,
    Surface,
    Underside,
    compute_outcome,
)
from wmir.render.rasterizer import FloorPlan, View
from wmir.render.scene import Asset, Camera, Lighting, Room, SceneObject, build_pose, build_quad

VIEW_SIDE = 224

_SUPPORTS = ("DiningTable", "CoffeeTable", "Desk", "CounterTop", "Dresser", "SideTable", "TVStand", "WashingMachine")
_HELD_ENTITIES = (
    *("Book", "Bread", "Laptop", "Plate", "Pot", "Bowl", "Kettle", "TeddyBear", "Toaster", "Newspaper"),
    *("RemoteControl", "Knife", "Spoon", "Mug", "Vase", "CellPhone"),
)
_CLUTTER_ENTITIES = ("WineBottle", "Vase", "Candle", "SoapBottle", "Mug", "Bowl", "Bread", "Kettle", "Pot", "TeddyBear")
_MAX_OBJECT_SIDE = 0.45
_OBJECT_COUNT = 24
_DESTINATION_ATTEMPTS = 32
_CLUTTER_ATTEMPTS = 12
_MAX_CLUTTER = 4
_MIN_SLENDERNESS = 1.6  # the height over the width of an object that a hit knocks over
_MAX_HEIGHT = 1.0  # above the marked point, from which the object is lowered
_WALL_ID = -1
_ZOOM = 2.0
_PITCH_RANGE = np.radians([62, 78])
_DISTANCE_RANGE = (0.72, 0.82)
_MAX_AIM_ERROR = 0.02
_MARKER_RADIUS = 3  # pixels
# The rarer outcomes are preferred.
_WEIGHTS: dict[OutcomeName, float] = {"safe": 1, "hit": 1, "knock": 1.3, "fall": 2}
_CELL_OFFSETS = (np.indices((GRID_SIDE, GRID_SIDE))[::-1] - (GRID_SIDE - 1) / 2) * CELL_SIZE  # x and z


@dataclass(frozen=True)
class Placement:
    """Two views, which several placements may share, and what happens. `obstacle` is "" unless something is hit."""

    destination: View
    held_object: View
    outcome: OutcomeName
    obstacle: str
    captions: list[str]


@dataclass(frozen=True)
class _Destination:
    room: Room
    support_id: int
    surface: Surface
    view: View


class PlacementGenerator:
    """Its placements depend only on `home_id` and on the rooms."""

    def __init__(self, generator: HomeGenerator, home_id: int) -> None:
        self._library = generator.library
        self._rasterizer = generator.rasterizer
        self._random = np.random.default_rng([home_id, 2])

    def generate_placements(self, rooms: Sequence[Room]) -> list[Placement]:
        """Every destination, and every held object, is as often in a collision as it is not."""
        objects, undersides = zip(*(self._sample_held_object() for _ in range(_OBJECT_COUNT)), strict=True)
        destinations = list(self._iterate_destinations(rooms))
        outcomes = {}
        signs, weights = np.zeros((2, len(destinations), len(objects)))
        for index in np.ndindex(signs.shape):
            if outcome := _name_outcome(destinations[index[0]], undersides[index[1]]):
                outcomes[index] = outcome
                signs[index] = -1 if outcome[0] == "safe" else 1
                weights[index] = _WEIGHTS[outcome[0]] + self._random.uniform(0, 0.5)

        render_object = cache(lambda index: self._render_held_object(objects[index]))
        placements = []
        for row, column in select_balanced_pairs(signs, weights).tolist():
            destination, (name, obstacle) = destinations[row], outcomes[row, column]
            support = _get_name(destination.room.objects[destination.support_id])
            captions = sample_captions(name, _get_name(objects[column]), obstacle, support, self._random)
            placements.append(Placement(destination.view, render_object(column), name, obstacle, captions))
        return placements

    def _sample_object(self, entities: Sequence[str]) -> tuple[str, Asset]:
        while True:
            entity = str(self._random.choice(entities))
            asset_id = self._random.choice(self._library.find_asset_ids(ENTITY_TYPES[entity].models))
            asset = self._library.load_asset(str(asset_id))
            if asset.size.max() <= _MAX_OBJECT_SIDE:
                return entity, asset

    def _sample_held_object(self) -> tuple[SceneObject, Underside]:
        """The gripper, which is above the origin, holds it at a random cell of its outline."""
        held = SceneObject(*self._sample_object(_HELD_ENTITIES), build_pose(yaw=self._random.uniform(0, 2 * np.pi)))
        x, z = _CELL_OFFSETS[:, *self._random.choice(self._render_underside(held).cells)]
        held = replace(held, pose=build_pose(-x, 0, -z) @ held.pose)
        return held, self._render_underside(held)

    def _render_underside(self, held: SceneObject) -> Underside:
        plan = self._render_heights({1: held}, np.eye(4), direction=1)
        return Underside(np.where(plan.instance_ids > 0, plan.heights, np.inf))

    def _render_held_object(self, held: SceneObject) -> View:
        """The view is that of an average destination, with a plain background below the object."""
        background = build_quad((-2, -0.1, -2), (4, 0, 0), (0, 0, 4), Image.new("RGB", (1, 1), (120, 140, 160)))
        lighting = Lighting((0, 1.7, 0.5), (1, 1, 1), Image.new("L", (1, 1), 255))
        room = Room("", 1, 1, [background], {1: held}, lighting, [])
        camera = _aim_camera(np.zeros(3), 0, _PITCH_RANGE.mean(), float(np.mean(_DISTANCE_RANGE)))
        return self._rasterizer.render_view(room, camera, VIEW_SIDE)

    def _iterate_destinations(self, rooms: Sequence[Room]) -> Iterator[_Destination]:
        for room in rooms:
            plan = self._rasterizer.render_floor_plan(room.objects, room.width, room.depth)
            support_ids = [key for key, value in room.objects.items() if value.entity in _SUPPORTS]
            cells = np.argwhere(np.isin(plan.instance_ids, support_ids))
            for row, column in self._random.choice(cells, _DESTINATION_ATTEMPTS // len(rooms)) if len(cells) else ():
                side = len(plan.heights)
                point = np.array(
                    [(column + 0.5) / side * room.width, plan.heights[row, column], (row + 0.5) / side * room.depth]
                )
                if destination := self._build_destination(room, int(plan.instance_ids[row, column]), point):
                    yield destination

    def _build_destination(self, room: Room, support_id: int, point: np.ndarray) -> _Destination | None:
        """Return None if the robot cannot see the point, or if the surface is uneven there."""
        aim = point + self._random.uniform(-_MAX_AIM_ERROR, _MAX_AIM_ERROR, 3) * (1, 0, 1)
        pitch, distance = self._random.uniform(*_PITCH_RANGE), self._random.uniform(*_DISTANCE_RANGE)
        camera = _aim_camera(aim, int(self._random.integers(360)), pitch, distance)
        if not (0.1 < camera.x < room.width - 0.1 and 0.1 < camera.z < room.depth - 0.1):
            return None
        frame = build_pose(point[0], point[1], point[2], -np.radians(camera.heading))
        surface = self._render_surface(room, frame)
        if (np.abs(surface.heights[surface.instance_ids == support_id]) < LEVEL_TOLERANCE).mean() < 0.8:
            return None
        room = replace(room, objects=room.objects | self._sample_clutter(room, support_id, surface, frame))
        view = self._rasterizer.render_view(room, camera, VIEW_SIDE)
        x, y, _, depth = camera.build_view_projection() @ [*point, 1]
        column, row = VIEW_SIDE * (1 + x / depth) / 2, VIEW_SIDE * (1 - y / depth) / 2
        if view.instance_ids[int(row), int(column)] != support_id:
            return None
        ImageDraw.Draw(view.image).circle((column, row), _MARKER_RADIUS, "red")
        return _Destination(room, support_id, self._render_surface(room, frame), view)

    def _render_surface(self, room: Room, frame: np.ndarray) -> Surface:
        plan = self._render_heights(room.objects, frame, direction=-1)
        x, z = np.tensordot(frame[np.ix_((0, 2), (0, 2))], _CELL_OFFSETS, 1) + frame[[0, 2], 3, None, None]
        is_wall = (x < 0) | (x > room.width) | (z < 0) | (z > room.depth)
        heights = np.where(is_wall, _MAX_HEIGHT, plan.heights - frame[1, 3])
        return Surface(np.where(is_wall, _WALL_ID, plan.instance_ids), heights)

    def _render_heights(self, objects: dict[int, SceneObject], frame: np.ndarray, direction: int) -> FloorPlan:
        """Return the grid around the origin of `frame`, from below for a `direction` of 1, and from above for -1."""
        scale = 2 / (GRID_SIDE * CELL_SIZE)
        projection = np.array([[scale, 0, 0, 0], [0, 0, scale, 0], [0, direction / _MAX_HEIGHT, 0, 0], [0, 0, 0, 1]])
        instance_ids, heights = self._rasterizer.render_heights(objects, projection @ np.linalg.inv(frame), GRID_SIDE)
        # A triangle that is seen edge-on extrapolates its height, so each cell is kept within its object's bounds.
        bounds = np.array([(0, 0), *((item.bounds[0][1], item.bounds[1][1]) for item in objects.values())])
        return FloorPlan(instance_ids, heights.clip(bounds[instance_ids, 0], bounds[instance_ids, 1]))

    def _sample_clutter(
        self, room: Room, support_id: int, surface: Surface, frame: np.ndarray
    ) -> dict[int, SceneObject]:
        """Return further objects on free parts of the support, around the marked point."""
        is_free = (np.abs(surface.heights) < LEVEL_TOLERANCE) & (np.hypot(*_CELL_OFFSETS) > 0.02)
        clutter: dict[int, SceneObject] = {}
        count = self._random.integers(1, _MAX_CLUTTER + 1)
        for _ in range(_CLUTTER_ATTEMPTS):
            entity, asset = self._sample_object(_CLUTTER_ENTITIES)
            radius = asset.size[[0, 2]].max() / 2
            angle, yaw = self._random.uniform(0, 2 * np.pi, 2)
            x, z = (radius + self._random.uniform(0.03, 0.16)) * np.array([np.cos(angle), np.sin(angle)])
            is_covered = np.hypot(_CELL_OFFSETS[0] - x, _CELL_OFFSETS[1] - z) < radius
            if len(clutter) < count and is_free[is_covered].all():
                is_free &= ~is_covered
                pose = frame @ build_pose(x, 0, z, yaw)
                clutter[len(room.objects) + len(clutter) + 1] = SceneObject(entity, asset, pose, support_id)
        return clutter


def _name_outcome(destination: _Destination, underside: Underside) -> tuple[OutcomeName, str] | None:
    """Return the outcome and the obstacle's name. A hit on the support itself, such as on its rim, is left out."""
    match compute_outcome(destination.surface, underside):
        case "hit", instance_id if instance_id == _WALL_ID:
            return "hit", "wall"
        case "hit", instance_id if instance_id != destination.support_id:
            obstacle = destination.room.objects[instance_id]
            width, height, depth = obstacle.asset.size
            is_slender = obstacle.parent_id is not None and height >= _MIN_SLENDERNESS * max(width, depth)
            return "knock" if is_slender else "hit", _get_name(obstacle)
        case ("safe" | "fall") as name, _:
            return name, ""
    return None


def _get_name(scene_object: SceneObject) -> str:
    return format_entity_name(scene_object.entity).lower()


def _aim_camera(point: np.ndarray, heading: int, pitch: float, distance: float) -> Camera:
    offset = build_pose(yaw=-np.radians(heading))[:3, :3] @ [0, np.sin(pitch), np.cos(pitch)]
    x, y, z = (point + distance * offset).tolist()
    return Camera(0, x, z, heading, y, pitch, _ZOOM)
