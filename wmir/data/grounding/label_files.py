"""Readers for the formats with one file of labels per image: YOLO, Pascal VOC and LabelMe. supervision parses each.

Its loaders of entire datasets are not used: they decode every image, and drop labels whose image is missing.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple
from xml.etree import ElementTree

import pyarrow as pa
import yaml
lazy from supervision.dataset.formats.labelme import labelme_shapes_to_detections
lazy from supervision.dataset.formats.pascal_voc import detections_from_xml_obj
lazy from supervision.dataset.formats.yolo import yolo_annotations_to_detections

from wmir.boxes import Box
from wmir.data.csv_file import read_lines
from wmir.data.images import IMAGE_SUFFIXES
from wmir.data.schema import Annotation, build_annotation, build_tables
from wmir.data.splits import find_path_split
from wmir.data.values import (
    contains_patterns,
    get_source_image,
    normalize_name,
    parse_image_size,
    parse_object_list,
    read_json_object,
    report_read_errors,
)
from wmir.errors import WmirError
from wmir.settings import BoxFormat

_LABEL_DIRECTORIES = ("labels", "annotations")
_IMAGE_DIRECTORIES = ("images", "jpegimages")
_LABELME_BOX_SHAPES = ("rectangle", "polygon")
_LABELME_OPEN_SHAPES = ("point", "points", "line", "linestrip")
_CLASS_FILES = ("classes.txt", "obj.names")
_MAX_DEPTH = 3


class YoloConfig(NamedTuple):
    class_names: dict[int, str]
    has_keypoints: bool = False


@dataclass(frozen=True)
class ImageLabels:
    """One file's objects, each a name and a box or None, and the image's size if the file states it."""

    objects: list[tuple[str, Box | None]]
    box_format: BoxFormat
    size: tuple[int, int] | None = None


@dataclass(frozen=True)
class LabelFiles:
    """A dataset under `root`: its image for each file of labels, and the YOLO config that `parse_file` uses."""

    root: Path
    images_by_file: dict[Path, str]
    parse_file: Callable[[Path], ImageLabels]
    config: YoloConfig | None = None

    def read_tables(self) -> Iterator[pa.Table]:
        return build_tables(self._read_annotations())

    def _read_annotations(self) -> Iterator[Annotation]:
        """Directories named like splits are the splits, if there are several and every file is in one."""
        splits = {path: find_path_split(path.parent.relative_to(self.root))[0] for path in self.images_by_file}
        has_splits = all(splits.values()) and len(set(splits.values())) > 1
        for path, image in self.images_by_file.items():
            with report_read_errors(path):
                labels = self.parse_file(path)
            environment = image if has_splits else get_source_image(image)
            for name, box in dict.fromkeys(labels.objects):
                entity = normalize_name(name.replace("_", " "))
                problem = "" if entity else "entity is empty"
                annotation = build_annotation(environment, image, entity, box, labels.box_format, labels.size, problem)
                yield annotation._replace(split=splits[path] if has_splits else "")


def find_label_files(root: Path) -> LabelFiles | None:
    """Return the dataset in the directory `root`, or None if it is in none of these formats."""
    paths = list(_list_files(root))
    xml_paths = [
        path for path in paths if path.suffix.lower() == ".xml" and contains_patterns(path, [b"<annotation[ >]"])
    ]
    json_paths = [path for path in paths if path.suffix.lower() == ".json" and contains_patterns(path, [b'"shapes"'])]
    text_paths = [path for path in paths if path.suffix.lower() == ".txt" and path.name not in _CLASS_FILES]
    if xml_paths or json_paths or not any(path.name in _CLASS_FILES for path in paths):
        text_paths = [path for path in text_paths if "labels" in path.relative_to(root).parts]
    else:  # labelImg and Darknet write the labels beside the images
        images = _pair_images(root, text_paths, paths)
        text_paths = [
            path for path in text_paths if "labels" in path.relative_to(root).parts or (root / images[path]).exists()
        ]
    formats = {"Pascal VOC": xml_paths, "LabelMe": json_paths, "YOLO": text_paths}
    if len(names := [name for name, label_paths in formats.items() if label_paths]) > 1:
        raise WmirError(f"{root} has labels in the formats {' and '.join(names)}; keep one of them in the directory")
    if not names:
        return None
    label_paths = formats[names[0]]
    # A damaged file has lost what identifies its format, but it is still beside the others and named like an image.
    directories, suffix = {path.parent for path in label_paths}, label_paths[0].suffix
    neighbours = [path for path in paths if path.parent in directories and path.suffix == suffix]
    images_by_file = {
        path: image for path, image in _pair_images(root, neighbours, paths).items() if (root / image).exists()
    }
    images_by_file = dict(sorted((images_by_file | _pair_images(root, label_paths, paths)).items()))
    if text_paths:
        config = _read_yolo_config(root, paths)
        return LabelFiles(root, images_by_file, partial(_parse_yolo_file, config), config)
    return LabelFiles(root, images_by_file, _parse_voc_file if xml_paths else _parse_labelme_file)


def _list_files(root: Path) -> Iterator[Path]:
    for directory, subdirectories, file_names in root.walk(follow_symlinks=True):
        is_deepest = len(directory.relative_to(root).parts) == _MAX_DEPTH
        visible_names = [name for name in subdirectories if name[0] != "." and name != "__MACOSX"]
        subdirectories[:] = [] if is_deepest else sorted(visible_names)
        yield from (directory / name for name in sorted(file_names) if name[0] != ".")


def _pair_images(root: Path, label_paths: Iterable[Path], paths: Iterable[Path]) -> dict[Path, str]:
    """A file's image has the same path, apart from its suffix and from directories such as `images` and `labels`.

    Without one, the row names the image that is missing.
    """

    def build_key(path: Path) -> tuple[str, ...]:
        parts = path.relative_to(root).with_suffix("").parts
        return (
            *(part for part in parts[:-1] if part.lower() not in _LABEL_DIRECTORIES + _IMAGE_DIRECTORIES),
            parts[-1],
        )

    images_by_key: dict[tuple[str, ...], list[Path]] = {}
    for path in paths:
        if path.suffix.lower() in IMAGE_SUFFIXES:
            images_by_key.setdefault(build_key(path), []).append(path)
    images_by_file = {}
    for path in label_paths:
        image_path, *others = images_by_key.get(build_key(path), [path.with_suffix(".jpg")])
        if others:
            raise WmirError(f"{path} could label {image_path} or {others[0]}; rename or remove one of them")
        images_by_file[path] = image_path.relative_to(root).as_posix()
    return images_by_file


def _read_yolo_config(root: Path, paths: Iterable[Path]) -> YoloConfig:
    """Return the `names` of a YAML file in `root` or, without one, the lines of a `classes.txt`."""
    for path in sorted(paths, key=lambda path: path.name in _CLASS_FILES):
        if path.name in _CLASS_FILES:
            return YoloConfig(dict(enumerate(line.strip() for line in read_lines(path))))
        if path.parent == root and path.suffix.lower() in (".yaml", ".yml"):
            try:
                config = yaml.load(path.read_bytes(), yaml.BaseLoader)  # a class may be named "no" or "007"
                if isinstance(config, dict) and isinstance(names := config.get("names"), list | dict):
                    items = names.items() if isinstance(names, dict) else enumerate(names)
                    return YoloConfig({int(class_id): str(name) for class_id, name in items}, "kpt_shape" in config)
            except (yaml.YAMLError, ValueError) as error:
                raise WmirError(f"cannot read {path}: {' '.join(str(error).split())}") from error
    raise WmirError(f"{root} has YOLO labels, but no data.yaml with their `names`, and no classes.txt")


def _parse_yolo_file(config: YoloConfig, path: Path) -> ImageLabels:
    class_names, lines = config.class_names, [line for line in read_lines(path) if line.strip()]
    if config.has_keypoints:  # which follow the class and the box, and would be read as a polygon
        lines = [" ".join(line.split()[:5]) for line in lines]
    detections: Any = yolo_annotations_to_detections(lines, (1, 1), with_masks=False)
    if unknown_ids := set(detections.class_id.tolist()) - class_names.keys():
        raise ValueError(f"the class {min(unknown_ids)} has no name")
    names = [class_names[class_id] for class_id in detections.class_id.tolist()]
    return ImageLabels(list(zip(names, _list_boxes(detections, 6), strict=True)), "xyxy_fractions")


def _parse_voc_file(path: Path) -> ImageLabels:
    try:
        document = ElementTree.fromstring(path.read_bytes())
    except ElementTree.ParseError as error:
        raise ValueError(str(error)) from error
    detections: Any
    detections, class_names = detections_from_xml_obj(document, [], (1, 1))
    detections.xyxy[:, :2] += 1  # supervision counts pixels from 1, but labelling tools write edges
    names = [class_names[class_id] for class_id in detections.class_id.tolist()]
    size = parse_image_size(document.findtext("size/width"), document.findtext("size/height"))
    return ImageLabels(list(zip(names, _list_boxes(detections, 3), strict=True)), "xyxy_pixels", size)


def _parse_labelme_file(path: Path) -> ImageLabels:
    """Points and lines are no objects. Other shapes without a box become rows that are counted as skipped."""
    document = read_json_object(path, "shapes")
    image_stem = PureWindowsPath(str(document.get("imagePath") or path.name)).stem
    if image_stem != path.stem:
        raise ValueError(f"its imagePath names {image_stem[:60]}, but wmir pairs files by name; rename one of them")
    shapes = [{"shape_type": "polygon"} | shape for shape in parse_object_list(document["shapes"], "shapes")]
    shapes = [shape | {"label": normalize_name(shape.get("label"))} for shape in shapes]
    class_names = list(dict.fromkeys(shape["label"] for shape in shapes))
    class_ids = {name: class_id for class_id, name in enumerate(class_names)}
    box_shapes: Any = [shape for shape in shapes if shape["shape_type"] in _LABELME_BOX_SHAPES]
    detections: Any = labelme_shapes_to_detections(box_shapes, class_ids, (0, 0), with_masks=False)
    names = [class_names[class_id] for class_id in detections.class_id.tolist()]
    objects: list[tuple[str, Box | None]] = list(zip(names, _list_boxes(detections, 3), strict=True))
    known_types = (*_LABELME_BOX_SHAPES, *_LABELME_OPEN_SHAPES)
    objects += [(shape["label"], None) for shape in shapes if shape["shape_type"] not in known_types]
    size = parse_image_size(document.get("imageWidth"), document.get("imageHeight"))
    return ImageLabels(objects, "xyxy_pixels", size)


def _list_boxes(detections: Any, decimals: int) -> list[Box]:
    """supervision computes in float32, whose error is below `decimals`."""
    return [(x1, y1, x2, y2) for x1, y1, x2, y2 in detections.xyxy.astype(float).round(decimals).tolist()]
