"""Caching a frozen vision encoder's features, so that later epochs and validations need not run it."""

from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from itertools import batched
from pathlib import Path

import torch
from huggingface_hub import cached_assets_path
from safetensors import SafetensorError
from safetensors.torch import load, save
from xxhash import xxh3_128_intdigest

from wmir.hashing import hash_json

type ImageKey = tuple[torch.Size, tuple[int, ...]]

_HASH_WORDS = 2


class FeatureCache:
    """Wraps a model's `vision_encoder`. Features are stored in main memory, up to `max_bytes`.

    The encoder runs outside autocast and, on a CPU, on one image at a time. Features then depend neither on their
    batch nor on when they were first needed, so a resumed run computes exactly what it had cached.

    With a `version` of the encoder, they are also stored in the `assets` directory of the Hugging Face cache.
    """

    def __init__(
        self, encoder: Callable[[torch.Tensor], torch.Tensor], max_bytes: float, version: str | None = None
    ) -> None:
        self._version = version
        self._encoder = encoder
        self._free_bytes = max_bytes
        self._features: dict[ImageKey, torch.Tensor] = {}

    def __call__(self, pixels: torch.Tensor) -> torch.Tensor:
        keys = _compute_keys(pixels)
        features = {key: self._features[key].to(pixels.device) for key in keys if key in self._features}
        missing_indices = {key: index for index, key in enumerate(keys) if key not in features}
        new_features = {key: value for key in missing_indices if (value := self._read_file(key)) is not None}
        uncomputed_keys = [key for key in missing_indices if key not in new_features]
        for batch_keys in batched(uncomputed_keys, 1 if pixels.is_cpu else len(pixels), strict=False):
            with torch.no_grad(), torch.autocast(pixels.device.type, enabled=False):
                computed = self._encoder(pixels[[missing_indices[key] for key in batch_keys]])
            for key, value in zip(batch_keys, computed.split(1), strict=True):
                new_features[key] = value
                self._write_file(key, value)
        for key, value in new_features.items():
            features[key] = value.to(pixels.device)
            if value.nbytes <= self._free_bytes:
                self._free_bytes -= value.nbytes
                self._features[key] = value.cpu()
        return torch.cat([features[key] for key in keys])

    def _read_file(self, key: ImageKey) -> torch.Tensor | None:
        """A file that is still being written, or that a crash truncated, counts as missing."""
        with suppress(OSError, SafetensorError):
            return load(self._get_path(key).read_bytes())["features"] if self._version else None
        return None

    def _write_file(self, key: ImageKey, features: torch.Tensor) -> None:
        if self._version:
            with suppress(OSError):  # a full or read-only cache only costs time
                self._get_path(key).write_bytes(save({"features": features.cpu().contiguous()}))

    def _get_path(self, key: ImageKey) -> Path:
        return cached_assets_path("wmir", "features", str(self._version)) / f"{hash_json(key)}.safetensors"


def _compute_keys(pixels: torch.Tensor) -> list[ImageKey]:
    """Hash each image on its device. A GPU takes random linear combinations of its 16-bit words or bytes."""
    words = pixels.contiguous().flatten(1)
    if words.is_cpu:
        return [(pixels.shape[1:], (xxh3_128_intdigest(image.data),)) for image in words.view(torch.uint8).numpy()]
    if words[0].nbytes % 2 == 0:
        words = words.view(torch.int16)
    multipliers = _get_multipliers(words.shape[1], words.device)
    hashes = torch.stack([(image_words * multipliers).sum(1) for image_words in words])
    return [(pixels.shape[1:], tuple(image_hash)) for image_hash in hashes.tolist()]


@lru_cache(maxsize=4)
def _get_multipliers(word_count: int, device: torch.device) -> torch.Tensor:
    generator = torch.Generator().manual_seed(0)
    return torch.randint(2**62, (_HASH_WORDS, word_count), generator=generator).to(device)
