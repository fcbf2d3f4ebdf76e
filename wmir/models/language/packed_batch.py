"""The token order and positions of each forward pass over a packed batch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile

import torch

from wmir.models.decoding import Continuation
from wmir.models.language.packing import PREFIX, PackedAttention


@dataclass(frozen=True)
class PackedStep:
    """The inputs of one forward pass. The first pass starts with all image prefixes, in image order.

    Attributes:
        token_ids: The tokens after those prefixes, [tokens].
        positions: The positions of all tokens, prefixes included, [rotary axes, tokens].
        attention: Attention with this pass's layout.
        output_indices: The tokens whose final hidden states are needed.
    """

    token_ids: torch.Tensor
    positions: torch.Tensor
    attention: PackedAttention
    output_indices: torch.Tensor


class PackedBatch:
    """Builds the successive forward passes of one batch.

    Args:
        prefix_positions: For each image, the positions of its prefix, [rotary axes, tokens]. Its queries continue from
            the highest, on every axis.
        device: The device of each step's tensors.
        spare_slot_count: See `PackedAttention`. With None there is only one step.
    """

    def __init__(
        self, prefix_positions: Sequence[torch.Tensor], device: torch.device, spare_slot_count: int | None = None
    ) -> None:
        self._prefix_positions = prefix_positions
        self._start_positions = torch.stack([positions.max() + 1 for positions in prefix_positions])
        self._device = device
        self._attention = PackedAttention(len(prefix_positions), spare_slot_count)
        self._cached_lengths: dict[int, int] = {}

    def build_step(self, queries: Mapping[int, Continuation], all_answer_states: bool = False) -> PackedStep:
        """Return the pass over every token of `queries` that no earlier step has processed.

        It outputs the state that predicts each query's next token. With `all_answer_states`, the states that
        predict the query's answer so far precede it.
        """
        is_first_step = not self._cached_lengths
        token_ids: list[int] = []
        layout: list[tuple[int, int, int]] = []  # (image index, query index, offset from the start position)
        output_indices: list[int] = []

        # Tokens that all prompts start with, such as a template's instruction, are processed once per image.
        common_tokens = _find_common_tokens(list(queries.values())) if is_first_step else []
        for image_index in range(len(self._prefix_positions)):
            token_ids += common_tokens
            layout += [(image_index, PREFIX, offset) for offset in range(len(common_tokens))]

        for query_index, query in queries.items():
            sequence = query.prompt + query.tokens
            start = self._cached_lengths.get(query_index, len(common_tokens))
            self._cached_lengths[query_index] = len(sequence)
            token_ids += sequence[start:]
            layout += [(query.image_index, query_index, offset) for offset in range(start, len(sequence))]
            output_count = 1 + len(query.tokens) if all_answer_states else 1
            output_indices += range(len(layout) - output_count, len(layout))

        image_indices, query_indices, offsets = torch.tensor(layout).T
        axis_count = len(self._prefix_positions[0])
        positions = (self._start_positions[image_indices] + offsets).expand(axis_count, -1)
        outputs = torch.tensor(output_indices)
        if is_first_step:
            prefix_lengths = torch.tensor([prefix.shape[1] for prefix in self._prefix_positions])
            prefix_images = torch.repeat_interleave(prefix_lengths)
            image_indices = torch.cat([prefix_images, image_indices])
            query_indices = torch.cat([torch.full_like(prefix_images, PREFIX), query_indices])
            positions = torch.cat([*self._prefix_positions, positions], dim=1)
            outputs += len(prefix_images)

        self._attention.start_step(image_indices, query_indices)
        device = self._device
        return PackedStep(
            torch.tensor(token_ids, device=device), positions.to(device), self._attention, outputs.to(device)
        )


def _find_common_tokens(queries: Sequence[Continuation]) -> list[int]:
    """Return the longest start that all prompts share. Each prompt keeps its last token, whose state is an output."""
    columns = zip(*(query.prompt[:-1] for query in queries), strict=False)
    return [column[0] for column in takewhile(lambda column: len(set(column)) == 1, columns)]
