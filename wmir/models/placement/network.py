"""The placement network and its variants."""

from typing import NamedTuple

import torch
from torch import nn
from torch.nn import functional

from wmir.models.placement.decoders import LstmDecoder, MultimodalDecoder
from wmir.models.placement.encoders import CrossAttentionalEncoder, GridEncoder, RelationalEncoder
from wmir.models.placement.inputs import PlacementBatch
from wmir.models.placement.vocabulary import END_ID, PADDING_ID

NNFCM_VARIANTS = ("full", "no_cam", "no_caie")  # these have obstacles, InfoNCE and a datastore
VARIANTS = (*NNFCM_VARIANTS, "rfcm", "sat")

_LABEL_SMOOTHING = 0.1
_INFO_NCE_TEMPERATURE = 0.07


class LossTerms(NamedTuple):
    """Means over the placements. `caption` is a sum over words, and `collision` one over heads."""

    caption: torch.Tensor
    info_nce: torch.Tensor
    collision: torch.Tensor


class PlacementNetwork(nn.Module):
    """`feature_width` is that of an obstacle, and `side` that of the views."""

    def __init__(self, variant: str, width: int, side: int, feature_width: int, word_count: int) -> None:
        super().__init__()
        self.encoder: nn.Module
        self.text_projection = None
        if variant in NNFCM_VARIANTS:
            self.encoder = CrossAttentionalEncoder(
                width, side, feature_width, variant != "no_cam", variant != "no_caie"
            )
            self.text_projection = nn.Linear(width, width)
        else:
            self.encoder = GridEncoder(width) if variant == "sat" else RelationalEncoder(width, side)
        self.decoder = (LstmDecoder if variant == "sat" else MultimodalDecoder)(width, word_count)

    def forward(self, batch: PlacementBatch, target_ids: torch.Tensor, collisions: torch.Tensor) -> LossTerms:
        """`target_ids` are from `Vocabulary.encode_captions`. `collisions` are 1, 0, or NaN where unknown."""
        encoding = self.encoder(batch)
        decoding = self.decoder(shift_targets(target_ids), self.decoder.create_cache(encoding.tokens))
        caption_loss = functional.cross_entropy(
            decoding.logits.float().flatten(0, 1),
            target_ids.flatten(),
            ignore_index=PADDING_ID,
            reduction="sum",
            label_smoothing=_LABEL_SMOOTHING,
        )
        info_nce = caption_loss.new_zeros(())
        if self.text_projection:
            is_word = (target_ids != PADDING_ID)[..., None]
            texts = self.text_projection((decoding.text_states * is_word).sum(1) / is_word.sum(1))
            info_nce = compute_info_nce(encoding.tokens[:, 0].float(), texts.float())
        labels = collisions[:, None].expand_as(encoding.logits)
        collision_loss = functional.binary_cross_entropy_with_logits(
            encoding.logits.float(), labels.nan_to_num(), labels.isfinite().float(), reduction="sum"
        )
        return LossTerms(caption_loss / len(target_ids), info_nce, collision_loss / len(target_ids))


def shift_targets(target_ids: torch.Tensor) -> torch.Tensor:
    """Return the decoder's inputs for `target_ids`. The end marker also starts a caption."""
    return functional.pad(target_ids[:, :-1], (1, 0), value=END_ID).clamp(min=0)


def compute_info_nce(images: torch.Tensor, texts: torch.Tensor) -> torch.Tensor:
    """Return the symmetric loss on cosines, for which each row's only positive is the other's row."""
    logits = functional.normalize(images) @ functional.normalize(texts).T / _INFO_NCE_TEMPERATURE
    labels = torch.arange(len(logits), device=logits.device)
    return (functional.cross_entropy(logits, labels) + functional.cross_entropy(logits.T, labels)) / 2
