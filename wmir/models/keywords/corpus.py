"""The word counts of the training captions and documents, as a datastore holds them."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from scipy.sparse import csr_array

from wmir.data.keywords.words import tag_text
from wmir.models.model import Datastore

_CSR_PARTS = ("data", "indices", "indptr")


def encode_text(text: str) -> torch.Tensor:
    return torch.from_numpy(np.frombuffer(text.encode(), np.uint8).copy())


def decode_text(tensor: torch.Tensor) -> str:
    return tensor.numpy().tobytes().decode()


def count_lemmas(prompt: str) -> Counter[str]:
    """Count the content words of a title and its document."""
    return Counter(token.lemma for token in tag_text(prompt))


@dataclass(frozen=True)
class Corpus:
    """Counts in [items, words]. A caption has a word once at most, and `words` are in alphabetical order."""

    words: Sequence[str]
    captions: csr_array
    documents: csr_array

    @classmethod
    def count_words(cls, targets: Sequence[str], prompts: Sequence[str]) -> Self:
        captions = [dict.fromkeys(target.split(), 1) for target in targets]
        documents = list(map(count_lemmas, prompts))
        words = sorted({word for counts in (*captions, *documents) for word in counts})
        word_ids = {word: index for index, word in enumerate(words)}
        return cls(words, _build_matrix(captions, word_ids), _build_matrix(documents, word_ids))

    @classmethod
    def from_tensors(cls, tensors: Datastore) -> Self:
        words, item_count = decode_text(tensors["words"]).split(), len(tensors["captions.indptr"]) - 1
        captions, documents = (
            csr_array(tuple(tensors[f"{name}.{part}"].numpy() for part in _CSR_PARTS), (item_count, len(words)))
            for name in ("captions", "documents")
        )
        return cls(words, captions, documents)

    def to_tensors(self) -> Datastore:
        tensors = {"words": encode_text(" ".join(self.words))}
        for name in ("captions", "documents"):
            tensors |= {f"{name}.{part}": torch.tensor(getattr(getattr(self, name), part)) for part in _CSR_PARTS}
        return tensors

    def __len__(self) -> int:
        return self.captions.shape[0]

    @cached_property
    def word_ids(self) -> dict[str, int]:
        return {word: index for index, word in enumerate(self.words)}

    @cached_property
    def caption_frequencies(self) -> np.ndarray:
        """The number of captions with each word."""
        return self.captions.sum(0)

    @cached_property
    def document_frequencies(self) -> np.ndarray:
        return self.documents.sign().sum(0)

    def count_documents(self, prompts: Iterable[str]) -> csr_array:
        """Return the counts of further documents, without the words that this corpus lacks."""
        return _build_matrix(list(map(count_lemmas, prompts)), self.word_ids)

    def select_items(self, indices: np.ndarray) -> Self:
        return type(self)(self.words, self.captions[indices], self.documents[indices])

    def select_words(self, indices: np.ndarray) -> Self:
        return type(self)(
            [self.words[index] for index in indices], self.captions[:, indices], self.documents[:, indices]
        )


def _build_matrix(rows: Sequence[Mapping[str, int]], word_ids: Mapping[str, int]) -> csr_array:
    entries = [
        (index, word_ids[word], count)
        for index, row in enumerate(rows)
        for word, count in row.items()
        if word in word_ids
    ]
    indices, ids, counts = np.array(entries, np.int32).reshape(-1, 3).T
    return csr_array((counts.astype(np.float32), (indices, ids)), (len(rows), len(word_ids)))
