"""Small COCO files and tables of phrases, with images of 100 by 100 pixels."""

import json

from tests.support.homes import create_image
from wmir.settings import DataSettings


def write_coco(directory, images, annotations):
    """`images` are file names or entries. Each annotation is an image index, a name, a bbox and optional fields."""
    directory.mkdir(exist_ok=True)
    entries = [image if isinstance(image, dict) else {"file_name": image} for image in images]
    for entry in entries:
        create_image(entry["file_name"].removeprefix("./")).save(directory / entry["file_name"])
    names = sorted({name for _, name, *_ in annotations})
    content = {
        "images": [{"id": index, "width": 100, "height": 100} | entry for index, entry in enumerate(entries)],
        "categories": [{"id": index, "name": name} for index, name in enumerate(names)],
        "annotations": [
            {"id": index, "image_id": image, "category_id": names.index(name), "bbox": bbox, "iscrowd": 0}
            | {"area": bbox[2] * bbox[3]}
            | dict(*fields)
            for index, (image, name, bbox, *fields) in enumerate(annotations, 1)
        ],
    }
    (directory / "coco.json").write_text(json.dumps(content))
    return directory / "coco.json"


def write_table(directory, rows, **options):
    """Each row is an image name, a phrase and four edges in pixels. Returns the data settings."""
    directory.mkdir(exist_ok=True)
    for image, *_ in rows:
        create_image(image).save(directory / image)
    lines = ["image,phrase,x1,y1,x2,y2", *(",".join(map(str, row)) for row in rows)]
    (directory / "table.csv").write_text("\n".join(lines), encoding="utf-8")
    return DataSettings(root=str(directory / "table.csv"), box_format="xyxy_pixels", **options)
