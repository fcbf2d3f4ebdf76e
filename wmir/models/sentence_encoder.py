"""Embeddings of short texts, from a sentence-embedding model with mean pooling."""

from collections.abc import Sequence

import torch
from torch.nn import functional
from transformers import AutoModel

from wmir.models.pretrained import load_tokenizer, load_weights


class SentenceEncoder:
    """The model with the hub name or directory `name`. It runs on the CPU in float32, and so is the same everywhere."""

    def __init__(self, name: str) -> None:
        self.tokenizer = load_tokenizer(name)
        self._network = load_weights(AutoModel, name, dtype=torch.float32)
        self.width: int = self._network.config.hidden_size

    @torch.no_grad()
    def embed_texts(self, texts: Sequence[str]) -> torch.Tensor:
        """Return unit vectors in [texts, width]."""
        tokens = self.tokenizer(list(texts), padding=True, truncation=True, return_tensors="pt")
        states = self._network(**tokens).last_hidden_state
        return functional.normalize((states * tokens["attention_mask"][..., None]).sum(1))
