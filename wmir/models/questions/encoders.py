"""The encoders of a question's words and of an image."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import timm
import torch
from PIL import Image
from torch import nn

from wmir.models.pretrained import report_load_errors
from wmir.settings import ModelSettings

_WORD_WIDTH = 200
_PATCH_SIDE = 5
_BACKBONE_STRIDE = 16


class EncodedText(NamedTuple):
    """Each word's `states` in [questions, words, width], the `mask` of real words, and each question's `summary`."""

    states: torch.Tensor
    mask: torch.Tensor
    summary: torch.Tensor


class TextEncoder(nn.Module):
    """A bidirectional GRU or LSTM. The id 0 is padding or an unknown word, and its embedding is zero.

    A word's state also has a projection of its embedding, and the summary also has the mean state, so that every word
    has a short path to the answer. The directions are separate layers on padded input, since packed sequences have no
    fused kernel on a CPU.
    """

    def __init__(self, word_count: int, layer_type: str, width: int) -> None:
        super().__init__()
        layer_class = nn.LSTM if layer_type == "lstm" else nn.GRU
        self.embedding = nn.Embedding(word_count, _WORD_WIDTH, padding_idx=0)
        self.forward_layer = layer_class(_WORD_WIDTH, width // 2, batch_first=True)
        self.backward_layer = layer_class(_WORD_WIDTH, width // 2, batch_first=True)
        self.shortcut = nn.Linear(_WORD_WIDTH, width)

    def forward(self, ids: torch.Tensor, lengths: torch.Tensor) -> EncodedText:
        """`ids` are [questions, words, 2]: each word as it is written, and its singular."""
        embeddings = self.embedding(ids).mean(2)
        rows = torch.arange(len(ids), device=ids.device)[:, None]
        reversed_indices = lengths[:, None] - 1 - torch.arange(ids.shape[1], device=ids.device)
        forward_states, _ = self.forward_layer(embeddings)
        backward_states, _ = self.backward_layer(embeddings[rows, reversed_indices])
        backward_states = backward_states[rows, reversed_indices]
        states = torch.cat([forward_states, backward_states], 2) + self.shortcut(embeddings)
        mask = reversed_indices >= 0
        final_states = torch.cat([forward_states[rows[:, 0], lengths - 1], backward_states[:, 0]], 1)
        mean_states = (states * mask[:, :, None]).sum(1) / lengths[:, None]
        return EncodedText(states, mask, final_states + mean_states)


def build_convolution(input_width: int, width: int, kernel: int, stride: int = 1, padding: int = 0) -> nn.Sequential:
    convolution = nn.Conv2d(input_width, width, kernel, stride, padding, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(width), nn.ReLU(inplace=True))


def build_stem(feature_width: int | None, channels: int) -> nn.Sequential:
    """Return the layers from a backbone's features or, without one, from pixels to a grid of a twentieth their side."""
    if feature_width:
        return build_convolution(feature_width, channels, 3, padding=1)
    patch_width = max(channels // 2, 1)
    return nn.Sequential(
        build_convolution(3, patch_width, _PATCH_SIDE, _PATCH_SIDE),
        build_convolution(patch_width, channels, 4, 2, 1),
        build_convolution(channels, channels, 4, 2, 1),
    )


class Backbone(nn.Module):
    """A frozen timm model, up to its feature map at a sixteenth of the image's side. It has `width` channels."""

    body: Any
    mean: torch.Tensor
    std: torch.Tensor

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        name = f"local-dir:{settings.pretrained}"
        if settings.revision:
            name = f"hf-hub:{settings.pretrained}@{settings.revision}"
        with report_load_errors(settings.pretrained):
            self.body = timm.create_model(name, pretrained=True, features_only=True, out_indices=(-2,))
            if self.body.feature_info.reduction() != [_BACKBONE_STRIDE] or self.body.output_fmt != "NCHW":
                raise ValueError("it is not a convolutional backbone like ResNet")
        [self.width] = self.body.feature_info.channels()
        for statistic in ("mean", "std"):
            self.register_buffer(statistic, 255 * torch.tensor(self.body.pretrained_cfg[statistic])[:, None, None])
        self.requires_grad_(False).eval()

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        """Map uint8 [images, panels, side, side, RGB] to [images, panels, rows, columns, width]."""
        images = (pixels.flatten(0, 1).permute(0, 3, 1, 2) - self.mean) / self.std
        [features] = self.body(images)
        return features.permute(0, 2, 3, 1).unflatten(0, pixels.shape[:2])


@dataclass(frozen=True)
class PanelCutter:
    """Converts an image to uint8 [panels, side, side, RGB].

    A single panel is the entire image. Several are squares of its height, evenly spaced from edge to edge.
    """

    panel_count: int
    side: int

    def __call__(self, image: Image.Image) -> torch.Tensor:
        width = image.width if self.panel_count == 1 else min(image.size)
        offsets = np.linspace(0, image.width - width, self.panel_count).round().astype(int).tolist()
        panels = (image.crop((offset, 0, offset + width, image.height)) for offset in offsets)
        resized = [panel.resize((self.side, self.side), Image.Resampling.BILINEAR) for panel in panels]
        return torch.from_numpy(np.stack(resized))
