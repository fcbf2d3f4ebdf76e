"""A model behind an OpenAI-compatible server."""

import base64
import io
import math
import os
from collections.abc import Sequence
from functools import partial
from importlib.util import find_spec
from typing import Any, ClassVar, NamedTuple

import torch
from PIL import Image
lazy import openai

from wmir.answers import Answer
from wmir.boxes import clip_box, scale_box
from wmir.errors import WmirError, get_first_line
from wmir.models.grounder import Grounder
from wmir.models.language.grounder import compute_token_limit
from wmir.models.pretrained import Pretrained
from wmir.models.stock.registry import get_codec_class
from wmir.settings import ModelSettings, ScoringProtocol
from wmir.threads import map_in_threads

_KEY_VARIABLE = "OPENAI_API_KEY"
_DEFAULT_CONCURRENCY = 8
_MAX_RETRIES = 5
_TIMEOUT_SECONDS = 300
_MAX_PIXELS = 2**20  # for a dialect in pixels, so that the server need not resize the image


class _EncodedImage(NamedTuple):
    url: str
    size: tuple[int, int]


class EndpointGrounder(Grounder):
    """One chat request per query. A request that fails stops the run, and so is never scored as a miss."""

    defaults: ClassVar[dict[str, Any]] = dict.fromkeys(
        ("pretrained", "endpoint", "concurrency", "dialect", "max_tokens")
    )
    shared_options = ("family", "template", "max_boxes")
    generates_text = True
    runs_locally = False
    presence_threshold = -math.inf

    @classmethod
    def get_defaults(cls, pretrained: Pretrained | None, settings: ModelSettings, answer_size: int) -> dict[str, Any]:
        if not settings.endpoint or not settings.pretrained:
            raise WmirError("a server needs both --model.endpoint and, as --model.pretrained, its name for the model")
        if not find_spec("openai"):
            raise WmirError(
                "model.endpoint needs an optional extra. In wmir's checkout, run `pip install '.[endpoint]'`"
            )
        template = get_codec_class(settings.dialect, settings.pretrained).template
        return super().get_defaults(pretrained, settings, answer_size) | {"template": template}

    def __init__(self, settings: ModelSettings, devices: Sequence[torch.device], protocol: ScoringProtocol) -> None:
        super().__init__(settings, devices, protocol)
        self._codec_class = get_codec_class(settings.dialect, settings.pretrained)
        self._concurrency = settings.concurrency or _DEFAULT_CONCURRENCY
        self.batch_budget = 4 * self._concurrency
        self._key = os.environ.get(_KEY_VARIABLE, "").strip()
        self._client = openai.OpenAI(
            base_url=settings.endpoint, api_key=self._key or "none", max_retries=_MAX_RETRIES, timeout=_TIMEOUT_SECONDS
        )

    def preprocess(self, image: Image.Image) -> _EncodedImage:
        """PNG is lossless, so the server sees the pixels that a local model would."""
        if multiple := self._codec_class.pixel_multiple:
            factor = min(1, math.sqrt(_MAX_PIXELS / (image.width * image.height)))
            width, height = (max(2, int(side * factor / multiple)) * multiple for side in image.size)
            image = image.resize((width, height), Image.Resampling.BICUBIC)
        content = io.BytesIO()
        image.save(content, "PNG", compress_level=1)
        return _EncodedImage(f"data:image/png;base64,{base64.b64encode(content.getvalue()).decode()}", image.size)

    def estimate_cost(self, prompts: Sequence[str]) -> int:
        return len(prompts)

    def answer(self, images: Sequence[_EncodedImage], prompts: Sequence[Sequence[str]]) -> list[list[Answer]]:
        requests = [
            partial(self._request_answer, image, prompt)
            for image, image_prompts in zip(images, prompts, strict=True)
            for prompt in image_prompts
        ]
        answers = iter(list(map_in_threads(lambda request: request(), requests, self._concurrency)))
        return [[next(answers) for _ in image_prompts] for image_prompts in prompts]

    def _request_answer(self, image: _EncodedImage, prompt: str) -> Answer:
        max_tokens = compute_token_limit(
            self.settings, self.protocol, self._codec_class.tokens_per_box * self.max_boxes
        )
        content: Any = [
            {"type": "image_url", "image_url": {"url": image.url}},
            {"type": "text", "text": self.apply_template(prompt)},
        ]
        try:
            response = self._client.chat.completions.create(
                model=str(self.settings.pretrained),
                messages=[{"role": "user", "content": content}],
                temperature=0,
                max_tokens=max_tokens,
            )
            choice = response.choices[0]
            text, finish_reason = choice.message.content, choice.finish_reason
        except openai.APIStatusError as error:
            raise self._build_error(prompt, f"status {error.status_code}, {error.body}") from None
        except (openai.OpenAIError, ValueError, AttributeError, IndexError, TypeError) as error:
            raise self._build_error(prompt, get_first_line(error)) from None  # its cause has the request's headers

        boxes = [box for box, _ in self._codec_class.read_boxes(text or "")]
        is_limit_intended = self.protocol == "study" or self.settings.max_tokens is not None
        has_reached_limit = not response.usage or response.usage.completion_tokens >= max_tokens
        if finish_reason == "length" and len(boxes) < self.max_boxes and not (is_limit_intended and has_reached_limit):
            raise self._build_error(
                prompt,
                f"the answer was cut off within {max_tokens} tokens. Raise the server's context length, or set "
                "--model.max_tokens to the length at which an answer is scored as it stands",
            )
        if finish_reason not in ("stop", "length") or (text is None and finish_reason == "stop"):
            raise self._build_error(prompt, f"the answer has no text, or ended with {finish_reason}")
        if self._codec_class.pixel_multiple:
            boxes = [scale_box(box, 1 / image.size[0], 1 / image.size[1]) for box in boxes]
        return Answer(text or "", tuple(map(clip_box, boxes)))

    def _build_error(self, prompt: str, cause: str) -> WmirError:
        cause = cause.replace(self._key, f"${_KEY_VARIABLE}") if self._key else cause
        return WmirError(
            f"{self.settings.endpoint} gave no answer for {prompt[:60]!r}: {cause[:400]}. The finished batches are kept"
        )
