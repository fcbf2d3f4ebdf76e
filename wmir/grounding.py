"""Querying a grounder on one image, from Python or through `wmir ground`.

The lazy imports take seconds, so they resolve only after the image has been validated.
"""

import os
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import batched, compress, cycle
from math import exp
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image
lazy import torch

from wmir.answers import Answer
from wmir.boxes import EDGES
from wmir.data.images import open_image
from wmir.data.pixels import convert_to_upright_rgb
from wmir.errors import WmirError
from wmir.report.grounding.drawing import PALETTE, Overlay, draw_overlays
from wmir.report.table import COUNT, PERCENT, TEXT, Table
from wmir.runs.checkpoint import RECORD
from wmir.runs.files import replace_atomically
from wmir.runs.trained import TrainedModel
from wmir.settings import Accelerator, GroundSettings, ModelSettings, Zoom
from wmir.settings.validation import require_minimum, require_option
from wmir.terminal import escape_text
lazy from wmir.engine.loading import open_checkpoint, resolve_trained_model
lazy from wmir.hardware import select_accelerator
lazy from wmir.metrics.grounding.scorer import GroundingScorer
lazy from wmir.models.grounder import Grounder
lazy from wmir.results import describe_regression
lazy from wmir.tasks.grounding.wrapping import wrap_grounder

type ImageInput = str | os.PathLike[str] | Image.Image | np.ndarray

_FORMATS_BY_SUFFIX = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG"}
_ANSWER_SIZE = 100  # boxes per phrase, from a model whose boxes cost nothing; DETR proposes as many
_EXIF_SOFTWARE = "wmir ground"


