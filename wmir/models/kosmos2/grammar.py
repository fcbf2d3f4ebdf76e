"""Decoding constrained to Kosmos-2's box grammar."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from wmir.models.decoding import Continuation, Decoder
from wmir.models.kosmos2.codec import DELIMITER, GRID_SIZE, format_cell_token

_TOKENS_PER_BOX = 3  # two cells, and the delimiter or `</object>`


class _Candidates(NamedTuple):
    """The tokens that may come next, and their rows of the output head."""

    ids: torch.Tensor
    head_rows: torch.Tensor


class BoxGrammar(Decoder):
    """`<object>`, then boxes of two cells with the delimiter between them, then `</object>`.

    The result equals free greedy decoding wherever that follows the grammar, and is never malformed. Only the head's
    rows for the grammar's tokens are used, and in float32, since neighbouring cells tie in bf16. A cell's
    log-probability is among all the cells.

    Args:
        tokenizer: Supplies the ids.
        head_weight: The output head's weight, [vocabulary, width].
        max_boxes: The number of boxes after which the answer is closed.
        allows_empty: Whether the answer may be `</s>` alone, for an absent object.
    """

    def __init__(self, tokenizer: Any, head_weight: torch.Tensor, max_boxes: int, allows_empty: bool = False) -> None:
        self._open_id, self._close_id, delimiter_id = tokenizer.convert_tokens_to_ids(
            ["<object>", "</object>", DELIMITER]
        )
        self._eos_id = tokenizer.eos_token_id
        cell_ids = tokenizer.convert_tokens_to_ids([format_cell_token(cell) for cell in range(GRID_SIZE**2)])
        self._cell_by_id = {token_id: cell for cell, token_id in enumerate(cell_ids)}
        self._allows_empty = allows_empty
        self._max_boxes = max_boxes
        self.max_tokens = 1 + _TOKENS_PER_BOX * max_boxes

        def select_candidates(token_ids: list[int]) -> _Candidates:
            ids = torch.tensor(token_ids, device=head_weight.device)
            return _Candidates(ids, head_weight.detach()[ids].float())

        self._first_tokens = select_candidates([self._open_id, self._eos_id])
        cells = select_candidates(cell_ids)
        self._box_tokens = cells, cells, select_candidates([self._close_id, delimiter_id])

    def append_forced_tokens(self, query: Continuation) -> None:
        if not query.tokens and not self._allows_empty:
            query.append_token(self._open_id, 0.0)

    def choose_tokens(self, hidden: torch.Tensor, queries: Sequence[Continuation]) -> tuple[torch.Tensor, torch.Tensor]:
        length = len(queries[0].tokens)  # the same for all unfinished answers
        box_index, offset = divmod(length - 1, _TOKENS_PER_BOX)
        ids, head_rows = self._box_tokens[offset] if length else self._first_tokens
        log_probs = (hidden.float() @ head_rows.T).log_softmax(-1)
        if offset == 1:
            first = torch.tensor([[self._cell_by_id[query.tokens[-1]]] for query in queries], device=hidden.device)
            second = torch.arange(GRID_SIZE**2, device=hidden.device)
            is_reversed = (second // GRID_SIZE < first // GRID_SIZE) | (second % GRID_SIZE < first % GRID_SIZE)
            log_probs.masked_fill_(is_reversed, -torch.inf)
        elif offset == 2 and box_index + 1 == self._max_boxes:
            log_probs = log_probs[:, :1]
        best = log_probs.max(-1)
        return ids[best.indices], best.values

    def is_finished(self, tokens: list[int]) -> bool:
        return tokens[-1] in (self._close_id, self._eos_id)
