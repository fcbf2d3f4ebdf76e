"""The words that a placement network can generate."""

from collections.abc import Iterable, Sequence

import torch
from torch.nn.utils.rnn import pad_sequence

from wmir.data.placement.words import format_caption, split_caption

END_ID = 0
PADDING_ID = -100


class Vocabulary:
    """The ids of `words` follow `END_ID`."""

    def __init__(self, words: Sequence[str]) -> None:
        self._words = ["", *words]
        self._ids = {word: index for index, word in enumerate(self._words)}

    def __len__(self) -> int:
        return len(self._words)

    def encode_captions(self, captions: Iterable[str]) -> torch.Tensor:
        """Return a padded row for each caption, with `END_ID` after its words. Only validation has unknown ones."""
        rows = ([self._ids[word] for word in split_caption(caption) if word in self._ids] for caption in captions)
        return pad_sequence([torch.tensor([*row, END_ID]) for row in rows], batch_first=True, padding_value=PADDING_ID)

    def decode_caption(self, word_ids: list[int]) -> str:
        """Return the sentence before the first `END_ID`."""
        return format_caption([self._words[index] for index in word_ids[: [*word_ids, END_ID].index(END_ID)]])
