"""The pretrained embeddings of images and words that the ranker's signals are computed from."""

from collections.abc import Iterable, Sequence
from itertools import batched
from typing import Any

import numpy as np
import torch
from PIL import Image
from transformers import AutoImageProcessor, AutoModel

from wmir.errors import WmirError
from wmir.models.pretrained import load_component, load_weights
from wmir.models.sentence_encoder import SentenceEncoder
from wmir.settings import ModelSettings

_TEXTS_PER_BATCH = 128


class ImageEncoder:
    """A DINOv2 model. An image's embedding is its class token and the mean of its patches."""

    def __init__(self, settings: ModelSettings, device: torch.device, dtype: torch.dtype) -> None:
        processor = load_component(AutoImageProcessor, settings.pretrained, settings.revision)
        self._network: Any = load_weights(AutoModel, settings.pretrained, settings.revision, dtype=dtype).to(device)
        if not self._network.config.model_type.startswith("dinov"):
            raise WmirError(f"cannot load {settings.pretrained}: a keyword ranker's backbone must be a DINOv2 model")
        self._mean, self._std = (
            255 * torch.tensor(values, device=device) for values in (processor.image_mean, processor.image_std)
        )
        self._side = int(settings.image_size or 0)

    def resize_image(self, image: Image.Image) -> torch.Tensor:
        return torch.from_numpy(np.array(image.resize((self._side, self._side), Image.Resampling.BICUBIC)))

    def embed_images(self, pixels: Sequence[torch.Tensor]) -> np.ndarray:
        images = (torch.stack(list(pixels)).to(self._mean.device) - self._mean) / self._std
        states = self._network(images.permute(0, 3, 1, 2).to(self._network.dtype)).last_hidden_state.float()
        return torch.cat([states[:, 0], states[:, 1:].mean(1)], 1).cpu().numpy()


class TextEmbeddings:
    """The embeddings of words and titles. Each is computed once, and rounded to float16 as a datastore holds it."""

    def __init__(self, encoder_name: str) -> None:
        self._encoder = SentenceEncoder(encoder_name)
        self._embeddings: dict[str, np.ndarray] = {}

    def add_embeddings(self, texts: Iterable[str], embeddings: np.ndarray) -> None:
        self._embeddings.update(zip(texts, embeddings.astype(np.float16), strict=True))

    def embed_texts(self, texts: Sequence[str]) -> np.ndarray:
        """Return float32 [texts, width]."""
        missing_texts = sorted(
            {text for text in texts if text not in self._embeddings}, key=lambda text: (len(text), text)
        )
        for batch in batched(missing_texts, _TEXTS_PER_BATCH, strict=False):
            self.add_embeddings(batch, self._encoder.embed_texts(batch).numpy())
        return np.array([self._embeddings[text] for text in texts], np.float32).reshape(-1, self._encoder.width)
