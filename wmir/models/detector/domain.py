"""Whether an image resembles a detector's training images, by its nearest neighbour among their embeddings."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch

_COVERAGE = 0.99  # of the images of new environments from the training distribution
_MIN_RELATIVE_SCALE = 0.1  # so that a channel which is constant in the training images does not dominate


@dataclass(frozen=True)
class Domain:
    """The points within `radius` of one of `embeddings`, where each channel is divided by its `scale`."""

    embeddings: torch.Tensor
    scale: torch.Tensor
    radius: torch.Tensor

    @classmethod
    def fit_embeddings(cls, embeddings: torch.Tensor, environments: Sequence[str]) -> Self:
        """Frames of one environment are near-duplicates, so the radius is from the distances between environments.

        With a single environment it is infinite.
        """
        deviations = embeddings.std(0, correction=0)
        scale = (deviations + _MIN_RELATIVE_SCALE * deviations.mean()).clamp(min=1e-6)
        if len(set(environments)) == 1:
            return cls(embeddings, scale, torch.tensor(torch.inf))
        is_same_environment = torch.tensor([[first == second for first in environments] for second in environments])
        distances = torch.cdist(embeddings / scale, embeddings / scale).masked_fill(is_same_environment, torch.inf)
        return cls(embeddings, scale, distances.min(1).values.quantile(_COVERAGE))

    def contains_embedding(self, embedding: torch.Tensor) -> bool:
        distances = ((self.embeddings - embedding) / self.scale).norm(dim=1)
        return bool(distances.min() <= self.radius)
