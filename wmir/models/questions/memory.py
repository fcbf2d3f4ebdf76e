"""The key-value memory, after Miller et al., and the gate through which it acts on the question."""

import torch
from torch import nn

_INITIAL_DEVIATION = 0.1


class KeyValueMemory(nn.Module):
    """Slots of knowledge, whose keys and values are bags of word ids that are padded with 0.

    Args:
        keys, values: [slots, words] each.
        hashed_words: For each word id, whether a question with it selects the slots whose key has it.
    """

    keys: torch.Tensor
    values: torch.Tensor
    slots_by_word: torch.Tensor

    def __init__(
        self, keys: torch.Tensor, values: torch.Tensor, hashed_words: torch.Tensor, width: int, hop_count: int
    ) -> None:
        super().__init__()
        self.embedding = nn.EmbeddingBag(len(hashed_words), width, mode="sum", padding_idx=0)
        nn.init.normal_(self.embedding.weight, std=_INITIAL_DEVIATION)
        self.hops = nn.ModuleList(nn.Linear(width, width, bias=False) for _ in range(hop_count))
        slots_by_word = torch.zeros(len(hashed_words), len(keys), dtype=torch.bool).scatter_(0, keys.T, True)
        self.register_buffer("keys", keys, persistent=False)
        self.register_buffer("values", values, persistent=False)
        self.register_buffer("slots_by_word", slots_by_word & hashed_words[:, None], persistent=False)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        """Map [questions, words] to the state after the last hop. A question that selects no slot reads zeros."""
        is_selected = self.slots_by_word[ids].any(1)
        keys, values, state = self.embedding(self.keys), self.embedding(self.values), self.embedding(ids)
        for hop in self.hops:
            scores = state @ keys.T
            weights = scores.masked_fill(~is_selected, torch.finfo(scores.dtype).min).softmax(1) * is_selected
            state = hop(state + weights @ values)
        return state


class Gate(nn.Module):
    """Scales each component of the question by a factor that the question and the memory's state determine."""

    def __init__(self, text_width: int, memory_width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(text_width + memory_width, text_width), nn.ReLU(), nn.Linear(text_width, text_width), nn.Sigmoid()
        )

    def forward(self, question: torch.Tensor, state: torch.Tensor) -> torch.Tensor:
        return self.layers(torch.cat([question, state], 1)) * question
