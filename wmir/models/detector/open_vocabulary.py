"""Detectors that take any phrase: OWLv2, OWL-ViT and Grounding DINO."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from PIL import Image
from torch.nn.functional import logsigmoid
from torchvision.ops import box_convert
from transformers import AutoModelForZeroShotObjectDetection, AutoProcessor

from wmir.answers import Answer
from wmir.data.pixels import limit_aspect_ratio
from wmir.errors import WmirError
from wmir.models.detector.precision import set_module_dtypes
from wmir.models.detector.ranking import rank_boxes
from wmir.models.grounder import Grounder
from wmir.models.pretrained import load_component, load_weights
from wmir.settings import ModelSettings, ScoringProtocol

_OWL_THRESHOLD = 0.1  # its probabilities are much lower than other detectors'
_GROUNDING_DINO_THRESHOLD = 0.4


class OpenVocabularyDetector(Grounder):
    """OWL encodes an image once for all its phrases. Grounding DINO fuses the two, so it takes a pass per phrase."""

    defaults: ClassVar[dict[str, Any]] = {"pretrained": "google/owlv2-base-patch16-ensemble", "template": "{phrase}"}
    architectures = ("Owlv2ForObjectDetection", "OwlViTForObjectDetection", "GroundingDinoForObjectDetection")
    text_files = ("merges.txt",)
    network: Any

    def __init__(self, settings: ModelSettings, devices: Sequence[torch.device], protocol: ScoringProtocol) -> None:
        super().__init__(settings, devices, protocol)
        self._processor = load_component(AutoProcessor, settings.pretrained, settings.revision)
        self.network = load_weights(
            AutoModelForZeroShotObjectDetection, settings.pretrained, settings.revision, dtype=torch.float32
        ).to(self.device)
        set_module_dtypes(self.network, torch.float32)
        config = self.network.config
        self._is_owl = config.model_type.startswith("owl")
        self._max_tokens = config.text_config.max_position_embeddings if self._is_owl else config.max_text_len
        self.presence_threshold = math.log(_OWL_THRESHOLD if self._is_owl else _GROUNDING_DINO_THRESHOLD)

    def estimate_cost(self, prompts: Sequence[str]) -> int:
        for prompt in prompts:
            if len(self._processor.tokenizer.encode(self._format_text(prompt))) > self._max_tokens:
                raise WmirError(f"the prompt {prompt[:60]!r} has more than the model's {self._max_tokens} tokens")
        return 1

    def has_unknown_tokens(self, prompt: str) -> bool:
        tokenizer = self._processor.tokenizer
        return tokenizer.unk_token_id in tokenizer.encode(prompt.lower(), add_special_tokens=False)

    @torch.no_grad()
    def answer(self, images: Sequence[Image.Image], prompts: Sequence[Sequence[str]]) -> list[list[Answer]]:
        detect_objects = self._detect_with_owl if self._is_owl else self._detect_with_grounding_dino
        box_count = 1 if self.protocol == "study" else self.max_boxes
        answers = []
        for image, image_prompts in zip(images, prompts, strict=True):
            texts = list(map(self._format_text, image_prompts))
            detections = zip(texts, detect_objects(limit_aspect_ratio(image), texts), strict=True)
            answers.append([Answer(text, *rank_boxes(*detection, box_count)) for text, detection in detections])
        return answers

    def _format_text(self, prompt: str) -> str:
        """Grounding DINO was trained on lower-case phrases that end in a full stop."""
        text = self.apply_template(prompt)
        return text if self._is_owl else f"{text.lower().rstrip('. ')}."

    def _detect_with_owl(self, image: Image.Image, texts: Sequence[str]) -> list[tuple[torch.Tensor, torch.Tensor]]:
        """Return each text's boxes and log-probabilities. OWLv2 pads the image to a square."""
        inputs = self._processor(text=[list(texts)], images=image, max_length=self._max_tokens, return_tensors="pt")
        boxes, logits = self._run_network(inputs)
        if self.network.config.model_type == "owlv2" and self._processor.image_processor.do_pad:
            boxes = boxes * max(image.size) / torch.tensor(image.size * 2)
        is_inside = (boxes[:, :2] < 1).all(1)
        return [(boxes[is_inside], logsigmoid(text_logits[is_inside])) for text_logits in logits.T]

    def _detect_with_grounding_dino(
        self, image: Image.Image, texts: Sequence[str]
    ) -> list[tuple[torch.Tensor, torch.Tensor]]:
        """A box's probability is that of its best token, as in transformers' post-processing."""
        image_inputs = self._processor.image_processor(images=image, return_tensors="pt")
        detections = []
        for text in texts:
            boxes, logits = self._run_network({**image_inputs, **self._processor.tokenizer(text, return_tensors="pt")})
            detections.append((boxes, logsigmoid(logits.max(-1).values)))
        return detections

    def _run_network(self, inputs: Any) -> tuple[torch.Tensor, torch.Tensor]:
        """Return one image's corners [proposals, 4] and logits [proposals, texts or tokens], on the CPU."""
        with torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32):
            outputs = self.network(**{name: values.to(self.device) for name, values in inputs.items()})
        boxes, logits = outputs.pred_boxes[0].float().cpu(), outputs.logits[0].float().cpu()
        self.require_finite([boxes, logits.max(-1).values])
        return box_convert(boxes, "cxcywh", "xyxy"), logits
