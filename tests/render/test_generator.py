import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from wmir.data.dataset import SAMPLE_ROOT
from wmir.render import rasterizer
from wmir.render.catalogue import ENTITY_TYPES, ROOM_TYPES
from wmir.render.generator import _sample_cameras
from wmir.render.home_files import format_credits, get_home_directory, write_home
from wmir.render.scene import Asset, Camera, SceneObject, build_pose, build_quad
from wmir.render.variation import add_camera_noise, vary_room

SAMPLE_HOME_ID = min(int(path.name) for path in SAMPLE_ROOT.glob("*/[0-9]*"))


@pytest.fixture(scope="module")
def rooms(generator):
    return generator.generate_rooms(SAMPLE_HOME_ID)


def compute_rays(camera):
    """Return each pixel centre's direction in the room, with length 1 along the optical axis, as documented."""
    heading, pitch = np.radians(camera.heading), np.radians(25)
    level = np.array([np.sin(heading), 0, -np.cos(heading)])
    forward = np.cos(pitch) * level - np.sin(pitch) * np.array([0, 1, 0])
    right = np.cross(level, [0, 1, 0])
    offsets = (np.arange(600) + 0.5) / 300 - 1
    return forward + offsets[None, :, None] * right - offsets[:, None, None] * np.cross(right, forward)


def test_id_gives_the_bundled_home(generator, rooms, tmp_path):
    """The sample is from a separate implementation."""
    write_home(tmp_path, SAMPLE_HOME_ID, rooms, generator.rasterizer.render_view)
    actual, expected = (get_home_directory(root, SAMPLE_HOME_ID) for root in (tmp_path, SAMPLE_ROOT))
    name = f"gen_{SAMPLE_HOME_ID}.json"
    assert json.loads((actual / name).read_text()) == json.loads((expected / name).read_text())
    image_paths = list(expected.rglob("*.jpg"))
    assert len(image_paths) > 20
    for path in image_paths:
        images = [np.asarray(Image.open(file), float) for file in (path, actual / path.relative_to(expected))]
        assert np.abs(images[0] - images[1]).mean() < 1


@pytest.mark.parametrize("heading", [0, 90, 180, 270])
def test_depth_of_an_empty_room_equals_ray_casting(generator, rooms, heading):
    room, camera = replace(rooms[0], objects={}), Camera(0, 1.1, 2.3, heading)
    rays = compute_rays(camera)
    planes = np.where(rays > 0, [room.width, 2.7, room.depth], 0)
    expected = ((planes - [camera.x, 1.55, camera.z]) / rays).min(-1)
    view = generator.rasterizer.render_view(room, camera)
    assert not view.instance_ids.any()
    assert np.quantile(np.abs(view.depth - expected), 0.999) < 1e-3


def test_pixels_of_each_instance_lie_on_its_object(generator, rooms):
    checked_count = 0
    for camera in rooms[0].cameras[:4]:
        view = generator.rasterizer.render_view(rooms[0], camera)
        points = [camera.x, 1.55, camera.z] + compute_rays(camera) * view.depth[..., None]
        for instance_id in np.unique(view.instance_ids[view.instance_ids > 0]):
            minimum, maximum = rooms[0].objects[instance_id].bounds
            object_points = points[view.instance_ids == instance_id]
            assert ((object_points > minimum - 0.01) & (object_points < maximum + 0.01)).all()
            checked_count += 1
    assert checked_count > 10


def test_mask_excludes_occluded_pixels(generator, rooms):
    panel = Asset("panel", [build_quad((-0.5, 0, 0), (1, 0, 0), (0, 1, 0), None)], np.array([1, 1, 0]))
    far, near = (SceneObject("Painting", panel, build_pose(x, 0.5, z)) for x, z in ((1.5, 0.5), (2, 1)))
    camera = Camera(0, 1.5, 3, 0)
    far_alone, near_alone, both = (
        generator.rasterizer.render_view(replace(rooms[0], objects=objects), camera).instance_ids
        for objects in ({1: far}, {2: near}, {1: far, 2: near})
    )
    assert ((far_alone == 1) & (near_alone == 2)).any()
    np.testing.assert_array_equal(both, np.maximum(far_alone, near_alone))


