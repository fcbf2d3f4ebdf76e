"""Language models: packed decoding and loss for any task, and `LanguageGrounder`, the base for custom networks."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image

from wmir.models.language.grounder import GenerativeGrounder
from wmir.models.language.packed_batch import PackedStep
from wmir.models.language.packing import PackedAttention

_CLIP_MEAN = (0.48145466, 0.4578275, 0.40821073)
_CLIP_STD = (0.26862954, 0.26130258, 0.27577711)


@dataclass(frozen=True)
class Stretch:
    """Resizes an image to uint8 [3, side, side] without cropping, so that boxes stay fractions of the original."""

    side: int

    def __call__(self, image: Image.Image) -> torch.Tensor:
        stretched = image.resize((self.side, self.side), Image.Resampling.BICUBIC)
        return torch.from_numpy(np.array(stretched)).permute(2, 0, 1)


def normalize_for_clip(pixels: torch.Tensor) -> torch.Tensor:
    """Convert uint8 [..., 3, height, width] to the float32 input of a CLIP vision encoder."""
    mean = torch.tensor(_CLIP_MEAN, device=pixels.device)[:, None, None]
    std = torch.tensor(_CLIP_STD, device=pixels.device)[:, None, None]
    return (pixels / 255 - mean) / std


class LanguageGrounder(GenerativeGrounder):
    """A generative grounder with CLIP-normalized pixels and the same prefix layout for every image.

    Attributes:
        prefix_positions: The position of each prefix token. Every query continues from the highest.
    """

    prefix_positions: list[int]

    @abstractmethod
    def embed_prefix(self, pixels: torch.Tensor) -> torch.Tensor:
        """Map normalized images to input embeddings, [images, prefix tokens, width]."""

    @abstractmethod
    def embed_tokens(self, ids: torch.Tensor) -> torch.Tensor:
        """Map token ids to input embeddings."""

    @abstractmethod
    def transform(
        self,
        embeddings: torch.Tensor,
        positions: torch.Tensor,
        attention: PackedAttention,
        output_indices: torch.Tensor,
    ) -> torch.Tensor:
        """Run flat [tokens, width] embeddings through the decoder. Return the final states at `output_indices`."""

    def get_prefix_length(self) -> int:
        return len(self.prefix_positions)

    def get_prefix_positions(self, pixels: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        return [torch.tensor([self.prefix_positions])] * len(pixels)

    def compute_hidden_states(self, step: PackedStep, pixels: Sequence[torch.Tensor] | None) -> torch.Tensor:
        embeddings = self.embed_tokens(step.token_ids)
        if pixels is not None:
            images = normalize_for_clip(torch.stack(list(pixels)).to(self.device))
            prefixes = self.embed_prefix(images.to(self.dtype))
            embeddings = torch.cat([prefixes.flatten(0, 1).to(embeddings), embeddings])
        return self.transform(embeddings, step.positions[0], step.attention, step.output_indices)
