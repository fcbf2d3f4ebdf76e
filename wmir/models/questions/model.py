"""The `question_network` family: a `QuestionNetwork` on pixels, or on the features of a frozen backbone."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, ClassVar

import torch
from torch.nn.utils.rnn import pad_sequence

from wmir.answers import Answer
from wmir.data.questions.words import Label
from wmir.errors import WmirError
from wmir.models.pretrained import Pretrained
from wmir.models.questions.encoders import Backbone, PanelCutter
from wmir.models.questions.losses import compute_loss_terms
from wmir.models.questions.network import PARTS, QuestionBatch, QuestionNetwork
from wmir.models.questions.vocabulary import Vocabulary
from wmir.models.scratch import NetworkConfig, ScratchModel
from wmir.settings import ModelSettings, ScoringProtocol

_IGNORED_LABEL = -100  # for an answer that only validation data has
_IMAGE_COST = 8  # in questions
_ATTENTION_DIGITS = 3


class QuestionModel(ScratchModel[Label]):
    """`model.pretrained` names a timm backbone. Without one, the network learns its features from the pixels.

    Attributes:
        known_answers: Those that it can give.
    """

    tasks = ("questions",)
    defaults: ClassVar[dict[str, Any]] = {
        "pretrained": None,
        "variant": "full",
        "image_size": 224,
        "panels": 1,
        "steps": 4,
        "channels": 128,
        "text_encoder": "gru",
        "text_width": 1024,
        "hops": 2,
    }
    variants = tuple(map(str, PARTS))
    batch_budget = 256
    network: QuestionNetwork
    known_answers: list[str]

    @classmethod
    def get_defaults(cls, pretrained: Pretrained | None, settings: ModelSettings, answer_size: int) -> dict[str, Any]:
        if pretrained and "architecture" not in pretrained.config:
            raise WmirError(f"cannot load {pretrained.name}: a question network's backbone must be a timm model")
        if settings.image_size and settings.image_size < 40:
            raise WmirError(f"model.image_size must be at least 40 for a question network, not {settings.image_size}")
        return super().get_defaults(pretrained, settings, answer_size)

    def __init__(self, settings: ModelSettings, devices: Sequence[torch.device], protocol: ScoringProtocol) -> None:
        super().__init__(settings, devices, protocol)
        self.preprocess = PanelCutter(int(settings.panels or 1), int(settings.image_size or 0))
        self._reads_image = PARTS[settings.variant].image
        self._feature_width = None
        if settings.pretrained and self._reads_image:
            backbone: Any = Backbone(settings)
            self._feature_width = backbone.width
            self.vision_encoder = backbone.to(self.device, self.dtype, memory_format=torch.channels_last)

    def create_config(self, targets: Sequence[tuple[str, Label]], previous: NetworkConfig | None) -> NetworkConfig:
        vocabulary = Vocabulary(**previous) if previous else Vocabulary([], [], [])
        return vocabulary.extend([(prompt, label.answer) for prompt, label in targets]).to_json()

    def build_network(self, config: NetworkConfig) -> torch.nn.Module:
        self._vocabulary = Vocabulary(**config)
        self.known_answers = self._vocabulary.answers
        network: Any = QuestionNetwork(self.settings, self._vocabulary, self._feature_width)
        return network.to(memory_format=torch.channels_last)

    def estimate_cost(self, prompts: Sequence[str]) -> int:
        return _IMAGE_COST + len(prompts)

    @torch.no_grad()
    def answer(self, pixels: Sequence[torch.Tensor], prompts: Sequence[Sequence[str]]) -> list[list[Answer]]:
        batch = self._encode_questions(prompts)
        logits, attention = self.network(self._compute_features(pixels), batch)
        self.require_finite([logits])
        log_probs, answer_ids = (values.tolist() for values in logits.log_softmax(1).max(1))
        steps = [weights.tolist() for weights in attention]
        questions = [(index, prompt) for index, image_prompts in enumerate(prompts) for prompt in image_prompts]
        answers: list[list[Answer]] = [[] for _ in pixels]
        for row, (image_index, prompt) in enumerate(questions):
            length = len(self._vocabulary.encode_question(prompt))
            weights = tuple(tuple(round(weight, _ATTENTION_DIGITS) for weight in step[row][:length]) for step in steps)
            ignored = " ".join(self._vocabulary.list_unknown_words(prompt))
            text = self.known_answers[answer_ids[row]]
            answers[image_index].append(Answer(text, scores=(log_probs[row],), ignored=ignored, attention=weights))
        return answers

    def loss(self, pixels: Sequence[torch.Tensor], targets: Sequence[Mapping[str, Label]]) -> torch.Tensor:
        """Return the mean over the questions of the cross-entropy plus the weighted reverse cross-entropy."""
        logits, _ = self.network(self._compute_features(pixels), self._encode_questions(targets))
        labels = [label for image_targets in targets for label in image_targets.values()]
        answer_ids = [self._vocabulary.get_answer_id(label.answer) for label in labels]
        ids = torch.tensor([_IGNORED_LABEL if index is None else index for index in answer_ids], device=self.device)
        weights = torch.tensor([label.reverse_weight for label in labels], device=self.device)
        forward_terms, reverse_terms = compute_loss_terms(logits, ids)
        forward_loss, reverse_loss = forward_terms.mean(), (weights * reverse_terms).mean()
        self.loss_terms = {"cross_entropy": forward_loss.detach(), "reverse_cross_entropy": reverse_loss.detach()}
        return forward_loss + reverse_loss

    def _compute_features(self, pixels: Sequence[torch.Tensor]) -> torch.Tensor | None:
        if not self._reads_image:
            return None
        images = torch.stack(list(pixels)).to(self.device)
        if self._feature_width:
            return self.vision_encoder(images).float()
        return images.float().sub_(128).div_(128)

    def _encode_questions(self, prompts: Sequence[Collection[str]]) -> QuestionBatch:
        ids = [self._vocabulary.encode_question(prompt) for image_prompts in prompts for prompt in image_prompts]
        image_indices = [index for index, image_prompts in enumerate(prompts) for _ in image_prompts]
        return QuestionBatch(
            pad_sequence(ids, batch_first=True).to(self.device),
            torch.tensor(list(map(len, ids)), device=self.device),
            torch.tensor(image_indices, device=self.device),
        )
