"""A run in COCO's formats, and its average precision by pycocotools."""

import contextlib
import io
import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
lazy from pycocotools.coco import COCO
lazy from pycocotools.cocoeval import COCOeval

from wmir.answers import Answer, Query
from wmir.boxes import EDGES, Box
from wmir.data.grounding.references import flatten_targets, list_lone_crowds
from wmir.data.schema import find_first_occurrences

type Region = tuple[str, str, Box, int]  # an image, a prompt, a box and `iscrowd`
type ImageSize = tuple[int, int]

_PIXEL_DECIMALS = 4
_NOMINAL_SIZE = (1000, 1000)  # scaling an axis changes no IoU


class CocoFiles(NamedTuple):
    """The contents of `instances.json` and `results.json`."""

    instances: dict[str, list[dict[str, Any]]]
    results: list[dict[str, Any]]


def build_coco_files(
    regions: Iterable[Region], answers: Mapping[Query, Answer], sizes: Mapping[str, ImageSize]
) -> CocoFiles:
    """Each prompt is a category, whose objects are its `regions`. Images are ordered as in `sizes`."""
    image_ids = {image: image_id for image_id, image in enumerate(sizes, 1)}
    prompts = sorted({query.prompt for query in answers})
    category_ids = {prompt: category_id for category_id, prompt in enumerate(prompts, 1)}

    def build_entry(image: str, prompt: str, box: Box) -> dict[str, Any]:
        (x1, y1, x2, y2), (width, height) = box, sizes[image]
        bbox = [
            round(value, _PIXEL_DECIMALS) for value in (x1 * width, y1 * height, (x2 - x1) * width, (y2 - y1) * height)
        ]
        return {"image_id": image_ids[image], "category_id": category_ids[prompt], "bbox": bbox}

    annotations: list[dict[str, Any]] = [
        build_entry(image, prompt, box) | {"iscrowd": flag} for image, prompt, box, flag in regions
    ]
    instances: dict[str, list[dict[str, Any]]] = {
        "images": [
            {"id": image_ids[image], "file_name": image, "width": width, "height": height}
            for image, (width, height) in sizes.items()
        ],
        "categories": [{"id": category_id, "name": prompt} for prompt, category_id in category_ids.items()],
        "annotations": [
            {"id": annotation_id, **entry, "area": entry["bbox"][2] * entry["bbox"][3]}
            for annotation_id, entry in enumerate(annotations, 1)
        ],
    }
    results = [
        build_entry(*query, box) | {"score": min(math.exp(score), 1.0)}
        for query, answer in answers.items()
        for box, score in zip(answer.boxes, answer.scores, strict=True)
    ]
    return CocoFiles(instances, sorted(results, key=lambda result: result["image_id"]))


def compute_average_precision(references: pd.DataFrame, answers: Iterable[tuple[Query, Answer]]) -> dict[str, float]:
    """Return COCO's AP, over the IoU thresholds 0.5 to 0.95 and at two of them."""
    answers_by_query = dict(answers)
    sizes = dict.fromkeys((query.image for query in answers_by_query), _NOMINAL_SIZE)
    instances, results = build_coco_files(list_regions(references), answers_by_query, sizes)
    values = [0.0] * 3
    if results:
        with contextlib.redirect_stdout(io.StringIO()):
            ground_truth = COCO()
            ground_truth.dataset = {"info": {}, **instances}
            ground_truth.createIndex()
            evaluation = COCOeval(ground_truth, ground_truth.loadRes(results), "bbox")
            evaluation.params.areaRng, evaluation.params.areaRngLbl = evaluation.params.areaRng[:1], ["all"]
            evaluation.evaluate()
            evaluation.accumulate()
            evaluation.summarize()
        values = [float(value) for value in evaluation.stats[:3]]
    return dict(zip(("coco_ap", "coco_ap_50", "coco_ap_75"), values, strict=True))


def list_regions(references: pd.DataFrame) -> list[Region]:
    """Return each distinct object and crowd in a run's `references`."""
    targets = flatten_targets(references)
    objects = targets[find_first_occurrences(targets) == np.arange(len(targets))]
    regions = [
        (image, prompt, tuple(box), 0) for image, prompt, *box in objects[["image", "prompt", *EDGES]].to_numpy()
    ]
    if "crowds" in targets:
        queries = targets.drop_duplicates(["image", "prompt"])[["image", "prompt", "crowds"]].to_numpy()
        regions += [(image, prompt, tuple(map(float, box)), 1) for image, prompt, crowds in queries for box in crowds]
    return regions + [(*crowd, 1) for crowd in list_lone_crowds(references)]
