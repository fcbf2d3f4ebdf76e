"""Greedy decoding: how the next token of each unfinished query is chosen."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import torch


@dataclass
class Continuation:
    """One query's tokens so far.

    Attributes:
        image_index: The index of its image in the batch.
        prompt: The ids between the image prefix and the answer.
        tokens: The answer's ids.
        log_probs: One per answer token.
    """

    image_index: int
    prompt: list[int]
    tokens: list[int] = field(default_factory=list)
    log_probs: list[float] = field(default_factory=list)

    def append_token(self, token: int, log_prob: float) -> None:
        self.tokens.append(token)
        self.log_probs.append(log_prob)


class Decoder(ABC):
    """A rule for choosing tokens.

    Attributes:
        max_tokens: The length of the longest answer.
    """

    max_tokens: int

    def append_forced_tokens(self, query: Continuation) -> None:  # noqa: B027
        """Extend `query` while its next token has no alternative. Such tokens need no separate forward pass."""

    @abstractmethod
    def choose_tokens(self, hidden: torch.Tensor, queries: Sequence[Continuation]) -> tuple[torch.Tensor, torch.Tensor]:
        """Return each query's next token and its log-probability, from its last hidden state in [queries, width]."""

    @abstractmethod
    def is_finished(self, tokens: list[int]) -> bool:
        """Return whether the answer `tokens` is complete."""


@dataclass
class FreeDecoder(Decoder):
    """Chooses the most likely token of the full vocabulary, as transformers' greedy `generate` does.

    Attributes:
        head: Maps hidden states to logits.
        is_end: Returns whether an answer's tokens end it.
        trigram_prefix_ids: If set, the ids of the image prefix. No trigram may then occur twice in prefix, prompt and
            answer together.
    """

    head: Callable[[torch.Tensor], torch.Tensor]
    max_tokens: int
    is_end: Callable[[list[int]], bool]
    trigram_prefix_ids: list[int] | None = None

    def choose_tokens(self, hidden: torch.Tensor, queries: Sequence[Continuation]) -> tuple[torch.Tensor, torch.Tensor]:
        log_probs = self.head(hidden).float().log_softmax(-1)
        if self.trigram_prefix_ids is not None:
            sequences = (self.trigram_prefix_ids + query.prompt + query.tokens for query in queries)
            blocked = [(row, token) for row, ids in enumerate(sequences) for token in find_repeating_tokens(ids)]
            if blocked:
                rows, tokens = torch.tensor(blocked, device=log_probs.device).T
                log_probs[rows, tokens] = -torch.inf
        best = log_probs.max(-1)
        return best.indices, best.values

    def is_finished(self, tokens: list[int]) -> bool:
        return len(tokens) >= self.max_tokens or self.is_end(tokens)


def find_repeating_tokens(ids: list[int]) -> list[int]:
    """Return the next tokens that would repeat a trigram of `ids`.

    >>> find_repeating_tokens([1, 2, 3, 1, 2, 4, 1, 2])
    [3, 4]
    """
    first, second = ids[-2:]
    return [c for a, b, c in zip(ids, ids[1:], ids[2:], strict=False) if b == second and a == first]
