"""Rendering rooms with OpenGL, without a display or a GPU."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import moderngl
import numpy as np
from PIL import Image

from wmir.errors import WmirError, get_first_line
from wmir.render.scene import IMAGE_SIZE, Camera, Mesh, Room, SceneObject

_SUPERSAMPLING = 2
_MAX_DEVICE_COUNT = 32
# The default library names, without a version, exist only with the -dev packages.
_EGL_OPTIONS = {"backend": "egl", "libgl": "libGL.so.1", "libegl": "libEGL.so.1"}
_SHADERS = Path(__file__).with_name("shaders")
_FLOOR_PLANE = np.array([0, 1, 0, 0])


@dataclass(frozen=True)
class View:
    """What a camera sees. The arrays have the height and width of `image`, and their first row is its top.

    Attributes:
        image: The RGB image.
        instance_ids: For each pixel a key of `Room.objects`, or 0 for a wall, the floor or the ceiling.
        depth: For each pixel the distance along the optical axis, in metres.
    """

    image: Image.Image
    instance_ids: np.ndarray
    depth: np.ndarray


class FloorPlan(NamedTuple):
    """A room from above, with rows along z and columns along x: the topmost object's instance id, and its height."""

    instance_ids: np.ndarray
    heights: np.ndarray


class _DrawCall(NamedTuple):
    instance_id: int
    pose: np.ndarray
    mesh: Mesh


class _MeshResources(NamedTuple):
    colour_array: moderngl.VertexArray
    geometry_array: moderngl.VertexArray
    texture: moderngl.Texture


