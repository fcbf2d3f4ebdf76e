"""Scaled dot-product attention, with the fastest kernel for the device."""

import torch
from torch.nn import functional

_MAX_EAGER_SCORES = 2**18  # per head; beyond this, storing the scores for the backward pass takes too much memory


def compute_attention(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, mask: torch.Tensor | None = None, causal: bool = False
) -> torch.Tensor:
    """Attend. Takes three [batch, heads, tokens, width], and either an additive `mask` or `causal`.

    `key` and `value` may have fewer heads, each of which then serves a group of consecutive query heads.
    """
    group_size = query.shape[1] // key.shape[1]
    if group_size > 1 and mask is not None:  # a group's queries become one sequence, so no key is copied
        grouped_query = query.unflatten(1, (-1, group_size)).flatten(2, 3)
        return compute_attention(grouped_query, key, value, mask.tile(group_size, 1)).reshape(query.shape)
    if group_size > 1:
        key = key.repeat_interleave(group_size, 1)
        value = value.repeat_interleave(group_size, 1)
    if not query.is_cpu:
        return functional.scaled_dot_product_attention(query, key, value, mask, is_causal=causal)

    # On a CPU, the fused backward pass takes three times as long as the eager one.
    query_length, key_length = query.shape[2], key.shape[2]
    if query.requires_grad and query_length * key_length <= _MAX_EAGER_SCORES:
        if causal:
            mask = query.new_full((query_length, key_length), -torch.inf).triu_(1)
        logits = query * query.shape[3] ** -0.5 @ key.mT
        return (logits if mask is None else logits + mask).softmax(-1) @ value
    query, key, value = map(_separate_heads, (query, key, value))
    return functional.scaled_dot_product_attention(query, key, value, mask, is_causal=causal)


def _separate_heads(states: torch.Tensor) -> torch.Tensor:
    """The fused CPU kernel is up to a quarter slower on heads that are interleaved in memory."""
    return states if states.stride(2) == states.shape[3] else states.contiguous()
