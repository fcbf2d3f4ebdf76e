"""Content hashes, for cache keys, fingerprints and seeded orders."""

import hashlib
import inspect
import json
import uuid
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import xxhash


def hash_json(value: object) -> str:
    """Return a hash of a JSON-serializable `value`."""
    return hash_bytes(json.dumps(value, sort_keys=True).encode())


def hash_bytes(content: bytes) -> str:
    """Return the `hash_file` of a file with this `content`."""
    return xxhash.xxh3_128_hexdigest(content)


def hash_file(path: Path) -> str:
    """Return a hash of the bytes at `path`."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()


def hash_source_file(user_class: type) -> str:
    """Return a hash of the file that defines `user_class`, so that an edit invalidates stored results.

    A class without a file, as in a notebook, gets a random value.
    """
    try:
        return hash_file(Path(inspect.getfile(user_class)))
    except OSError, TypeError:
        return uuid.uuid4().hex


def hash_keys(keys: Iterable[str], purpose: str, seed: int) -> np.ndarray:
    """Return one pseudo-random uint64 per key, which depends neither on the other keys nor on their order.

    Values for different `purpose`s are independent under the same `seed`.
    """
    hashes = (xxhash.xxh3_64_intdigest(f"{purpose}:{seed}:{key}".encode()) for key in keys)
    return np.fromiter(hashes, np.uint64)
