"""Random changes of a room's proportions, materials and light, and camera noise, for training data.

They have their own random generator, so a home keeps its objects and its cameras.
"""

from dataclasses import replace

import numpy as np
from PIL import Image, ImageFilter

from wmir.render.scene import Mesh, Room, SceneObject

_RESCALING_PROBABILITY = 0.5
_MIN_SCALE = 0.7  # objects only shrink, so that they intersect nothing new
_RECOLOURING_PROBABILITY = 0.4
_NOISE_PROBABILITY = 0.5
_MAX_BLUR_RADIUS = 0.8
_MAX_NOISE_DEVIATION = 6


def vary_room(room: Room, random: np.random.Generator) -> Room:
    objects = dict(room.objects)
    for instance_id, scene_object in room.objects.items():
        if random.random() < _RESCALING_PROBABILITY:
            _rescale_object(objects, instance_id, random.uniform(_MIN_SCALE, 1, 3))
        if random.random() < _RECOLOURING_PROBABILITY:
            meshes = [_recolour_mesh(mesh, random) for mesh in scene_object.asset.meshes]
            objects[instance_id] = replace(objects[instance_id], asset=replace(scene_object.asset, meshes=meshes))
    red, green, blue = room.lighting.tint * random.uniform(0.93, 1.07, 3) * random.uniform(0.7, 1.15)
    return replace(room, objects=objects, lighting=replace(room.lighting, tint=(red, green, blue)))


def add_camera_noise(image: Image.Image, random: np.random.Generator) -> Image.Image:
    """Return half of the images with a slight blur and sensor noise, and the others unchanged."""
    if random.random() >= _NOISE_PROBABILITY:
        return image
    pixels = np.asarray(image.filter(ImageFilter.GaussianBlur(random.uniform(0, _MAX_BLUR_RADIUS))))
    noise = random.uniform(0, _MAX_NOISE_DEVIATION) * random.standard_normal(pixels.shape, np.float32)
    return Image.fromarray((pixels + noise).round().clip(0, 255).astype(np.uint8))


def _rescale_object(objects: dict[int, SceneObject], instance_id: int, scales: np.ndarray) -> None:
    """Scale an object along its axes. Its children keep their size, and move with its surface."""
    old_pose = objects[instance_id].pose
    new_pose = old_pose @ np.diag([*scales, 1])
    objects[instance_id] = replace(objects[instance_id], pose=new_pose)
    for child_id, child in objects.items():
        if child.parent_id == instance_id:
            pose = child.pose.copy()
            pose[:, 3] = new_pose @ np.linalg.solve(old_pose, pose[:, 3])
            objects[child_id] = replace(child, pose=pose)


def _recolour_mesh(mesh: Mesh, random: np.random.Generator) -> Mesh:
    """A quarter of the meshes lose their texture and get an unrelated colour. The others are tinted."""
    *rgb, opacity = mesh.colour
    tint = random.uniform(0.6, 1.2, 3)
    if random.random() < 0.25:
        return replace(mesh, texture=None, colour=(*np.minimum(tint * random.uniform(0.1, 1), 1), opacity))
    return replace(mesh, colour=(*np.minimum(tint * rgb, 1), opacity))
