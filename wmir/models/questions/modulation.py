"""The two halves of a step of mutual modulation, after Yao et al.'s Cascaded Mutual Modulation."""

import torch
from torch import nn
from torch.nn import functional

from wmir.models.questions.encoders import EncodedText


class CoordinateProjection(nn.Conv2d):
    """A 1x1 convolution of the features and of two coordinate maps from -1 to 1."""

    def __init__(self, input_width: int, width: int) -> None:
        super().__init__(input_width, width, 1)
        self.coordinate_weight = nn.Parameter(nn.init.normal_(torch.empty(2, width), std=input_width**-0.5))

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        """The coordinates' term is the same for every image, so it is computed once and not concatenated."""
        axes = (torch.linspace(-1, 1, length, device=features.device) for length in features.shape[2:])
        coordinates = torch.stack(torch.meshgrid(*axes, indexing="ij"), 2)
        return super().forward(features).add_((coordinates @ self.coordinate_weight).permute(2, 0, 1))


class VisualModulation(nn.Module):
    """A residual block whose channels the question scales and shifts."""

    def __init__(self, channels: int, text_width: int) -> None:
        super().__init__()
        self.projection = CoordinateProjection(channels, channels)
        self.convolution = nn.Conv2d(channels, channels, 3, padding=1, bias=False)
        self.normalization = nn.BatchNorm2d(channels, affine=False)
        self.film = nn.Linear(text_width, 2 * channels)

    def forward(self, features: torch.Tensor, question: torch.Tensor, indices: torch.Tensor | None) -> torch.Tensor:
        """`question` has one row per output, and `indices` its row of `features`, if that is not the same.

        The convolutions do not depend on the question, so in the first step all of an image's questions share them.
        """
        projected = functional.relu(self.projection(features), inplace=True)
        normalized = self.normalization(self.convolution(projected))
        if indices is not None:
            projected, normalized = select_maps(projected, indices), select_maps(normalized, indices)
        gamma, beta = self.film(question)[:, :, None, None].chunk(2, 1)
        return projected + functional.relu(normalized * (1 + gamma) + beta, inplace=True)


class LanguageModulation(nn.Module):
    """Attention over the words, conditioned on a key from the image."""

    def __init__(self, text_width: int) -> None:
        super().__init__()
        self.score = nn.Linear(text_width, 1, bias=False)

    def forward(self, text: EncodedText, key: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the next question vector, and the attention in [questions, words]."""
        scores = self.score(text.states * key[:, None])[:, :, 0]
        attention = scores.masked_fill(~text.mask, -torch.inf).softmax(1)
        return (attention[:, :, None] * text.states).sum(1), attention


def select_maps(features: torch.Tensor, indices: torch.Tensor) -> torch.Tensor:
    """Return `features[indices]`, with the channels still last in memory."""
    return features.permute(0, 2, 3, 1).index_select(0, indices).permute(0, 3, 1, 2)
