"""Reader for the study's layout: one `gen_<id>.json` per ProcTHOR home."""

import os
import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path

import pyarrow as pa

from wmir.data.grounding.home_table import HomeTableBuilder
from wmir.data.schema import ROWS_PER_TABLE
from wmir.data.values import read_json_object, report_read_errors
from wmir.errors import WmirError

HOME_FILE = re.compile(r"gen_(.+)\.json", re.IGNORECASE)


def find_homes(root: Path) -> list[str]:
    """Return every home's JSON at any depth, sorted and relative to `root`. A directory linked twice counts once."""

    def raise_error(error: OSError) -> None:
        raise error

    paths, visited = [], set()
    for directory, subdirectories, file_names in os.walk(root, onerror=raise_error, followlinks=True):
        real_path = os.path.realpath(directory)
        if real_path in visited:
            subdirectories.clear()
            continue
        visited.add(real_path)
        home_names = [name for name in file_names if HOME_FILE.fullmatch(name)]
        paths += [Path(directory, name).relative_to(root).as_posix() for name in home_names]
        ignored = {"__MACOSX", "images"} if home_names else {"__MACOSX"}
        subdirectories[:] = sorted(name for name in subdirectories if name not in ignored and name[0] != ".")
    return sorted(paths)


def read_homes(root: Path, file_hashes: Mapping[str, str], is_inclusive: bool) -> Iterator[pa.Table]:
    """Yield tables of complete homes.

    Args:
        root: The dataset's directory.
        file_hashes: The hash of each file from `find_homes`.
        is_inclusive: Whether `x2` and `y2` are the last pixel inside the object, as the files mean them.
            The study read them as edges.
    """
    environments = _name_environments(file_hashes)
    files_by_image: dict[str, str] = {}
    builder = HomeTableBuilder(is_inclusive)
    for file, file_hash in file_hashes.items():
        with report_read_errors(root / file):
            objects = read_json_object(root / file, "objects")["objects"]
            images = builder.add_home(objects, environments[file_hash], posixpath.dirname(file))
        for image in images:
            if files_by_image.setdefault(image, file) != file:
                raise WmirError(f"{files_by_image[image]} and {file} both annotate {image}; remove one from {root}")
        if len(builder) >= ROWS_PER_TABLE:
            yield builder.build_table()
            builder = HomeTableBuilder(is_inclusive)
    if len(builder):
        yield builder.build_table()


def _name_environments(file_hashes: Mapping[str, str]) -> dict[str, str]:
    """Return a name for each distinct hash. Copies of a home are one environment, so they cannot span two splits."""
    first_files = {file_hash: file for file, file_hash in reversed(list(file_hashes.items()))}
    home_ids = {file_hash: HOME_FILE.sub(r"\1", posixpath.basename(file)) for file_hash, file in first_files.items()}
    id_counts = Counter(home_ids.values())
    return {
        file_hash: home_id if id_counts[home_id] == 1 else posixpath.dirname(first_files[file_hash]) or home_id
        for file_hash, home_id in home_ids.items()
    }
