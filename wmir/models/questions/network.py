"""The network of Zheng et al.'s webly supervised knowledge embedding model. Its baselines are subsets of it."""

from typing import NamedTuple

import torch
from torch import nn
from torch.nn import functional

from wmir.models.questions.answer_layer import AnswerLayer, Standardization
from wmir.models.questions.encoders import EncodedText, TextEncoder, build_stem
from wmir.models.questions.memory import Gate, KeyValueMemory
from wmir.models.questions.modulation import CoordinateProjection, LanguageModulation, VisualModulation, select_maps
from wmir.models.questions.vocabulary import Vocabulary
from wmir.settings import ModelSettings

_WIDTH_FACTOR = 4  # the width of the last projection and of the hidden layer, over `model.channels`


class Parts(NamedTuple):
    """The parts that a variant has. Without `all_steps`, the answer layer reads the last feature map alone."""

    image: bool = True
    visual_modulation: bool = True
    language_modulation: bool = True
    memory: bool = True
    all_steps: bool = True


PARTS: dict[str | None, Parts] = {
    "full": Parts(),
    "no_memory": Parts(memory=False),
    "no_language_modulation": Parts(language_modulation=False),
    "cmm": Parts(memory=False, all_steps=False),
    "film": Parts(language_modulation=False, memory=False, all_steps=False),
    "cnn_lstm": Parts(visual_modulation=False, language_modulation=False, memory=False, all_steps=False),
    "question_only": Parts(False, False, False, False, False),
}


class QuestionBatch(NamedTuple):
    """Padded `ids` as `TextEncoder` takes them, their `lengths`, and the index of each question's image."""

    ids: torch.Tensor
    lengths: torch.Tensor
    image_indices: torch.Tensor


class QuestionNetwork(nn.Module):
    """Only the modules that the variant uses exist. `feature_width` is the backbone's, or None for pixels."""

    def __init__(self, settings: ModelSettings, vocabulary: Vocabulary, feature_width: int | None) -> None:
        super().__init__()
        self.parts = parts = PARTS[settings.variant]
        self.panel_count = int(settings.panels or 1)
        channels, text_width = int(settings.channels or 0), int(settings.text_width or 0)
        step_count = int(settings.steps or 0) if parts.visual_modulation else 0
        # The question vector after the last step is needed only if the answer layer reads it.
        key_count = step_count if parts.all_steps else (step_count - 1) * parts.language_modulation
        question_width = text_width if parts.all_steps or not step_count else 0

        self.text_encoder = TextEncoder(len(vocabulary.words) + 1, str(settings.text_encoder), text_width)
        self.steps = nn.ModuleList(VisualModulation(channels, text_width) for _ in range(step_count))
        self.key_projection = CoordinateProjection(channels, text_width) if key_count else None
        # Each step has other statistics, so only the projection's weights are shared.
        self.key_normalizations = nn.ModuleList(nn.BatchNorm2d(text_width) for _ in range(key_count))
        attention_count = key_count * parts.language_modulation
        self.attentions = nn.ModuleList(LanguageModulation(text_width) for _ in range(attention_count))
        self.standardizations = nn.ModuleList(Standardization(text_width) for _ in range(1 + attention_count))
        if parts.memory:
            self.memory = KeyValueMemory(*vocabulary.encode_memory(), channels, int(settings.hops or 0))
            self.gate = Gate(text_width, channels)

        visual_width = 2 * text_width * key_count if parts.all_steps else 0
        if parts.image:
            self.stem = build_stem(feature_width, channels)
        if parts.image and not parts.all_steps:
            width = _WIDTH_FACTOR * channels
            self.classifier = nn.Sequential(CoordinateProjection(channels, width), nn.BatchNorm2d(width), nn.ReLU())
            visual_width = 2 * width
        hidden_width, answer_count = _WIDTH_FACTOR * channels, len(vocabulary.answers)
        self.answer_layer = AnswerLayer(visual_width, question_width, hidden_width, self.panel_count, answer_count)

    def forward(self, features: torch.Tensor | None, batch: QuestionBatch) -> tuple[torch.Tensor, list[torch.Tensor]]:
        """Return the answers' logits, and the attention over the words for each step that has one.

        `features` are [images, panels, rows, columns, width].
        """
        text = self.text_encoder(batch.ids, batch.lengths)
        text = text._replace(summary=self.standardizations[0](text.summary))
        if features is None:
            return self.answer_layer(None, text.summary), []
        question, pooled, attention = self._modulate(features, text, batch.image_indices)
        if self.parts.memory:
            question = self.gate(question, self.memory(batch.ids[:, :, 1]))
        return self.answer_layer(pooled, question), attention

    def _modulate(
        self, features: torch.Tensor, text: EncodedText, image_indices: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor, list[torch.Tensor]]:
        """Return the last question vector, what the answer reads in [questions, panels, width], and the attention."""
        maps = self.stem(features.flatten(0, 1).permute(0, 3, 1, 2))
        panels = torch.arange(self.panel_count, device=image_indices.device)
        map_indices = (image_indices[:, None] * self.panel_count + panels).flatten()
        question, pooled, attention = text.summary, [], []
        for index, step in enumerate(self.steps):
            maps = step(maps, question.repeat_interleave(self.panel_count, 0), None if index else map_indices)
            if self.key_projection and index < len(self.key_normalizations):
                projected = functional.relu(self.key_normalizations[index](self.key_projection(maps)), inplace=True)
                pooled += self._pool_maps(projected)
            if index < len(self.attentions):
                question, weights = self.attentions[index](text, pooled[-2].amax(1))
                question = self.standardizations[index + 1](question)
                attention.append(weights)
        if not self.parts.all_steps:
            projected = self.classifier(maps)
            pooled = self._pool_maps(projected if self.steps else select_maps(projected, map_indices))
        return question, torch.cat(pooled, 2), attention

    def _pool_maps(self, maps: torch.Tensor) -> list[torch.Tensor]:
        """Return the maximum, which detects, and the mean, which counts, as [questions, panels, width] each."""
        size = tuple(maps.shape[2:])
        statistics = functional.max_pool2d(maps, size), functional.avg_pool2d(maps, size)
        return [values.reshape(-1, self.panel_count, maps.shape[1]) for values in statistics]
