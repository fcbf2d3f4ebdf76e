"""`wmir ground DIRECTORY`: boxes for unlabelled images, as COCO files that a person can correct."""

import math
import sys
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from tqdm import tqdm

from wmir.answers import Answer, Query
from wmir.data.images import IMAGE_SUFFIXES, check_images
from wmir.errors import WmirError
from wmir.grounding import Finder
from wmir.metrics.grounding.coco import build_coco_files
from wmir.report.grounding.coco_files import INSTANCES, RESULTS, write_coco_files
from wmir.report.output import require_replaceable
from wmir.settings import GroundSettings
from wmir.terminal import escape_text, format_count

_COMMAND = "ground"
_LISTED_SUFFIXES = (*IMAGE_SUFFIXES, ".heic", ".heif")  # which are reported as unreadable


@dataclass(frozen=True)
class LabellingResult:
    """The `directory` with the two files, and how many images and boxes they have."""

    directory: Path
    image_count: int
    box_count: int

    def summary(self) -> str:
        return escape_text(
            f"Found {format_count(self.box_count, 'object')} in {format_count(self.image_count, 'image')}. "
            f"{self.directory / RESULTS} and {self.directory / INSTANCES} have them, the least certain image first"
        )


def label_images(settings: GroundSettings) -> LabellingResult:
    """Query every image under the directory `settings.image` for every phrase."""
    if settings.json:
        raise WmirError(f"--json is for one image; for a directory, the boxes are in {RESULTS}")
    root = Path(settings.image).expanduser()
    images = _list_readable_images(root)
    output_directory = Path(settings.out or f"runs/{root.absolute().name}-boxes").expanduser()
    require_replaceable(output_directory, _COMMAND, [INSTANCES, RESULTS])

    finder = Finder(settings.model, settings.checkpoint, settings.zoom, settings.accelerator)
    paths = tqdm([root / image for image in images.index], "Querying", unit=" images")
    candidates = finder.find_batch(paths, *settings.phrases, top=sys.maxsize)
    answers, margins = {}, {}
    for image, answers_by_phrase in zip(images.index, candidates, strict=True):
        margins[image] = min(
            _compute_margin(answer, finder.get_threshold(answer)) for answer in answers_by_phrase.values()
        )
        for phrase, answer in answers_by_phrase.items():
            answers[Query(image, phrase)] = finder.select_boxes(answer, settings.top)

    ranked_images = images.loc[sorted(margins, key=margins.__getitem__), ["width", "height"]]
    sizes = {image: (width, height) for image, width, height in ranked_images.itertuples()}
    regions = [(*query, box, 0) for query, answer in answers.items() for box in answer.boxes]
    write_coco_files(build_coco_files(regions, answers, sizes), output_directory, _COMMAND)
    return LabellingResult(output_directory, len(images), len(regions))


def _list_readable_images(root: Path) -> pd.DataFrame:
    """Return `check_images` of the readable ones, and name the others on standard error."""
    paths = (path.relative_to(root) for path in sorted(root.rglob("*")) if path.suffix.lower() in _LISTED_SUFFIXES)
    names = [path.as_posix() for path in paths if not any(part.startswith((".", "__MACOSX")) for part in path.parts)]
    checks = check_images(root, names)
    for name, problem in checks.loc[checks["problem"] != "", "problem"].items():
        print(escape_text(f"Skipping {root / name}: {problem}"), file=sys.stderr)
    if (images := checks[checks["problem"] == ""]).empty:
        raise WmirError(f"{root} has no readable image")
    return images


def _compute_margin(answer: Answer, threshold: float) -> float:
    """Return how far the most doubtful box is from `threshold`, from 0 at it to 1 at a probability of 0 or 1."""
    differences = [math.exp(score) - threshold for score in answer.scores]
    return min((value / (1 - threshold if value > 0 else -threshold or 1) for value in differences), default=1.0)
