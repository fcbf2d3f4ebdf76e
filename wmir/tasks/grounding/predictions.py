"""Another tool's detections, in COCO's results format, as answers."""

import json
import math
import posixpath
from collections import defaultdict
from pathlib import Path
from typing import Any

from wmir.answers import Answer, Query
from wmir.boxes import Box
from wmir.data.benchmark import Benchmark
from wmir.data.grounding.coco import index_by_id, load_coco
from wmir.data.values import (
    normalize_image_path,
    normalize_name,
    parse_four_numbers,
    parse_image_size,
    parse_object_list,
    remove_base_directory,
    report_read_errors,
    require_json_size,
)
from wmir.errors import WmirError

_MIN_SCORE = 1e-30  # a score of 0 has no logarithm


def read_predictions(path: Path, benchmark: Benchmark) -> dict[Query, Answer]:
    """Return the answer to each query of `benchmark`, and those for the images of its file that have no object.

    The ids are those of the COCO file that `benchmark` was read from.
    """
    coco_path = benchmark.source.coco_path
    if coco_path is None or benchmark.annotations["phrase"].ne("").any():
        raise WmirError(
            "--predictions needs the COCO JSON that defines its ids as --data.root, without captions. "
            "`wmir export` writes such a file for other data"
        )
    with report_read_errors(coco_path):
        coco = load_coco(coco_path)
        images, categories = index_by_id(coco, "images", "file_name"), index_by_id(coco, "categories", "name")
    annotated_ids = {normalize_name(entry.get("image_id")) for entry in coco["annotations"]}
    paths = {key: _find_image(image["file_name"], benchmark) for key, image in images.items()}
    entities = {key: normalize_name(category["name"].replace("_", " ")) for key, category in categories.items()}

    detections: dict[Query, list[tuple[float, Box]]] = defaultdict(list)
    queries = {Query(image, prompt) for image, prompts in benchmark.queries().items() for prompt in prompts}
    for number, entry in enumerate(_read_entries(path), 1):
        with report_read_errors(f"{path}, entry {number}"):
            image_id = _get_id(entry, "image_id", images, coco_path)
            query = Query(paths[image_id], entities[_get_id(entry, "category_id", categories, coco_path)])
            size = parse_image_size(images[image_id].get("width"), images[image_id].get("height"))
            if not size and query.image in benchmark.images.index:
                size = tuple(benchmark.images.loc[query.image, ["width", "height"]])
            if size and (query in queries or (benchmark.is_complete and image_id not in annotated_ids)):
                detections[query].append(_parse_detection(entry, size))
    _require_pixels(path, detections, benchmark)
    return dict.fromkeys(queries, Answer("")) | {
        query: _build_answer(query.prompt, query_detections) for query, query_detections in detections.items()
    }


def _read_entries(path: Path) -> list[dict[str, Any]]:
    require_json_size(path)
    with report_read_errors(path):
        content = json.loads(path.read_bytes())
        if isinstance(content, dict):
            raise ValueError("COCO results are a list of objects with image_id, category_id, bbox and score")
        return parse_object_list(content, "results")


def _find_image(file_name: str, benchmark: Benchmark) -> str:
    """Return the path under which `benchmark` has the image, which may be its file name alone."""
    path, _ = normalize_image_path(remove_base_directory(file_name, benchmark.source.image_directory.as_posix()))
    return posixpath.basename(path) if benchmark.source.flattened is None else path


def _get_id(entry: dict[str, Any], key: str, entries_by_id: dict[str, Any], coco_path: Path) -> str:
    value = normalize_name(entry.get(key))
    if value not in entries_by_id:
        raise ValueError(f"its {key} {str(entry.get(key))[:40]} is not in {coco_path}")
    return value


def _parse_detection(entry: dict[str, Any], size: tuple[int, int]) -> tuple[float, Box]:
    """A box is not clipped to the image, since COCO's evaluation does not clip it either."""
    numbers, score = parse_four_numbers(entry.get("bbox")), entry.get("score")
    if not numbers or not all(map(math.isfinite, numbers)) or min(numbers[2:]) < 0:
        raise ValueError("its bbox must be the left edge, top edge, width and height in pixels")
    if not isinstance(score, int | float) or not 0 <= score <= 1:
        raise ValueError(f"its score must be a number from 0 to 1, not {str(score)[:40]}")
    (left, top, box_width, box_height), (width, height) = numbers, size
    return score, (left / width, top / height, (left + box_width) / width, (top + box_height) / height)


def _require_pixels(path: Path, detections: dict[Query, list[tuple[float, Box]]], benchmark: Benchmark) -> None:
    edges = [max(box) for query_detections in detections.values() for _, box in query_detections]
    if edges and max(edges) * benchmark.images[["width", "height"]].to_numpy().min() <= 2:
        raise WmirError(
            f"every box of {path} is within 2 pixels of the origin; its bbox must be in pixels, not fractions"
        )


def _build_answer(entity: str, detections: list[tuple[float, Box]]) -> Answer:
    ranked = sorted(detections, key=lambda detection: -detection[0])
    return Answer(
        entity, tuple(box for _, box in ranked), tuple(math.log(max(score, _MIN_SCORE)) for score, _ in ranked)
    )
