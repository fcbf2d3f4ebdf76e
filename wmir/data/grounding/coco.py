"""Reader for COCO detection JSON, with the variants that CVAT and MDETR write."""

import math
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from wmir.boxes import Box
from wmir.data.schema import Annotation, build_annotation, build_tables
from wmir.data.values import (
    get_source_image,
    normalize_image_path,
    normalize_name,
    parse_four_numbers,
    parse_image_size,
    parse_object_list,
    read_json_object,
    remove_base_directory,
    report_read_errors,
)
from wmir.settings import Crowds

type Entry = dict[str, Any]

_SENTENCE_DATASETS = ("flickr", "gqa")  # in MDETR's others, such as RefCOCO, the offsets cover only the head noun


def read_coco(
    path: Path, base_directory: str | None = "", crowds: Crowds | None = None, captions: bool | None = None
) -> Iterator[pa.Table]:
    """Yield one row per distinct annotation. Each image is a separate environment, with its augmented copies.

    `base_directory` is as for `remove_base_directory`.
    """
    with report_read_errors(path):
        coco = load_coco(path)
        annotations = list(_read_annotations(coco, base_directory, crowds, captions))
        if crowds is None:
            _require_plausible_crowds(annotations)
        coco["annotations"] = _list_incomplete_regions(coco["images"] or [])
        if coco["annotations"]:
            annotations += _read_annotations(coco, base_directory, "regions", False)
        yield from build_tables(annotations)


def load_coco(path: Path) -> Entry:
    """Return the file's content, with a `file_name` for each image that has only LVIS's `coco_url`."""
    coco = read_json_object(path, "images", "annotations", "categories")
    for image in parse_object_list(coco["images"], "images"):
        if "file_name" not in image and isinstance(image.get("coco_url"), str):
            image["file_name"] = "/".join(image["coco_url"].split("/")[-2:])
    return coco


def _list_incomplete_regions(images: list[Entry]) -> list[Entry]:
    """LVIS lists the categories of which an image has further objects. Each is like a crowd that fills the image."""
    return [
        {"image_id": image["id"], "category_id": category_id, "iscrowd": 1}
        | {"bbox": [0, 0, image.get("width"), image.get("height")]}
        for image in images
        if isinstance(category_ids := image.get("not_exhaustive_category_ids"), list)
        for category_id in category_ids
    ]


def _read_annotations(
    coco: Entry, base_directory: str | None, crowds: Crowds | None, captions: bool | None
) -> Iterator[Annotation]:
    images, categories = index_by_id(coco, "images", "file_name"), index_by_id(coco, "categories", "name")
    annotations = parse_object_list(coco["annotations"], "annotations")
    if captions is None:
        captions = _has_referring_captions(annotations, images)
    phrases = _find_phrases(annotations, images) if captions else [""] * len(annotations)
    object_keys = set()
    for entry, phrase in zip(annotations, phrases, strict=True):
        image, category = (
            images.get(normalize_name(entry.get("image_id"))),
            categories.get(normalize_name(entry.get("category_id"))),
        )
        path, problem = "", "image_id is not among the images"
        if image:
            path, problem = normalize_image_path(remove_base_directory(image["file_name"], base_directory))
        entity = normalize_name(category["name"].replace("_", " ")) if category else ""
        size = parse_image_size(image.get("width"), image.get("height")) if image else None
        problem = problem or ("" if entity else "category_id is not among the categories")
        box, is_crowd = _read_box(entry, size), _is_crowd(entry, crowds)
        if box and is_crowd:
            box = _clip_box(box, size)
        annotation = build_annotation(get_source_image(path), path, entity, box, "xywh_pixels", size, problem)
        annotation = annotation._replace(phrase=phrase, is_crowd=is_crowd)
        # As in a table, a repeated phrase is a further row for the same object.
        key = path, entity, is_crowd, box and tuple(round(value, 1) for value in box)
        if phrase or annotation.problem or key not in object_keys:
            object_keys.add(key)
            yield annotation


def _has_referring_captions(annotations: list[Entry], images: dict[str, Entry]) -> bool:
    """Return whether the captions refer to single objects, and do not describe entire images."""
    captioned = {key: image for key, image in images.items() if normalize_name(image.get("caption"))}
    captioned_annotations = [entry for entry in annotations if normalize_name(entry.get("image_id")) in captioned]
    has_repeated_file = len({image["file_name"] for image in captioned.values()}) < len(captioned)
    if has_repeated_file or any("tokens_positive" in entry for entry in captioned_annotations):
        return True
    if len({normalize_name(entry["image_id"]) for entry in captioned_annotations}) == len(captioned_annotations) > 0:
        raise ValueError(
            "each of its images has a caption and one box. If the caption names that object, set --data.captions true; "
            "to query by category, set --data.captions false"
        )
    return False


