"""The nearest-neighbour captioning module: an exact search among the decoder's states on training captions."""

from typing import NamedTuple

import torch

_MAX_DISTANCES = 2**21  # in memory at a time
_BLOCK_SIZE = 32


class Retrieval(NamedTuple):
    """The paper's k, T and λ."""

    neighbor_count: int
    temperature: float
    neighbor_weight: float


class NeighborIndex:
    """`states` [entries, width] precede the `word_ids` [entries]. A caption's entries are consecutive."""

    def __init__(self, states: torch.Tensor, word_ids: torch.Tensor) -> None:
        self.word_ids = word_ids.long()
        padding = -len(states) % _BLOCK_SIZE
        self._states = torch.nn.functional.pad(states.float(), (0, 0, 0, padding))
        self._squared_norms = self._states.square().sum(1)
        self._squared_norms[len(states) :] = torch.inf

    def find_neighbors(self, queries: torch.Tensor, count: int) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the squared distances and the indices of each query's `count` nearest entries, nearest first."""
        count = min(count, len(self.word_ids))
        chunk_size = max(_MAX_DISTANCES // len(queries) // _BLOCK_SIZE, count) * _BLOCK_SIZE
        candidates = [
            self._search_chunk(queries, start, chunk_size, count) for start in range(0, len(self._states), chunk_size)
        ]
        distances, indices = (torch.cat(values, 1) for values in zip(*candidates, strict=True))
        distances, order = distances.topk(count, largest=False)
        return distances + queries.square().sum(1, keepdim=True), indices.gather(1, order)

    def mix_probabilities(
        self, probabilities: torch.Tensor, states: torch.Tensor, retrieval: Retrieval
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """Return the model's `probabilities` mixed with the neighbours', and those neighbours' indices and weights."""
        distances, indices = self.find_neighbors(states, retrieval.neighbor_count)
        weights = (-distances / retrieval.temperature).softmax(1)
        neighbor_probabilities = torch.zeros_like(probabilities).scatter_add_(1, self.word_ids[indices], weights)
        return probabilities.lerp(neighbor_probabilities, retrieval.neighbor_weight), indices, weights

    def _search_chunk(
        self, queries: torch.Tensor, start: int, size: int, count: int
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """The nearest entries are all in the `count` blocks with the smallest minima, and those are faster to find."""
        chunk = slice(start, start + size)
        distances = torch.addmm(self._squared_norms[chunk], queries, self._states[chunk].T, alpha=-2)
        blocks = distances.unflatten(1, (_BLOCK_SIZE, -1))
        block_count = blocks.shape[2]
        block_indices = blocks.amin(1).topk(min(count, block_count), largest=False, sorted=False).indices
        offsets = torch.arange(_BLOCK_SIZE, device=queries.device) * block_count
        indices = (block_indices[..., None] + offsets).flatten(1)
        distances, order = distances.gather(1, indices).topk(min(count, indices.shape[1]), largest=False, sorted=False)
        return distances, start + indices.gather(1, order)
