"""DETR and its relatives: any checkpoint that `AutoModelForObjectDetection` loads."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from types import MappingProxyType
from typing import Any, ClassVar, NamedTuple, Self

import torch
from PIL import Image
from torch.nn.functional import interpolate
from torchvision.ops import box_convert
from transformers import AutoImageProcessor, AutoModelForObjectDetection

from wmir.answers import Answer, Target
from wmir.data.pixels import limit_aspect_ratio
from wmir.errors import WmirError
from wmir.models.detector.config import load_detector_config
from wmir.models.detector.domain import Domain
from wmir.models.detector.labels import UNUSED_LABEL, LabelChoice, LabelMatcher
from wmir.models.detector.loss import build_labels, compute_set_loss
from wmir.models.detector.precision import set_module_dtypes
from wmir.models.detector.ranking import rank_boxes
from wmir.models.grounder import Grounder
from wmir.models.model import Datastore
from wmir.models.pretrained import load_component, load_weights
from wmir.settings import ModelSettings, ScoringProtocol

_TRAINABLE_MODEL_TYPES = ("detr",)  # other detectors have other heads, and use several feature maps
_UNUSED_LOGIT = -30.0
_GPU_BATCH_SIZE = 16
_THUMBNAIL_SIZE = (128, 128)
_EMBEDDING_STAGE = 2  # of ResNet's four; it separates rendered images from photographs best


@dataclass
class _Frame:
    """The full image, by which it and all its crops are routed. Its `embedding` is computed when first needed."""

    pixels: torch.Tensor
    embedding: torch.Tensor | None = None


class DetectorInput(NamedTuple):
    """The normalized `pixels` of `image`, which the previous detector scales to its own size."""

    image: Image.Image
    pixels: torch.Tensor
    frame: _Frame


@dataclass(frozen=True)
class _ImagePreprocessor:
    processor: Any

    def __call__(self, image: Image.Image) -> DetectorInput:
        # With padding, the predicted boxes would be fractions of the padded image.
        inputs = self.processor(images=limit_aspect_ratio(image), do_pad=False, return_tensors="pt")
        pixels = inputs["pixel_values"][0]
        return DetectorInput(image, pixels, _Frame(pixels))


class Detector(Grounder):
    """A phrase selects one label. The answer is the detector's boxes, ranked by their probability of that label.

    Training replaces the labels and shifts the weights, so a trained detector keeps the previous one. That answers
    for the labels that only it has and, in images outside the training data's domain, for all the labels that it has.
    """

    defaults: ClassVar[dict[str, Any]] = {
        "pretrained": "facebook/detr-resnet-50",
        "template": "{phrase}",
        "image_size": None,
        "phrase_encoder": "sentence-transformers/all-MiniLM-L6-v2",
        "min_similarity": 0.55,
    }
    companion_options = ("phrase_encoder",)
    retrained_options = ("image_size",)
    architectures = ("ForObjectDetection",)
    lora_targets = MappingProxyType(
        {
            "language": r"model\.(en|de)coder\.layers\.\d+\..*(_proj|\.fc[12])|bbox_predictor\.layers\.\d+",
            "projection": r"model\.input_projection",
            "vision": r"model\.backbone\.model\..*\.conv(\d|olution)",
        }
    )
    learns_prompts = False
    head_modules = ("class_labels_classifier",)
    network: Any
    _previous: Detector | None = None

    def __init__(self, settings: ModelSettings, devices: Sequence[torch.device], protocol: ScoringProtocol) -> None:
        super().__init__(settings, devices, protocol)
        self._processor = load_component(AutoImageProcessor, settings.pretrained, settings.revision)
        if settings.image_size:
            self._processor.size = _scale_size(self._processor.size, settings.image_size)
        self.preprocess = _ImagePreprocessor(self._processor)
        self.batch_budget = 1 if self.device.type == "cpu" else _GPU_BATCH_SIZE

        config = load_detector_config(settings.pretrained, settings.revision)
        self.network = load_weights(
            AutoModelForObjectDetection, settings.pretrained, settings.revision, config=config, dtype=torch.float32
        )
        self._memory_format = torch.channels_last
        self.network.to(self.device, memory_format=self._memory_format)
        set_module_dtypes(self.network, self.dtype)
        if self.network.config.model_type in _TRAINABLE_MODEL_TYPES:
            self._expose_vision_encoder()
        self._uses_eager_attention = False

        self._labels = self.network.config.id2label
        self._pretrained_label_count = len(self._labels)
        if settings.phrase_encoder:  # `describe_regions` needs none
            assert settings.min_similarity is not None
            self._matcher = LabelMatcher(self._labels, settings.phrase_encoder, settings.min_similarity)
        self._box_count = 1 if protocol == "study" else self.max_boxes

    @torch.no_grad()
    def answer(self, inputs: Sequence[DetectorInput], prompts: Sequence[Sequence[str]]) -> list[list[Answer]]:
        pixels = [item.pixels for item in inputs]
        delegated_prompts = list(map(self._select_delegated_prompts, inputs, prompts, strict=True))
        labels = [
            {prompt: self._select_label(prompt) for prompt in image_prompts if prompt not in delegated}
            for image_prompts, delegated in zip(prompts, delegated_prompts, strict=True)
        ]
        answers = self._query_previous(inputs, delegated_prompts)
        labelled_indices = [
            index
            for index, image_labels in enumerate(labels)
            if any(label.class_id is not None for label in image_labels.values())
        ]
        for indices in _group_by_shape(pixels, labelled_indices):
            detections = self._detect_objects(torch.stack([pixels[index] for index in indices]))
            for index, boxes, log_probs in zip(indices, *detections, strict=True):
                for prompt, label in labels[index].items():
                    answers[index][prompt] = self._build_answer(boxes, log_probs, label)
        return [
            [image_answers.get(prompt, Answer("")) for prompt in image_prompts]
            for image_answers, image_prompts in zip(answers, prompts, strict=True)
        ]

    @torch.no_grad()
    def describe_regions(self, inputs: Sequence[DetectorInput], count: int) -> torch.Tensor:
        """Return [images, count, 5 + width] for images of one size: the most probable objects, of any label.

        Each has its box's centre and size, its probability, and the detector's last hidden state.
        """
        outputs = self._run_network(torch.stack([item.pixels for item in inputs]))
        logits = outputs.logits.float()
        log_probs = self._compute_log_probs(logits)[..., : len(self._labels)]
        probabilities = log_probs.amax(-1, keepdim=True).exp()
        states = outputs.last_hidden_state[:, -logits.shape[1] :]  # YOLOS has its patches' states first
        regions = torch.cat([outputs.pred_boxes.float(), probabilities, states.float()], -1)
        return regions.take_along_dim(probabilities.topk(count, 1).indices, 1)

    def preprocess_crop(self, crop: Image.Image, full_input: DetectorInput) -> DetectorInput:
        return self.preprocess(crop)._replace(frame=full_input.frame)

    def can_locate(self, phrase: str) -> bool:
        has_label = self._select_label(phrase).class_id is not None
        return has_label or (self._previous is not None and self._previous.can_locate(phrase))

    def list_labels(self) -> list[str]:
        labels = [label for _, label in sorted(self._labels.items()) if label != UNUSED_LABEL]
        folded_labels = set(map(str.casefold, labels))
        previous_labels = self._previous.list_labels() if self._previous else []
        return labels + [label for label in previous_labels if label.casefold() not in folded_labels]

    def has_unknown_tokens(self, prompt: str) -> bool:
        return not self.can_locate(prompt) and self._matcher.is_unreadable(self.apply_template(prompt))

    def build_datastore(self, examples: Iterable[tuple[str, DetectorInput]]) -> Datastore:
        """Return the training data's domain, and the presence threshold of this model before training."""
        environments, embeddings = zip(*((name, self._embed_frame(item.frame)) for name, item in examples), strict=True)
        domain = Domain.fit_embeddings(torch.stack(embeddings), environments)
        return vars(domain) | {"previous_threshold": torch.tensor(self.get_threshold(), dtype=torch.float64)}

    def set_datastore(self, datastore: Datastore, previous: Self | None) -> None:
        self._previous = previous
        self._previous_threshold = float(datastore["previous_threshold"])
        self._domain = Domain(datastore["embeddings"], datastore["scale"], datastore["radius"])

    def loss(self, inputs: Sequence[DetectorInput], targets: Sequence[Mapping[str, list[Target]]]) -> torch.Tensor:
        pixels = [item.pixels for item in inputs]
        backbone = self.network.model.backbone
        if self.device.type == "cpu" and any("lora_" in name for name, _ in backbone.named_parameters()):
            # In channels-last on several threads, the backward pass through these adapters crashes the process.
            self._memory_format = torch.contiguous_format
            backbone.to(memory_format=self._memory_format)
        losses = []
        self.loss_terms: dict[str, torch.Tensor] = {}
        for indices in _group_by_shape(pixels, range(len(pixels))):
            labels = [build_labels(targets[index], self.network.config.label2id, self.device) for index in indices]
            outputs = self._run_network(torch.stack([pixels[index] for index in indices]), output_hidden_states=True)
            loss, terms = compute_set_loss(self.network, outputs, labels)
            losses.append(loss * len(indices))
            for name, term in terms.items():
                self.loss_terms[name] = self.loss_terms.get(name, 0) + term * len(indices) / len(pixels)
        return torch.stack(losses).sum() / len(pixels)

    def prepare_for_training(self) -> None:
        if self.network.config.model_type not in _TRAINABLE_MODEL_TYPES:
            raise WmirError(f"of the detectors only DETR can be trained, and not {self.network.config.model_type}")

    @torch.no_grad()
    def set_labels(self, labels: Sequence[str]) -> None:
        """Replace the label head with one for `labels`, each initialized from the most similar current label.

        The head keeps its size if that is enough, so that peft alone can load it onto the unchanged base model.
        """
        head, config = self.network.class_labels_classifier, self.network.config
        unused_count = max(self._pretrained_label_count - len(labels), 0)
        no_object_row = -1
        rows = [*map(self._matcher.find_nearest_class, labels), *[0] * unused_count, no_object_row]
        weight, bias = head.weight[rows], head.bias[rows]
        weight[len(labels) : no_object_row] = 0
        bias[len(labels) : no_object_row] = _UNUSED_LOGIT
        head.weight = torch.nn.Parameter(weight)
        head.bias = torch.nn.Parameter(bias)
        head.out_features = len(rows)

        # A category may be named like `UNUSED_LABEL`. Matching ignores case, so lower case keeps the two distinct.
        names = [label.lower() if label == UNUSED_LABEL else label for label in labels]
        config.id2label = self._labels = dict(enumerate([*names, *[UNUSED_LABEL] * unused_count]))
        config.label2id = {label: index for index, label in enumerate(labels)}
        self._matcher.set_labels(self._labels)

    def save_processor(self, directory: Path) -> None:
        self._processor.save_pretrained(directory)

    def _select_label(self, phrase: str) -> LabelChoice:
        return self._matcher.select_label(self.apply_template(phrase))

    def _select_delegated_prompts(self, item: DetectorInput, prompts: Sequence[str]) -> list[str]:
        """Return those of an image's `prompts` that the previous detector answers."""
        known_prompts = list(filter(self._previous.can_locate, prompts)) if self._previous else []
        exclusive_prompts = [prompt for prompt in known_prompts if self._select_label(prompt).class_id is None]
        if exclusive_prompts == known_prompts or self._domain.contains_embedding(self._embed_frame(item.frame)):
            return exclusive_prompts
        return known_prompts

    def _query_previous(
        self, inputs: Sequence[DetectorInput], prompts: Sequence[Sequence[str]]
    ) -> list[dict[str, Answer]]:
        """Return the previous detector's answers, by image and prompt. Each has the threshold of its detector."""
        answers: list[dict[str, Answer]] = [{} for _ in inputs]
        indices = [index for index, image_prompts in enumerate(prompts) if image_prompts]
        if self._previous and indices:
            previous_inputs = [self._previous.preprocess_crop(inputs[index].image, inputs[index]) for index in indices]
            previous_answers = self._previous.answer(previous_inputs, [prompts[index] for index in indices])
            for index, image_answers in zip(indices, previous_answers, strict=True):
                for prompt, answer in zip(prompts[index], image_answers, strict=True):
                    threshold = self._previous_threshold if answer.threshold is None else answer.threshold
                    answers[index][prompt] = replace(answer, threshold=threshold)
        return answers

    @torch.no_grad()
    def _embed_frame(self, frame: _Frame) -> torch.Tensor:
        """Return the channel means of an early feature map of the oldest backbone, which describe the image's style."""
        if self._previous:
            return self._previous._embed_frame(frame)
        if frame.embedding is None:
            pixels = frame.pixels[None].to(self.device)
            thumbnail = interpolate(pixels, _THUMBNAIL_SIZE, mode="bilinear", antialias=True)
            feature_map = self._compute_feature_maps(thumbnail)[:_EMBEDDING_STAGE][-1]
            frame.embedding = feature_map.float().mean((0, 2, 3)).cpu()
        return frame.embedding

    def _expose_vision_encoder(self) -> None:
        """DETR uses only its backbone's last feature map, so that is the output of `vision_encoder`."""
        backbone = self.network.model.backbone.model
        original_forward = backbone.forward

        def compute_feature_maps(pixels: torch.Tensor) -> Sequence[torch.Tensor]:
            outputs = original_forward(pixels.to(self.dtype))
            return getattr(outputs, "feature_maps", outputs)

        self._compute_feature_maps = compute_feature_maps
        self.vision_encoder = lambda pixels: compute_feature_maps(pixels)[-1]
        backbone.forward = lambda pixels: [self.vision_encoder(pixels)]

    def _run_network(self, pixels: torch.Tensor, **options: Any) -> Any:
        # On a CPU, fused attention has the faster forward pass, but its backward pass is three times as slow.
        needs_eager_attention = self.device.type == "cpu" and torch.is_grad_enabled()
        if needs_eager_attention != self._uses_eager_attention:
            self._uses_eager_attention = needs_eager_attention
            self.network.set_attn_implementation({"": "eager" if needs_eager_attention else "sdpa"})
        with torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32):
            return self.network(pixel_values=pixels.to(self.device, memory_format=self._memory_format), **options)

    def _detect_objects(self, pixels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Return boxes [images, proposals, 4] and log-probabilities [images, proposals, labels], on the CPU."""
        outputs = self._run_network(pixels)
        logits, boxes = outputs.logits.float().cpu(), outputs.pred_boxes.float().cpu()
        self.require_finite([logits, boxes])
        return box_convert(boxes, "cxcywh", "xyxy"), self._compute_log_probs(logits)

    def _compute_log_probs(self, logits: torch.Tensor) -> torch.Tensor:
        # DETR and YOLOS have a further class, "no object". Later models score each label independently.
        has_no_object_class = logits.shape[-1] > len(self._labels)
        return logits.log_softmax(-1) if has_no_object_class else torch.nn.functional.logsigmoid(logits)

    def _build_answer(self, boxes: torch.Tensor, log_probs: torch.Tensor, label: LabelChoice) -> Answer:
        if label.class_id is None:
            return Answer("")
        ranked_boxes, ranked_scores = rank_boxes(boxes, log_probs[:, label.class_id], self._box_count)
        return Answer(self._labels[label.class_id], ranked_boxes, ranked_scores, ignored=label.ignored_text)


def _group_by_shape(pixels: Sequence[torch.Tensor], indices: Iterable[int]) -> list[list[int]]:
    """Padding changes a detector's boxes, so only images of one shape form a batch."""
    groups: dict[torch.Size, list[int]] = {}
    for index in indices:
        groups.setdefault(pixels[index].shape, []).append(index)
    return list(groups.values())


def _scale_size(size: Any, shorter_side: int) -> Any:
    """Return a processor's `size` with every length scaled by the same factor."""
    lengths = {name: length for name, length in dict(size).items() if length}
    if not lengths:
        raise WmirError("model.image_size does not apply: this checkpoint's image processor sets no size")
    min_length = min(lengths.values())
    return type(size)(**{name: round(length * shorter_side / min_length) for name, length in lengths.items()})