class Finder:
    """A loaded grounder.

    Args:
        model: A hub name, a model's directory, a checkpoint's directory, or settings. By default Kosmos-2.
        checkpoint: A directory that training or peft wrote, or its hub name, to go with `model`.
        zoom: The zoom strategy. By default the checkpoint's, else none.
        accelerator: The type of device. "auto" takes a GPU where there is one.
        threshold: The probability above which a box is returned. By default the checkpoint's, else the model's.
        aliases: For a phrase, the text that the model gets instead, such as one of `labels`. Case is ignored.

    Attributes:
        labels: A closed-set detector's labels, or None for a model that takes any phrase.
    """

    def __init__(
        self,
        model: str | Path | ModelSettings | None = None,
        checkpoint: str | Path | None = None,
        zoom: Zoom | None = None,
        accelerator: Accelerator = "auto",
        *,
        threshold: float | None = None,
        aliases: Mapping[str, str] | None = None,
    ) -> None:
        require_option(threshold is None or 0 < threshold < 1, "threshold", threshold, "a probability between 0 and 1")
        if isinstance(model, str | Path) and (Path(model).expanduser() / RECORD).is_file():
            model, checkpoint = None, model
        if not isinstance(model, ModelSettings):
            model = ModelSettings(pretrained=None if model is None else str(model))
        opened_checkpoint = open_checkpoint(str(checkpoint)) if checkpoint else None
        accelerator = select_accelerator(accelerator, 1)
        resolved = resolve_trained_model(model, accelerator, "grounding", opened_checkpoint, _ANSWER_SIZE)
        grounder = resolved.load(torch.device("cuda:0" if accelerator == "cuda" else accelerator))
        assert isinstance(grounder, Grounder)
        self._model_threshold = grounder.get_threshold()
        if trained := opened_checkpoint or TrainedModel.find_merged(model.pretrained):
            zoom = zoom or trained.record["zoom"]
            if warning := describe_regression(trained.record.get("validation"), GroundingScorer.metric_specs[0]):
                print(escape_text(f"{trained.directory}: {warning}"), file=sys.stderr)
        self.labels = grounder.list_labels()
        self._aliases = {phrase.casefold(): text for phrase, text in (aliases or {}).items()}
        for text in self._aliases.values():
            require_option(grounder.can_locate(text), "each value of aliases", text, "one of the model's labels")
        self._explicit_threshold = threshold
        self._model = wrap_grounder(grounder, zoom)

    def find(self, image: ImageInput, *phrases: str, top: int | None = None) -> dict[str, Answer]:
        """Return each phrase's first `top` boxes. By default, those above the presence threshold, which may be none."""
        [answers] = self.find_batch([image], *phrases, top=top)
        return answers

    def find_batch(
        self, images: Iterable[ImageInput], *phrases: str, top: int | None = None
    ) -> list[dict[str, Answer]]:
        """Return `find` for each of `images`. The model gets as many in one call as its batch budget allows."""
        if isinstance(images, str | os.PathLike | Image.Image) or (isinstance(images, np.ndarray) and images.ndim < 4):
            raise WmirError("images must be a list, or an array of [count, height, width, RGB]; use find for one image")
        if not phrases or not all(isinstance(phrase, str) and phrase.strip() for phrase in phrases):
            raise WmirError("phrases must be one or more texts that are not empty")
        require_minimum(0, {"top": top})
        prompt_by_phrase = {phrase: self._aliases.get(phrase.casefold(), phrase) for phrase in phrases}
        prompts = list(dict.fromkeys(prompt_by_phrase.values()))
        batch_size = max(1, self._model.batch_budget // self._model.estimate_cost(prompts))
        all_pixels = (self._model.preprocess(_load_image(image)) for image in images)
        results = []
        for pixels in batched(all_pixels, batch_size, strict=False):
            for answers in self._model.answer(list(pixels), [prompts] * len(pixels)):
                by_prompt = dict(zip(prompts, (self.select_boxes(answer, top) for answer in answers), strict=True))
                results.append({phrase: by_prompt[prompt] for phrase, prompt in prompt_by_phrase.items()})
        return results

    def get_threshold(self, answer: Answer) -> float:
        """Return the probability above which a box of `answer` claims its object."""
        default_threshold = self._model_threshold if answer.threshold is None else answer.threshold
        return self._explicit_threshold or default_threshold

    def select_boxes(self, answer: Answer, top: int | None = None) -> Answer:
        """Return `answer` with its first `top` boxes or, by default, with those above its threshold."""
        if top:
            return replace(answer, boxes=answer.boxes[:top], scores=answer.scores[:top])
        threshold = self.get_threshold(answer)
        is_present = [not threshold or exp(score) > threshold for score in answer.scores]
        boxes, scores = tuple(compress(answer.boxes, is_present)), tuple(compress(answer.scores, is_present))
        return replace(answer, boxes=boxes, scores=scores)


def _load_image(image: ImageInput) -> Image.Image:
    if isinstance(image, str | os.PathLike):
        return open_image(Path(image).expanduser())
    if not isinstance(image, Image.Image):
        array = np.asarray(image)
        is_color = array.ndim == 3 and array.shape[2] in (3, 4) and array.dtype == np.uint8
        is_gray = array.ndim == 2 and array.dtype in (np.uint8, np.uint16, np.float32)
        if not (is_color or is_gray) or not array.size:
            raise WmirError(
                "an image must be a path, a PIL image, or a uint8 array of [height, width, RGB], "
                f"not {array.dtype} of shape {list(array.shape)}"
            )
        image = Image.fromarray(array)
    return convert_to_upright_rgb(image)


@dataclass(frozen=True)
class GroundResult:
    """The `answers` for an image of `size` pixels, and the path of the image with their boxes."""

    size: tuple[int, int]
    answers: dict[str, Answer]
    output_path: Path

    def to_json(self) -> dict[str, Any]:
        width, height = self.size
        answers = [
            {"phrase": phrase} | answer.to_json() | {"pixels": self._convert_to_pixels(answer)}
            for phrase, answer in self.answers.items()
        ]
        return {"width": width, "height": height, "picture": str(self.output_path), "answers": answers}

    def summary(self) -> str:
        """Return the text for a terminal."""
        rows: list[list[object]] = []
        for phrase, answer in self.answers.items():
            text = f"{answer.text} (ignoring {answer.ignored!r})" if answer.ignored else answer.text or "(nothing)"
            for box, score in zip(self._convert_to_pixels(answer), answer.scores, strict=True):
                rows.append([phrase, *box, exp(score), text])
            if not answer.boxes:
                rows.append([phrase, *[None] * len(EDGES), None, text])
        columns = {"Phrase": TEXT} | dict.fromkeys(EDGES, COUNT) | {"Probability": PERCENT, "Answer": TEXT}
        width, height = self.size
        footer = f"Boxes are in pixels of {width} by {height}. They are drawn in {self.output_path}"
        if not any(answer.boxes for answer in self.answers.values()):
            footer = f"No object was found. {self.output_path} has no boxes"
        return f"{Table(columns, rows).format_text()}\n\n{escape_text(footer)}"

    def _convert_to_pixels(self, answer: Answer) -> list[list[float]]:
        return [[round(edge * side, 1) for edge, side in zip(box, self.size * 2, strict=True)] for box in answer.boxes]


def ground(settings: GroundSettings) -> GroundResult:
    """Find the phrases, and write the image with their boxes."""
    image_path = Path(settings.image).expanduser()
    image = open_image(image_path)
    output_path = Path(settings.out or f"runs/{image_path.stem}-boxes.png").expanduser()
    if (image_format := _FORMATS_BY_SUFFIX.get(output_path.suffix.lower())) is None:
        raise WmirError(f"--out {output_path} must name a PNG or JPEG file")
    if output_path.exists() and (output_path.samefile(image_path) or not _is_earlier_output(output_path)):
        raise WmirError(f"{output_path} must not be replaced: it is the image itself, or is not from `wmir ground`")
    if file_names := [phrase for phrase in settings.phrases if Path(phrase).suffix.lower() in _FORMATS_BY_SUFFIX]:
        raise WmirError(f"{file_names[0]} is passed as a phrase, but `wmir ground` takes one image")

    finder = Finder(settings.model, settings.checkpoint, settings.zoom, settings.accelerator)
    answers = finder.find(image, *settings.phrases, top=settings.top)
    exif = Image.Exif()
    exif[ExifTags.Base.Software] = _EXIF_SOFTWARE
    output_path.parent.mkdir(parents=True, exist_ok=True)
    with replace_atomically(output_path) as temporary_path:
        _draw_answers(image, answers).save(temporary_path, image_format, exif=exif)
    return GroundResult(image.size, answers, output_path)


def _draw_answers(image: Image.Image, answers: Mapping[str, Answer]) -> Image.Image:
    styles = dict(zip(answers, cycle(PALETTE)))
    overlays = [Overlay(box, styles[phrase], phrase) for phrase, answer in answers.items() for box in answer.boxes]
    return draw_overlays(image, overlays)


def _is_earlier_output(path: Path) -> bool:
    try:
        with Image.open(path, formats=list(_FORMATS_BY_SUFFIX.values())) as image:
            return image.getexif().get(ExifTags.Base.Software) == _EXIF_SOFTWARE
    except OSError:
        return False