class Rasterizer:
    """An OpenGL context for the calling thread. A thread may use only the latest one that it created."""

    def __init__(self) -> None:
        self._context = _create_software_context()
        self._context.gc_mode = "auto"
        self._colour_program = self._compile_program("colour.frag")
        self._geometry_program = self._compile_program("geometry.frag")
        self._get_framebuffer = cache(self._context.simple_framebuffer)
        self._white_texture = self._upload_texture(Image.new("RGB", (1, 1), "white"))
        self._resources: WeakKeyDictionary[Mesh, _MeshResources] = WeakKeyDictionary()

    def render_view(self, room: Room, camera: Camera, side: int = IMAGE_SIZE) -> View:
        view_projection = camera.build_view_projection()
        draw_calls = _list_draw_calls(room.surfaces, room.objects, view_projection)
        image = self._render_colour(draw_calls, view_projection, room, camera, side)
        instance_ids, depth = self._render_geometry(draw_calls, view_projection, view_projection[3], side)
        return View(image, instance_ids[::-1], depth[::-1])

    def render_floor_plan(self, objects: Mapping[int, SceneObject], width: float, depth: float) -> FloorPlan:
        projection = np.array([[2 / width, 0, 0, -1], [0, 0, 2 / depth, -1], [0, -1 / 3, 0, 0], [0, 0, 0, 1]])
        return self.render_heights(objects, projection, IMAGE_SIZE)

    def render_heights(self, objects: Mapping[int, SceneObject], projection: np.ndarray, side: int) -> FloorPlan:
        """Return the nearest surfaces under an orthographic `projection`."""
        draw_calls = _list_draw_calls((), objects, projection)
        return FloorPlan(*self._render_geometry(draw_calls, projection, _FLOOR_PLANE, side))

    def _render_colour(
        self, draw_calls: Iterable[_DrawCall], view_projection: np.ndarray, room: Room, camera: Camera, side: int
    ) -> Image.Image:
        program, target = self._colour_program, self._get_framebuffer((_SUPERSAMPLING * side,) * 2)
        shadow_map = self._upload_texture(room.lighting.shadow_map)
        shadow_map.repeat_x = shadow_map.repeat_y = False
        shadow_map.use(1)
        program["shadow_map"] = 1
        program["room_size"] = room.width, room.depth
        program["light_position"] = room.lighting.position
        program["light_tint"] = room.lighting.tint
        program["camera_position"] = camera.x, camera.y, camera.z
        self._start_pass(target, program, view_projection, moderngl.BLEND)
        for draw_call in draw_calls:
            program["material_colour"] = draw_call.mesh.colour
            self._bind_mesh(program, draw_call).colour_array.render()
        pixels = target.read(components=4)
        image = Image.frombuffer("RGBX", target.size, pixels, "raw", "RGBX", 0, -1)
        return image.reduce(_SUPERSAMPLING).convert("RGB")

    def _render_geometry(
        self, draw_calls: Iterable[_DrawCall], view_projection: np.ndarray, reference_plane: np.ndarray, side: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each pixel's instance id and distance from `reference_plane`. The first row is the bottom."""
        program, target = self._geometry_program, self._get_framebuffer((side, side), components=2, dtype="f4")
        program["reference_plane"] = tuple(reference_plane)
        self._start_pass(target, program, view_projection)
        for draw_call in draw_calls:
            program["instance_id"] = draw_call.instance_id
            self._bind_mesh(program, draw_call).geometry_array.render()
        pixels = target.read(components=2, dtype="f4")
        values = np.frombuffer(pixels, np.float32).reshape(side, side, 2)
        return values[..., 0].round().astype(np.int32), values[..., 1]

    def _start_pass(
        self, target: moderngl.Framebuffer, program: moderngl.Program, view_projection: np.ndarray, flags: int = 0
    ) -> None:
        target.use()
        target.clear()
        self._context.enable_only(moderngl.DEPTH_TEST | flags)
        program["view_projection"] = tuple(view_projection.T.flat)

    def _bind_mesh(self, program: moderngl.Program, draw_call: _DrawCall) -> _MeshResources:
        if draw_call.mesh not in self._resources:
            self._resources[draw_call.mesh] = self._upload_mesh(draw_call.mesh)
        resources = self._resources[draw_call.mesh]
        program["pose"] = tuple(draw_call.pose.T.flat)
        resources.texture.use(0)
        return resources

    def _upload_mesh(self, mesh: Mesh) -> _MeshResources:
        vertices = self._context.buffer(mesh.vertices)
        faces = self._context.buffer(mesh.faces)
        colour_layout = (vertices, "3f 3f 2f", "vertex_position", "vertex_normal", "vertex_coordinates")
        geometry_layout = (vertices, "3f 3x4 2f", "vertex_position", "vertex_coordinates")
        return _MeshResources(
            self._context.vertex_array(self._colour_program, [colour_layout], faces),
            self._context.vertex_array(self._geometry_program, [geometry_layout], faces),
            self._upload_texture(mesh.texture) if mesh.texture else self._white_texture,
        )

    def _upload_texture(self, image: Image.Image) -> moderngl.Texture:
        pixels = image.convert("RGBA").transpose(Image.Transpose.FLIP_TOP_BOTTOM).tobytes()
        texture = self._context.texture(image.size, 4, pixels)
        texture.build_mipmaps()
        return texture

    def _compile_program(self, fragment_shader: str) -> moderngl.Program:
        return self._context.program(
            vertex_shader=(_SHADERS / "mesh.vert").read_text(encoding="utf-8"),
            fragment_shader=(_SHADERS / fragment_shader).read_text(encoding="utf-8"),
        )


def _create_software_context() -> moderngl.Context:
    """Return a context of Mesa's llvmpipe. A GPU covers other pixels, and so would give other homes."""
    causes = []
    for device_index in range(_MAX_DEVICE_COUNT):
        options: dict[str, Any] = _EGL_OPTIONS | {"device_index": device_index}
        try:
            context = moderngl.create_context(standalone=True, **options)
        except Exception as error:  # the only type that glcontext raises
            causes.append(get_first_line(error))
            continue
        if "llvmpipe" in context.info["GL_RENDERER"]:
            return context
        causes.append(f"EGL has only {context.info['GL_RENDERER']}")
        context.release()
    raise WmirError(
        f"cannot start Mesa's software renderer: {causes[0]}. "
        "Run `sudo apt install libegl1 libgl1 libegl-mesa0 libgl1-mesa-dri`"
    )


def _list_draw_calls(
    surfaces: Iterable[Mesh], objects: Mapping[int, SceneObject], view_projection: np.ndarray
) -> list[_DrawCall]:
    """Return the meshes that may be visible. Opaque ones come first, so that transparent ones blend over them."""
    draw_calls = [_DrawCall(0, np.eye(4), mesh) for mesh in surfaces]
    for instance_id, scene_object in objects.items():
        transform = view_projection @ scene_object.pose
        meshes = [mesh for mesh in scene_object.asset.meshes if _intersects_frustum(transform @ mesh.corners)]
        draw_calls += [_DrawCall(instance_id, scene_object.pose, mesh) for mesh in meshes]
    return sorted(draw_calls, key=lambda draw_call: -draw_call.mesh.colour[3])


def _intersects_frustum(clip_corners: np.ndarray) -> bool:
    """Return False if all `clip_corners` are outside one clipping plane."""
    coordinates, limits = clip_corners[:3], clip_corners[3]
    return not ((coordinates > limits).all(1) | (coordinates < -limits).all(1)).any()