def _find_phrases(annotations: list[Entry], images: dict[str, Entry]) -> list[str]:
    """Return each annotation's caption or, if that names several objects, its `tokens_positive` part."""
    image_ids = [normalize_name(entry.get("image_id")) for entry in annotations]
    spans_by_image = defaultdict(set)
    for image_id, entry in zip(image_ids, annotations, strict=True):
        spans_by_image[image_id].add(_read_spans(entry))

    phrases = []
    for image_id, entry in zip(image_ids, annotations, strict=True):
        image = images.get(image_id, {})
        caption = image["caption"] if isinstance(image.get("caption"), str) else ""
        is_sentence = normalize_name(image.get("dataset_name")).casefold() in _SENTENCE_DATASETS
        if (is_sentence or len(spans_by_image[image_id]) > 1) and (spans := _read_spans(entry)):
            caption = " ".join(caption[start:end] for start, end in spans)
        phrases.append(normalize_name(caption))
    return phrases


def _read_spans(entry: Entry) -> tuple[tuple[int, int], ...]:
    try:
        return tuple(sorted((int(start), int(end)) for start, end in entry.get("tokens_positive") or ()))
    except TypeError, ValueError, OverflowError:
        raise ValueError("tokens_positive must be a list of pairs of character offsets") from None


def _get_attributes(entry: Entry) -> Entry:
    """Return the attributes that CVAT adds to an annotation."""
    attributes = entry.get("attributes")
    return attributes if isinstance(attributes, dict) else {}


def _read_box(entry: Entry, size: tuple[int, int] | None) -> Box | None:
    """Return left, top, width and height. CVAT stores a rotated rectangle unrotated, beside its angle in degrees."""
    box, rotation = parse_four_numbers(entry.get("bbox")), _get_attributes(entry).get("rotation")
    if not box or not rotation or min(box[2:]) <= 0:
        return box
    try:
        angle = math.radians(float(rotation))
        cosine, sine = abs(math.cos(angle)), abs(math.sin(angle))
    except TypeError, ValueError, OverflowError:
        raise ValueError(f"attributes.rotation must be an angle in degrees, not {str(rotation)[:40]!r}") from None
    left, top, width, height = box
    center_x, center_y = left + width / 2, top + height / 2
    half_width, half_height = (width * cosine + height * sine) / 2, (width * sine + height * cosine) / 2
    # CVAT lets a rotated rectangle's corners leave the frame.
    return _clip_box((center_x - half_width, center_y - half_height, 2 * half_width, 2 * half_height), size)


def _clip_box(box: Box, size: tuple[int, int] | None) -> Box:
    left, top, width, height = box
    image_width, image_height = size or (math.inf, math.inf)
    x1, x2 = max(left, 0), min(left + width, image_width)
    y1, y2 = max(top, 0), min(top + height, image_height)
    return round(x1, 6), round(y1, 6), round(x2 - x1, 6), round(y2 - y1, 6)


def _is_crowd(entry: Entry, crowds: Crowds | None) -> bool:
    is_flagged = normalize_name(entry.get("iscrowd")).lower() in ("1", "true") or entry.get("iscrowd") is True
    # CVAT sets the flag on every mask, because COCO has run-length masks only for crowds.
    is_cvat_mask = "occluded" in _get_attributes(entry) and isinstance(entry.get("segmentation"), dict)
    return is_flagged and (crowds == "regions" if crowds else not is_cvat_mask)


def _require_plausible_crowds(annotations: list[Annotation]) -> None:
    """A real crowd occurs with single objects of its category. Some exporters set the flag on masks instead."""
    crowd_entities = {annotation.entity for annotation in annotations if annotation.is_crowd}
    if entities := crowd_entities - {annotation.entity for annotation in annotations if not annotation.is_crowd} - {""}:
        raise ValueError(
            f"every {min(entities)!r} has iscrowd 1. If those are single objects, set --data.crowds objects; "
            "if they are areas that should not be scored, set --data.crowds regions"
        )


def index_by_id(coco: dict[str, Any], section: str, required_key: str) -> dict[str, dict[str, Any]]:
    entries_by_id: dict[str, dict[str, Any]] = {}
    for entry_number, entry in enumerate(parse_object_list(coco[section], section), 1):
        key = normalize_name(entry.get("id"))
        if not key or not isinstance(entry.get(required_key), str):
            raise ValueError(f'entry {entry_number} of its {section} needs an "id" and a "{required_key}"')
        if entries_by_id.setdefault(key, entry)[required_key] != entry[required_key]:
            raise ValueError(
                f"two of its {section} have the id {key}: {entries_by_id[key][required_key]} and {entry[required_key]}"
            )
    return entries_by_id
