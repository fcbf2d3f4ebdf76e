"""From a home's id to its rooms."""

from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage

from wmir.render.catalogue import ROOM_TYPES
from wmir.render.furnishing import Furnisher
from wmir.render.library import FurnitureLibrary
from wmir.render.rasterizer import Rasterizer
from wmir.render.scene import IMAGE_SIZE, ROOM_HEIGHT, Camera, Lighting, Room, build_quad
from wmir.render.textures import draw_floor, draw_wall
from wmir.settings import FURNITURE_DIRECTORY, Furniture

_ROOMS_PER_HOME = 2
_CAMERA_POSITIONS = 3
_HEADINGS = (0, 90, 180, 270)
_MIN_CAMERA_CLEARANCE = 0.3
_MAX_CAMERA_OFFSET = 0.32  # from the room's centre, as a fraction of each side


class HomeGenerator:
    """Generates homes from the furniture libraries in `library_directory`. Its `rasterizer` renders their views."""

    def __init__(self, library_directory: Path = Path(FURNITURE_DIRECTORY)) -> None:
        self.library = FurnitureLibrary(library_directory)
        self.rasterizer = Rasterizer()

    def generate_rooms(self, home_id: int, furniture: Furniture = "standard") -> list[Room]:
        """Return the rooms of a home, which depend only on these arguments."""
        random = np.random.default_rng(home_id)
        probabilities = [room_type.probability for room_type in ROOM_TYPES.values()]
        names = random.choice(list(ROOM_TYPES), _ROOMS_PER_HOME, replace=False, p=probabilities).tolist()
        return [self._generate_room(random, name, furniture) for name in names]

    def _generate_room(self, random: np.random.Generator, name: str, furniture: Furniture) -> Room:
        room_type = ROOM_TYPES[name]
        min_side, max_side = room_type.side_range
        width, depth = random.uniform(min_side, max_side, 2).tolist()
        furnisher = Furnisher(random, self.library, furniture, width, depth)

        wall_texture = draw_wall(random)
        floor_texture = draw_floor(random, room_type.has_tiles)
        surfaces = [build_quad(wall.origin, wall.edge, (0, ROOM_HEIGHT, 0), wall_texture) for wall in furnisher.walls]
        surfaces.append(build_quad((0, 0, 0), (width, 0, 0), (0, 0, depth), floor_texture, (width / 2, depth / 2)))
        surfaces.append(build_quad((0, ROOM_HEIGHT, 0), (width, 0, 0), (0, 0, depth), None))

        if room_type.table:
            furnisher.add_table(room_type.table)
        for entity in room_type.wall_furniture:
            furnisher.add_wall_furniture(entity)
        for scene_object in list(furnisher.objects.values()):
            furnisher.add_chairs(scene_object)
        plan = self.rasterizer.render_floor_plan(furnisher.objects, width, depth)
        for instance_id in list(furnisher.objects):
            furnisher.add_children(instance_id, plan)
        for _ in range(random.integers(1, 4)):
            furnisher.add_painting()

        is_occupied = plan.instance_ids > 0
        lighting = _sample_lighting(random, is_occupied, width, depth)
        cameras = _sample_cameras(random, is_occupied, width, depth)
        return Room(name, width, depth, surfaces, furnisher.objects, lighting, cameras)


def _sample_lighting(random: np.random.Generator, is_occupied: np.ndarray, width: float, depth: float) -> Lighting:
    x = width * random.uniform(0.3, 0.7)
    z = depth * random.uniform(0.3, 0.7)
    brightness = random.uniform(0.95, 1.15)
    blue = random.uniform(0.88, 1)
    shadows = ndimage.gaussian_filter(is_occupied[::-1].astype(float), 7)
    shadow_map = Image.fromarray((255 - 130 * shadows).astype(np.uint8))
    return Lighting((x, 2.5, z), (brightness, brightness * 0.98, brightness * blue), shadow_map)


def _sample_cameras(random: np.random.Generator, is_occupied: np.ndarray, width: float, depth: float) -> list[Camera]:
    """In a room without enough clearance, the cameras get the most that there is."""
    is_free = np.pad(~is_occupied[1:-1, 1:-1], 1)
    clearance = ndimage.distance_transform_edt(is_free, (depth / IMAGE_SIZE, width / IMAGE_SIZE))
    offsets = np.abs(np.indices(is_free.shape) / IMAGE_SIZE - 0.5).max(0)
    clearance[offsets >= _MAX_CAMERA_OFFSET] = -1
    cells = np.argwhere((clearance > _MIN_CAMERA_CLEARANCE) | (clearance == clearance.max()))
    positions = cells[random.integers(len(cells), size=_CAMERA_POSITIONS)].tolist()
    return [
        Camera(index, column / IMAGE_SIZE * width, row / IMAGE_SIZE * depth, heading)
        for index, (row, column) in enumerate(positions)
        for heading in _HEADINGS
    ]
