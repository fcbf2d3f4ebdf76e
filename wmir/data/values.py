"""Helpers for readers: JSON files, and the names, numbers and paths inside annotations."""

import json
import math
import mmap
import posixpath
import re
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from wmir.data.limits import MAX_JSON_BYTES
from wmir.errors import WmirError, get_first_line

_EXTERNAL_PATH = re.compile(r"/|\.\.(/|$)|[A-Za-z]:")
_ROBOFLOW_SUFFIX = re.compile(r"\.rf\.[0-9A-Za-z]+\.\w+$")


@contextmanager
def report_read_errors(location: object) -> Iterator[None]:
    """Convert a `ValueError` to a `WmirError` that names `location`: a file, or a line of one."""
    try:
        yield
    except RecursionError:
        raise WmirError(f"cannot read {location}: it is nested too deeply") from None
    except ValueError as error:
        raise WmirError(f"cannot read {location}: {get_first_line(error)}") from error


def require_json_size(path: Path) -> None:
    if path.stat().st_size > MAX_JSON_BYTES:
        raise WmirError(f"{path} is larger than {MAX_JSON_BYTES / 1e9:g} GB, the limit for one JSON file; split it")


def contains_patterns(path: Path, patterns: Iterable[bytes]) -> bool:
    """Return whether the file's bytes match each of `patterns` somewhere. It is not read into memory."""
    if not path.is_file() or not path.stat().st_size:
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return all(re.search(pattern, content) for pattern in patterns)


def read_json_object(path: Path, *required_keys: str) -> dict[str, Any]:
    value = json.loads(path.read_bytes())
    for key in required_keys:
        if not isinstance(value, dict) or key not in value:
            raise ValueError(f'it has no "{key}"')
    return value


def parse_object_list(value: Any, description: str) -> list[dict[str, Any]]:
    """Return `value` as a list of JSON objects. None is an empty list."""
    if value is None:
        return []
    if not isinstance(value, list) or not {dict}.issuperset(map(type, value)):
        raise ValueError(f"the {description} are not a list of JSON objects")
    return value


def normalize_name(value: Any) -> str:
    """Return a text or an integer id in canonical form, or "" for any other value.

    >>> normalize_name(" coffee  cup"), normalize_name(7.0), normalize_name(None)
    ('coffee cup', '7', '')
    """
    if type(value) is int or (type(value) is float and value.is_integer()):
        return str(int(value))
    return unicodedata.normalize("NFC", " ".join(value.split())) if isinstance(value, str) else ""


def parse_four_numbers(value: Any) -> tuple[float, float, float, float] | None:
    """Return the numbers of a list or of its text, or None unless there are exactly four.

    >>> parse_four_numbers("[1, 2.5, 3e1, 4]"), parse_four_numbers("1 2 3 4"), parse_four_numbers("1,5 2 3")
    ((1.0, 2.5, 30.0, 4.0), (1.0, 2.0, 3.0, 4.0), None)
    """
    if isinstance(value, str):
        text = value.strip().strip("()[]")
        delimiter = next((character for character in ";," if character in text), None)
        value = text.split(delimiter)
    try:
        a, b, c, d = map(float, value if isinstance(value, list | tuple) else ())
    except TypeError, ValueError, OverflowError:
        return None
    return a, b, c, d


def parse_image_size(width: Any, height: Any) -> tuple[int, int] | None:
    """Return the size in pixels, or None if either value is not a valid length."""
    numbers = parse_four_numbers([width, height, 0, 0])
    if numbers and all(math.isfinite(side) and 1 <= side < 2**31 for side in numbers[:2]):
        return int(numbers[0]), int(numbers[1])
    return None


def remove_base_directory(path: str, base_directory: str | None) -> str:
    """Return `path` relative to `base_directory` if it is an absolute path into it. For None, return its file name."""
    path = path.strip().replace("\\", "/")
    if base_directory is None:
        return posixpath.basename(path)
    return path.removeprefix(f"{base_directory}/") if base_directory else path


def normalize_image_path(path: str, directory: str = "") -> tuple[str, str]:
    """Return `path`, from a file in `directory`, relative to the data's root, and its problem or ""."""
    path = path.strip().replace("\\", "/")
    path = posixpath.normpath(f"{directory}/{path}" if directory and path[:1] != "/" else path)
    if _EXTERNAL_PATH.match(path):
        return path, "image path leads outside the data directory"
    return path, "image path is not a file's name" if path == "." or "\0" in path else ""


def get_source_image(path: str) -> str:
    """Return a name that an image shares with its augmented copies in a Roboflow export. Any other path stays.

    >>> get_source_image("train/den_jpg.rf.6450e38950b8718b.jpg"), get_source_image("train/den.jpg")
    ('den_jpg', 'train/den.jpg')
    """
    source_name, suffix_count = _ROBOFLOW_SUFFIX.subn("", posixpath.basename(path))
    return source_name if suffix_count and source_name else path
