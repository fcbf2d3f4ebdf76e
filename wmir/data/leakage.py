"""Recognizing environments by the content of their images, whatever their names."""

from collections.abc import Callable, Collection, Set
from pathlib import Path

import numpy as np
import pandas as pd

from wmir.boxes import EDGES
from wmir.data.images import UNREADABLE_ERRORS
from wmir.hashing import hash_file, hash_json
from wmir.threads import map_in_chunks
lazy from wmir.data.perceptual import compute_perceptual_hash, find_copies

# An optional column, with one value per environment, for a dataset that repeats simple images by design.
# An image then counts as seen only if it has the same bytes and the same value.
LEAKAGE_KEY = "leakage_key"
# An optional column, with the hash of an input such as a document, or "". It counts as a further image's byte hash.
CONTENT_HASH = "content_hash"

_PERCEPTUAL_PREFIX = "p:"
_VALIDATION_PREFIX = "v:"  # before a second copy of the byte hash of an image that only validation has used


def compute_image_hashes(annotations: pd.DataFrame, image_directory: Path) -> set[str]:
    """Return the byte hash and the perceptual hash of each readable image in `annotations`."""
    byte_hashes = _compute_byte_hashes(annotations, image_directory)
    if LEAKAGE_KEY in annotations:
        return set(byte_hashes)
    perceptual_hashes = _hash_images(compute_perceptual_hash, annotations, image_directory)
    return {*byte_hashes, *(_PERCEPTUAL_PREFIX + value for value in perceptual_hashes)}


def find_seen_environments(annotations: pd.DataFrame, image_directory: Path, seen_hashes: Collection[str]) -> list[str]:
    """Return the environments with an image, or a copy of one, whose `compute_image_hashes` are in `seen_hashes`."""
    if not seen_hashes:
        return []
    byte_hashes = _compute_byte_hashes(annotations, image_directory)
    environments = set(byte_hashes.index[byte_hashes.isin(seen_hashes)])
    known_hashes = [
        value.removeprefix(_PERCEPTUAL_PREFIX) for value in seen_hashes if value.startswith(_PERCEPTUAL_PREFIX)
    ]
    if known_hashes and LEAKAGE_KEY not in annotations:
        remaining = annotations[~annotations["environment"].isin(environments)]
        hashes = _hash_images(compute_perceptual_hash, remaining, image_directory)
        environments.update(hashes.index[find_copies(hashes.tolist(), known_hashes)])
    return sorted(environments)


def merge_seen_hashes(inherited: Set[str], training_hashes: Set[str], validation_hashes: Set[str]) -> set[str]:
    """Return all three, with the further entries that `select_trained_hashes` reads."""
    inherited_hashes = {value for value in inherited if not value.startswith(_VALIDATION_PREFIX)}
    hashes = inherited_hashes | set(training_hashes) | set(validation_hashes)
    untrained_hashes = _select_byte_hashes(hashes) - set(training_hashes) - select_trained_hashes(inherited)
    return hashes | {_VALIDATION_PREFIX + value for value in untrained_hashes}


def select_trained_hashes(seen_hashes: Set[str]) -> set[str]:
    """Return the byte hashes of the images that training itself has used. A checkpoint of 0.2.0 does not tell."""
    validation_entries = {value for value in seen_hashes if value.startswith(_VALIDATION_PREFIX)}
    byte_hashes = _select_byte_hashes(seen_hashes) if validation_entries else set()
    return {value for value in byte_hashes if _VALIDATION_PREFIX + value not in validation_entries}


def _select_byte_hashes(hashes: Set[str]) -> set[str]:
    return {value for value in hashes if not value.startswith((_PERCEPTUAL_PREFIX, _VALIDATION_PREFIX))}


def _compute_byte_hashes(annotations: pd.DataFrame, image_directory: Path) -> pd.Series:
    hashes = _hash_images(_compute_byte_hash, annotations, image_directory)
    if CONTENT_HASH in annotations:
        content_hashes = annotations.set_index("environment")[CONTENT_HASH].astype(object)
        hashes = pd.concat([hashes, content_hashes[content_hashes != ""]])
    if LEAKAGE_KEY not in annotations:
        return hashes
    keys = hashes.index.map(annotations.groupby("environment")[LEAKAGE_KEY].first())
    return pd.Series([hash_json(pair)[:16] for pair in zip(hashes, keys, strict=True)], hashes.index, object)


def _compute_byte_hash(path: Path, boxes: np.ndarray) -> str | None:
    return hash_file(path)[:16] if path.is_file() else None


def _hash_images(
    compute_hash: Callable[[Path, np.ndarray], str | None], annotations: pd.DataFrame, image_directory: Path
) -> pd.Series:
    """Return the hash of each image that has one, indexed by environment. Annotations need not have boxes."""
    boxes = annotations.reindex(columns=EDGES).to_numpy(float)
    indices_by_image = annotations.groupby("image").indices

    def hash_image(image: str) -> str | None:
        try:
            return compute_hash(image_directory / image, boxes[indices_by_image[image]])
        except UNREADABLE_ERRORS:
            return None

    images = annotations[["environment", "image"]].drop_duplicates()
    hashes = map_in_chunks(hash_image, images["image"].tolist())
    return pd.Series(hashes, index=images["environment"], dtype=object).dropna()