def test_frustum_culling_changes_no_pixel(generator, rooms, monkeypatch):
    culled = generator.rasterizer.render_view(rooms[1], rooms[1].cameras[0])
    monkeypatch.setattr(rasterizer, "_intersects_frustum", lambda corners: True)
    complete = generator.rasterizer.render_view(rooms[1], rooms[1].cameras[0])
    assert culled.image.tobytes() == complete.image.tobytes()
    np.testing.assert_array_equal(culled.instance_ids, complete.instance_ids)


def test_room_without_clearance_gets_cameras_in_its_largest_gap():
    is_occupied = np.ones((600, 600), bool)
    is_occupied[290:311, 190:211] = False
    cameras = _sample_cameras(np.random.default_rng(0), is_occupied, 3, 3)
    assert {(camera.x, camera.z) for camera in cameras} == {(1.0, 1.5)}


def test_catalogue_is_complete_and_unseen_models_are_disjoint(generator):
    used_entities = {entity for room in ROOM_TYPES.values() for entity in (*room.wall_furniture, room.table) if entity}
    used_entities |= {child for entity in ENTITY_TYPES.values() for child in entity.children}
    assert used_entities | {"Chair", "Television", "Painting"} == ENTITY_TYPES.keys()
    standard_ids, unseen_ids = set(), set()
    for name, entity in ENTITY_TYPES.items():
        assert bool(generator.library.find_asset_ids(entity.models)) == (name != "Painting")
        assert bool(generator.library.find_asset_ids(entity.unseen_models)) == bool(entity.unseen_models)
        standard_ids.update(generator.library.find_asset_ids(entity.models))
        unseen_ids.update(generator.library.find_asset_ids(entity.unseen_models))
    assert standard_ids.isdisjoint(unseen_ids)
    assert sum(bool(entity.unseen_models) for entity in ENTITY_TYPES.values()) == 14


def test_credits_name_every_author_that_the_sample_credits(generator):
    credits_text = format_credits(generator.library)
    table_lines = [line for line in (SAMPLE_ROOT / "CREDITS.md").read_text().splitlines() if "| CC" in line]
    authors = [author for line in table_lines for author in line.split(" | ")[-1].strip(" |").split(", ")]
    assert len(authors) > 30
    assert [author for author in authors if author not in credits_text] == []


@pytest.mark.slow
def test_unseen_furniture_replaces_every_model_that_has_an_alternative(generator):
    objects = [item for room in generator.generate_rooms(0, "unseen") for item in room.objects.values()]
    replaced = [item for item in objects if ENTITY_TYPES[item.entity].unseen_models]
    assert len(replaced) > 3
    for item in replaced:
        assert generator.library.entries[item.asset.id].properties["name"] in ENTITY_TYPES[item.entity].unseen_models


@pytest.mark.slow
def test_documented_example_prints_objects(generator, monkeypatch, capsys):
    monkeypatch.setattr("wmir.render.generator.HomeGenerator", lambda: generator)
    exec(re.search(r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/render.md").read_text(), re.DOTALL)[1])
    assert "DiningTable None" in capsys.readouterr().out


def test_variation_keeps_objects_inside_their_bounds_and_children_on_their_parents(rooms):
    child_count = 0
    for room in rooms:
        varied = vary_room(room, np.random.default_rng(0))
        assert any(not np.allclose(item.pose, varied.objects[key].pose) for key, item in room.objects.items())
        for key, item in room.objects.items():
            if item.parent_id is None:
                (old_minimum, old_maximum), (minimum, maximum) = item.bounds, varied.objects[key].bounds
                assert ((minimum >= old_minimum - 1e-9) & (maximum <= old_maximum + 1e-9)).all()
                continue
            old_position, position = (
                np.linalg.inv(objects[item.parent_id].pose) @ objects[key].pose[:, 3]
                for objects in (room.objects, varied.objects)
            )
            np.testing.assert_allclose(position, old_position, atol=1e-9)
            child_count += 1
    assert child_count > 3


def test_camera_noise_changes_half_of_the_images_slightly():
    image, random = Image.new("RGB", (32, 32), "gray"), np.random.default_rng(0)
    errors = np.array([np.abs(np.asarray(add_camera_noise(image, random), float) - 128).mean() for _ in range(200)])
    assert 0.35 < (errors > 0).mean() < 0.6
    assert errors.max() < 6
