"""From a placement's tokens to words: the cross-attentional multimodal decoder, and SAT's LSTM.

A decoder's `create_cache` starts a batch of captions. Each call then continues them with any number of words.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import nn

from wmir.models.placement.layers import Attention, FeedForward, Keys

_MULTIMODAL_LAYERS, _CROSS_LAYERS = 2, 5
_MAX_PERIOD = 10_000


class Decoding(NamedTuple):
    """For each word: the next word's `logits`, the `states` that find neighbours, and the `text_states` of InfoNCE."""

    logits: torch.Tensor
    states: torch.Tensor
    text_states: torch.Tensor


@dataclass
class TransformerCache:
    """The encoder's `tokens`, their keys in each cross-attention layer, and each layer's keys of earlier positions."""

    tokens: torch.Tensor
    token_keys: list[Keys]
    past_keys: dict[nn.Module, Keys] = field(default_factory=dict)
    length: int = 0


class MultimodalDecoder(nn.Module):
    """Its sequence is the encoder's tokens, then the words. The later layers also cross-attend to those tokens."""

    def __init__(self, width: int, word_count: int) -> None:
        super().__init__()
        layer_count = _MULTIMODAL_LAYERS + _CROSS_LAYERS
        self.embedding = nn.Embedding(word_count, width)
        self.type_embedding = nn.Embedding(2, width)
        self.self_attentions = nn.ModuleList(Attention(width) for _ in range(layer_count))
        self.cross_attentions = nn.ModuleList(Attention(width) for _ in range(_CROSS_LAYERS))
        self.feed_forwards = nn.ModuleList(FeedForward(width) for _ in range(layer_count))
        self.output = nn.Sequential(
            nn.Linear(width, width), nn.GELU(), nn.LayerNorm(width), nn.Linear(width, word_count)
        )

    def create_cache(self, tokens: torch.Tensor) -> TransformerCache:
        return TransformerCache(tokens, [layer.project_keys(tokens) for layer in self.cross_attentions])  # type: ignore[operator]

    def forward(self, word_ids: torch.Tensor, cache: TransformerCache) -> Decoding:
        token_type, word_type = self.type_embedding.weight
        states = self.embedding(word_ids) + word_type
        if not cache.length:
            states = torch.cat([cache.tokens + token_type, states], 1)
        key_positions = torch.arange(cache.length + states.shape[1], device=states.device)
        positions = key_positions[cache.length :]
        states = states + _encode_positions(positions, states.shape[2])
        is_hidden = (key_positions > positions[:, None]) & (key_positions >= cache.tokens.shape[1])
        mask = states.new_zeros(is_hidden.shape).masked_fill_(is_hidden, -torch.inf)
        cache.length = len(key_positions)

        for index in range(_MULTIMODAL_LAYERS):
            states = self.feed_forwards[index](self._attend_to_past(index, states, cache, mask))
        text_states = states[:, -word_ids.shape[1] :]
        # From here on, the words reach the encoder's tokens through cross-attention alone.
        states, mask = text_states, mask[-word_ids.shape[1] :, cache.tokens.shape[1] :]
        for index, (layer, keys) in enumerate(
            zip(self.cross_attentions, cache.token_keys, strict=True), _MULTIMODAL_LAYERS
        ):
            attended = layer(self._attend_to_past(index, states, cache, mask), keys)
            states = self.feed_forwards[index](attended)
        return Decoding(self.output(states), self.feed_forwards[-1].norm(attended), text_states)  # type: ignore[operator]

    def _attend_to_past(
        self, index: int, states: torch.Tensor, cache: TransformerCache, mask: torch.Tensor
    ) -> torch.Tensor:
        layer = self.self_attentions[index]
        keys = layer.project_keys(states)  # type: ignore[operator]
        if layer in cache.past_keys:
            keys = Keys(*(torch.cat(pair, 2) for pair in zip(cache.past_keys[layer], keys, strict=True)))
        cache.past_keys[layer] = keys
        return layer(states, keys, mask.to(keys.keys.dtype))


@dataclass
class LstmCache:
    """The encoder's `tokens`, their `keys`, and the LSTM's latest hidden state and cell."""

    tokens: torch.Tensor
    keys: torch.Tensor
    state: tuple[torch.Tensor, ...]


class LstmDecoder(nn.Module):
    """Xu et al.'s Show, Attend and Tell, with soft attention."""

    def __init__(self, width: int, word_count: int) -> None:
        super().__init__()
        hidden_width = 4 * width  # about as many weights as the other decoder has
        self.embedding = nn.Embedding(word_count, width)
        self.initial_state = nn.Sequential(nn.Linear(width, 2 * hidden_width), nn.Tanh())
        self.key_projection = nn.Linear(width, width)
        self.query_projection = nn.Linear(hidden_width, width)
        self.attention = nn.Sequential(nn.Tanh(), nn.Linear(width, 1), nn.Softmax(1))
        self.gate = nn.Sequential(nn.Linear(hidden_width, 1), nn.Sigmoid())
        self.cell = nn.LSTMCell(2 * width, hidden_width)
        self.deep_output = nn.Linear(hidden_width + 2 * width, width)
        self.output = nn.Sequential(nn.GELU(), nn.LayerNorm(width), nn.Linear(width, word_count))

    def create_cache(self, tokens: torch.Tensor) -> LstmCache:
        return LstmCache(tokens, self.key_projection(tokens), self.initial_state(tokens.mean(1)).chunk(2, 1))

    def forward(self, word_ids: torch.Tensor, cache: LstmCache) -> Decoding:
        outputs = []
        for embeddings in self.embedding(word_ids).unbind(1):
            hidden = cache.state[0]
            weights = self.attention(cache.keys + self.query_projection(hidden)[:, None])
            inputs = torch.cat([embeddings, self.gate(hidden) * (weights * cache.tokens).sum(1)], 1)
            cache.state = self.cell(inputs, cache.state)
            outputs.append(torch.cat([cache.state[0], inputs], 1))
        states = self.deep_output(torch.stack(outputs, 1))
        return Decoding(self.output(states), states, states)


def _encode_positions(positions: torch.Tensor, width: int) -> torch.Tensor:
    angles = positions[:, None] * _MAX_PERIOD ** (-torch.arange(0, width, 2, device=positions.device) / width)
    return torch.cat([angles.sin(), angles.cos()], 1)
