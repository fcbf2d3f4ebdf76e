"""Greedy decoding of a batch of captions, with or without nearest neighbours."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import torch

from wmir.models.placement.neighbors import NeighborIndex, Retrieval
from wmir.models.placement.vocabulary import END_ID

_RECORDED_NEIGHBORS = 4  # of each word


@dataclass
class Caption:
    """Generated `word_ids`, and the total weight that each of the nearest datastore entries had in them."""

    word_ids: list[int] = field(default_factory=list)
    entry_weights: dict[int, float] = field(default_factory=lambda: defaultdict(float))


def generate_captions(
    decoder: Any, tokens: torch.Tensor, max_length: int, neighbors: tuple[NeighborIndex, Retrieval] | None
) -> list[Caption]:
    """Return a caption for each placement's `tokens`. Neighbours are searched only for unfinished captions."""
    captions = [Caption() for _ in tokens]
    cache = decoder.create_cache(tokens)
    word_ids = torch.full((len(tokens),), END_ID, device=tokens.device)
    rows = torch.arange(len(tokens), device=tokens.device)
    for _ in range(max_length):
        decoding = decoder(word_ids[:, None], cache)
        probabilities = decoding.logits[rows, 0].softmax(1)
        if neighbors:
            index, retrieval = neighbors
            probabilities, entries, weights = index.mix_probabilities(
                probabilities, decoding.states[rows, 0], retrieval
            )
            recorded = (values[:, :_RECORDED_NEIGHBORS].tolist() for values in (entries, weights))
            for row, row_entries, row_weights in zip(rows.tolist(), *recorded, strict=True):
                for entry, weight in zip(row_entries, row_weights, strict=True):
                    captions[row].entry_weights[entry] += weight
        word_ids[rows] = probabilities.argmax(1)
        rows = rows[word_ids[rows] != END_ID]
        for row, word_id in zip(rows.tolist(), word_ids[rows].tolist(), strict=True):
            captions[row].word_ids.append(word_id)
        if not len(rows):
            break
    return captions
