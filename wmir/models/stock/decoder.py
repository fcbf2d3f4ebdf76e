"""Greedy decoding under a dialect's grammar."""

from collections.abc import Callable, Sequence

import torch

from wmir.models.decoding import Continuation, Decoder
from wmir.models.stock.codec import Grammar


class GrammarDecoder(Decoder):
    """The most likely token that `grammar` allows. Its log-probability is among the allowed tokens.

    Args:
        grammar: The well-formed answers.
        compute_logits: Maps the input of `choose_tokens` to the logits of `grammar.vocabulary`, in that order.
    """

    def __init__(self, grammar: Grammar, compute_logits: Callable[[torch.Tensor], torch.Tensor]) -> None:
        self.grammar = grammar
        self.max_tokens = grammar.max_tokens
        self._compute_logits = compute_logits

    def append_forced_tokens(self, query: Continuation) -> None:
        while len(allowed_tokens := self.grammar.get_allowed_tokens(query.tokens)) == 1:
            query.append_token(allowed_tokens[0], 0.0)

    def choose_tokens(self, hidden: torch.Tensor, queries: Sequence[Continuation]) -> tuple[torch.Tensor, torch.Tensor]:
        vocabulary = self.grammar.vocabulary
        allowed_tokens = (self.grammar.get_allowed_tokens(query.tokens) for query in queries)
        is_forbidden = torch.tensor([[token not in allowed for token in vocabulary] for allowed in allowed_tokens])
        logits = self._compute_logits(hidden).float().cpu()
        best = logits.masked_fill(is_forbidden, -torch.inf).log_softmax(-1).max(-1)
        return torch.tensor(vocabulary)[best.indices], best.values

    def is_finished(self, tokens: list[int]) -> bool:
        return not self.grammar.get_allowed_tokens(tokens)
