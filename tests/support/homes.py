"""Small datasets in the study's layout."""

import json
import random
import zlib

import numpy as np
from PIL import Image

IMAGE_SIZE = 100


def get_frame_path(home, frame=0, room="Kitchen", drawn=False):
    kind, infix = ("bounding_box", "_bounding_box") if drawn else ("normal", "")
    return f"images/{room}/{kind}/position_{frame}/{home}_{room}{infix}_pos_{frame}_90.jpg"


def create_view(home, box, frame=0, room="Kitchen", size=(IMAGE_SIZE, IMAGE_SIZE)):
    return {
        "image": get_frame_path(home, frame, room, drawn=True),
        "resolution": {"width": size[0], "height": size[1], "origin": "upper left"},
        "bounding_box": dict(zip(("x1", "y1", "x2", "y2"), box, strict=True)),
    }


def create_object(asset_type, views=(), words=(), children=()):
    return {
        "assetType": asset_type,
        "lexical_reference": list(words),
        "images": list(views),
        "children": list(children),
    }


def create_image(seed, size=(IMAGE_SIZE, IMAGE_SIZE)):
    blocks = np.random.default_rng(zlib.crc32(str(seed).encode())).integers(0, 256, (4, 4, 3), dtype=np.uint8)
    return Image.fromarray(blocks).resize(size, Image.Resampling.NEAREST)


def write_home(root, home, objects, group="S4R", frames=1, room="Kitchen", **extra):
    directory = root / group / str(home)
    for frame in range(frames):
        path = directory / get_frame_path(home, frame, room)
        path.parent.mkdir(parents=True, exist_ok=True)
        create_image((home, frame)).save(path)
    (directory / f"gen_{home}.json").write_text(json.dumps({"objects": objects, **extra}))
    return directory


def write_synthetic_homes(root, homes, frames, order=None):
    """Each frame shows a table with a mug on it, and up to three chairs."""
    for home in order or range(homes):
        generator = random.Random(home)

        def create_views(count, home=home, generator=generator):
            corners = [(generator.randrange(30), generator.randrange(30)) for _ in range(count)]
            return [create_view(home, (x, y, x + 69, y + 69), frame) for frame, (x, y) in enumerate(corners)]

        mug = create_object("Mug", create_views(frames), ["mug", "cup", "coffee_cup"])
        chairs = [create_object("Chair", create_views(max(frames - index, 0)), ["chair", "seat"]) for index in range(3)]
        write_home(
            root, home, [create_object("DiningTable", create_views(frames), ["table"], [mug]), *chairs], frames=frames
        )
    return root
