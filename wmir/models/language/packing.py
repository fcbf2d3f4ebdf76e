"""Attention over packed sequences: one image prefix, followed by all the image's queries.

    [ image prefix | query 1 | query 2 | ... | one new token per unfinished query | ... ]

A token attends to the prefix and to the earlier tokens of its query, so each query gets the result of a separate pass.

The tokens of all images pass through a model as one flat `[tokens, width]` tensor. The linear layers, which take
nearly all of the time, therefore process no padding. Only attention arranges tokens by image.
"""

from typing import Any, NamedTuple

import torch
from torch.nn import functional
from transformers import AttentionInterface

from wmir.models.attention import compute_attention

PREFIX = -1  # the query index of an image's prefix tokens
_IMPLEMENTATION_NAME = "wmir_packed"


class _Layout(NamedTuple):
    """The indices of one step's tokens. The first three are [tokens]."""

    images: torch.Tensor
    columns: torch.Tensor  # among the image's tokens of this step
    slots: torch.Tensor  # among all the image's tokens so far
    mask: torch.Tensor  # [images, 1, columns after the causal ones, slots]


class PackedAttention:
    """Attention and its key-value cache, for one batch. Call `start_step` once per step, then this once per layer.

    Args:
        image_count: The number of sequences.
        spare_slot_count: Slots to reserve whenever the cache grows, so that most steps copy nothing. With None there
            is no cache, and so only one step; a layer may then be called again, as gradient checkpointing does.
    """

    def __init__(self, image_count: int, spare_slot_count: int | None = None) -> None:
        self._spare_slot_count = spare_slot_count
        self._lengths = torch.zeros(image_count, dtype=torch.long)
        self._query_by_slot = torch.zeros(image_count, 0, dtype=torch.long)
        self._caches: dict[int, torch.Tensor] = {}  # per layer: [key and value, images, heads, slots, width]
        self._layouts: dict[torch.device, _Layout] = {}

    def start_step(self, image_indices: torch.Tensor, query_indices: torch.Tensor) -> None:
        """Set the next step's tokens: each one's image, and its query or `PREFIX`. Both tensors are on the CPU."""
        is_first_step = not self._lengths.any()
        token_counts = torch.bincount(image_indices, minlength=len(self._lengths))
        image_starts = token_counts.cumsum(0) - token_counts
        order = image_indices.argsort(stable=True)
        columns = torch.empty_like(image_indices)
        columns[order] = torch.arange(len(image_indices)) - image_starts[image_indices[order]]
        slots = self._lengths[image_indices] + columns

        self._lengths += token_counts
        slot_count = int(self._lengths.max())
        self._query_by_slot = functional.pad(self._query_by_slot, (0, slot_count - self._query_by_slot.shape[1]))
        self._query_by_slot[image_indices, slots] = query_indices

        # A padding column is at slot 0 and attends to it alone, which keeps its softmax finite.
        query_by_column = torch.full((len(self._lengths), int(token_counts.max())), PREFIX)
        query_by_column[image_indices, columns] = query_indices
        slot_by_column = torch.zeros_like(query_by_column)
        slot_by_column[image_indices, columns] = slots

        # The leading columns that are prefix tokens in every image need no mask, which halves their cost.
        self._causal_length = 0
        if is_first_step:
            is_leading_prefix = (query_by_column == PREFIX).all(0).cumprod(0)
            self._causal_length = int(is_leading_prefix[: token_counts.min()].sum())
        key_queries = self._query_by_slot[:, None, :]
        is_earlier = torch.arange(slot_count) <= slot_by_column[:, self._causal_length :, None]
        is_same_query = key_queries == query_by_column[:, self._causal_length :, None]
        is_visible = is_earlier & (is_same_query | (key_queries == PREFIX))
        self._cpu_layout = _Layout(image_indices, columns, slots, is_visible[:, None])
        self._layouts.clear()

    def __call__(self, layer_index: int, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor) -> torch.Tensor:
        """Attend. Takes three [tokens, heads, width] and returns [tokens, heads * width].

        `key` and `value` may have fewer heads than `query`, as in grouped-query attention.
        """
        images, columns, slots, mask = self._get_layout(query)
        image_count, _, masked_length, slot_count = mask.shape
        cache = self._get_cache(layer_index, key, slot_count)
        cache[0, images, :, slots] = key
        cache[1, images, :, slots] = value
        keys, values = cache[:, :, :, :slot_count]

        split = self._causal_length
        queries = query.new_zeros(image_count, query.shape[1], split + masked_length, query.shape[2])
        queries[images, :, columns] = query
        outputs = []
        if split:
            prefix_queries, prefix_keys, prefix_values = (states[:, :, :split] for states in (queries, keys, values))
            outputs.append(compute_attention(prefix_queries, prefix_keys, prefix_values, causal=True))
        if masked_length:
            outputs.append(compute_attention(queries[:, :, split:], keys, values, mask))
        return torch.cat(outputs, 2)[images, :, columns].flatten(1)

    def _get_cache(self, layer_index: int, key: torch.Tensor, slot_count: int) -> torch.Tensor:
        """Return the layer's cache with at least `slot_count` slots."""
        cache = self._caches.get(layer_index)
        if cache is not None and cache.shape[3] >= slot_count:
            return cache
        _, head_count, width = key.shape
        capacity = slot_count + (self._spare_slot_count or 0)
        new_cache = key.new_zeros(2, len(self._lengths), head_count, capacity, width)
        if cache is not None:
            new_cache[:, :, :, : cache.shape[3]] = cache
        if self._spare_slot_count is not None:
            self._caches[layer_index] = new_cache
        return new_cache

    def _get_layout(self, query: torch.Tensor) -> _Layout:
        """Return this step's layout with an additive mask, which is built once for all layers on a device."""
        if query.device not in self._layouts:
            images, columns, slots, is_visible = (tensor.to(query.device) for tensor in self._cpu_layout)
            mask = query.new_zeros(is_visible.shape).masked_fill_(~is_visible, -torch.inf)
            self._layouts[query.device] = _Layout(images, columns, slots, mask)
        return self._layouts[query.device]


def enable_packing(network: Any) -> None:
    """Make the decoder of a transformers model use the `packed_attention` argument of each forward pass."""
    AttentionInterface.register(_IMPLEMENTATION_NAME, _compute_packed_attention)
    network.set_attn_implementation({"text_config": _IMPLEMENTATION_NAME})


def _compute_packed_attention(
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    *,
    packed_attention: PackedAttention | None = None,
    **options: Any,
) -> tuple[torch.Tensor, None]:
    """Takes three [batch, heads, length, width], where batch and length together are the flat tokens.

    Returns [batch, length, heads * width] and no attention weights.
    """
    if packed_attention is None:  # a module outside the decoder that shares its config, such as Kosmos-2's projection
        return AttentionInterface()["sdpa"](module, query, key, value, attention_mask, **options)
    flat_inputs = (states.transpose(1, 2).flatten(0, 1) for states in (query, key, value))
    return packed_attention(module.layer_idx, *flat_inputs).unflatten(0, (len(query), -1)), None
