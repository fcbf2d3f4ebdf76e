"""Readers for NLVR and CLEVR, in the layouts in which they are published."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa

from wmir.data.dataset import Source
from wmir.data.leakage import LEAKAGE_KEY
from wmir.data.questions.rows import build_row
from wmir.data.splits import SPLITS, find_split
from wmir.data.table_source import build_tables, hold_out_validation
from wmir.data.tables import Header, Row, read_json_rows
from wmir.data.values import (
    contains_patterns,
    normalize_name,
    parse_object_list,
    read_json_object,
    report_read_errors,
    require_json_size,
)
from wmir.errors import WmirError
from wmir.hashing import hash_file, hash_json

NLVR_EXAMPLE = "example"  # the column that only NLVR has

_NLVR_PARTS = ("train", "dev", "test")
_NLVR_KEYS = ("sentence", "identifier", "directory", "label")
_BOX_ORDER_COUNT = 6
_CLEVR_FILE = re.compile(r"CLEVR_(\w+)_questions\.json")
_CLEVR_TYPES = {
    "count": "count",
    "exist": "exist",
    "equal_integer|less_than|greater_than": "compare numbers",
    "query_.+": "query attribute",
    "equal_.+": "compare attribute",
}


def find_published_source(path: Path, image_directory: Path | None, split_seed: int) -> Source | None:
    """Return the source for a directory of either dataset, for one of its splits or for one of its files, else None."""
    read_file: Callable[[Path], Iterator[Row]]
    image_names: set[str] = set()
    if files := _find_nlvr_files(path):
        root = path if path.is_dir() else path.parent
        image_directory = image_directory or root
        for file in files.values():
            images = (image_directory / file.parent.relative_to(root)).glob("images/*/*.png")
            image_names.update(image.relative_to(image_directory).as_posix() for image in images)
        read_file = partial(_read_nlvr, root=root, image_names=image_names)
    elif files := _find_clevr_files(path):
        image_directory = image_directory or (path if path.is_dir() else path.parent.parent)
        read_file = _read_clevr
    else:
        return None
    file_hashes = [(file.relative_to(path).as_posix(), file.name, hash_file(file)) for file in files.values()]
    return Source(
        root=str(path),
        image_directory=image_directory,
        cache_key=hash_json([file_hashes, sorted(image_names), split_seed]),
        read_tables=partial(_read_parts, files, read_file, split_seed),
    )


def _find_nlvr_files(path: Path) -> dict[str, Path]:
    """Return the files by split."""
    candidates = [path]
    if path.is_dir():
        candidates = [directory / f"{part}.json" for part in _NLVR_PARTS for directory in (path, path / part)]
    patterns = [f'"{key}"'.encode() for key in _NLVR_KEYS]
    named_files = (file for file in candidates if file.stem in _NLVR_PARTS and file.suffix == ".json")
    return {find_split(file.stem): file for file in named_files if contains_patterns(file, patterns)}


def _find_clevr_files(path: Path) -> dict[str, Path]:
    """Return the files by split. In a directory, the test file is left out, because it has no answers."""
    if not path.is_dir():
        match = _CLEVR_FILE.fullmatch(path.name)
        return {find_split(match[1]): path} if match else {}
    files: dict[str, Path] = {}
    for file in sorted(path.glob("questions/*.json")):
        match = _CLEVR_FILE.fullmatch(file.name)
        if match and (split := find_split(match[1])) in ("train", "validation"):
            if split in files:
                raise WmirError(f"{path} has both {files[split].name} and {file.name}; specify one as --data.root")
            files[split] = file
    return files


def _read_parts(files: Mapping[str, Path], read_file: Callable[[Path], Iterator[Row]], seed: int) -> Iterator[pa.Table]:
    """The last published split is the test. A lone training split is divided like any table."""
    last_split = max(files, key=lambda split: SPLITS.index(split or "train"))
    rows = []
    for split, file in files.items():
        if split == last_split:
            split = "" if split in ("", "train") else "test"
        with report_read_errors(file):
            if not (file_rows := [row | {"split": split} for row in read_file(file)]):
                raise ValueError("it has no row")
        rows += file_rows
    hold_out_validation(rows, seed)
    return build_tables(rows)


def _read_nlvr(path: Path, root: Path, image_names: Collection[str]) -> Iterator[Row]:
    """Yield a row for each box order that has an image. The examples of one sentence are an environment."""
    image_directory = (path.parent.relative_to(root) / "images").as_posix()

    def parse_example(_: Header, record: Row) -> list[Row]:
        _require_keys(record, _NLVR_KEYS)
        example = f"{path.stem}-{normalize_name(record['identifier'])}"
        stem = f"{image_directory}/{normalize_name(record['directory'])}/{example}"
        images = [f"{stem}-{order}.png" for order in range(_BOX_ORDER_COUNT)]
        columns = {"environment": example.rpartition("-")[0], NLVR_EXAMPLE: example}
        columns[LEAKAGE_KEY] = normalize_name(record["sentence"])
        existing_images = [image for image in images if image in image_names] or images[:1]
        return [
            build_row(image, record["sentence"], record["label"], "statement", **columns) for image in existing_images
        ]

    return chain.from_iterable(read_json_rows(path, parse_example, is_list=False))


def _read_clevr(path: Path) -> Iterator[Row]:
    require_json_size(path)
    for record in parse_object_list(read_json_object(path, "questions")["questions"], "questions"):
        _require_keys(record, ("split", "image_filename", "question", "answer"))
        image = f"images/{record['split']}/{record['image_filename']}"
        program = parse_object_list(record.get("program"), "steps of a program")
        function = str(program[-1].get("function")) if program else ""
        question_type = next((name for pattern, name in _CLEVR_TYPES.items() if re.fullmatch(pattern, function)), None)
        yield build_row(image, record["question"], record["answer"], question_type, environment=image)


def _require_keys(record: Mapping[str, Any], keys: Collection[str]) -> None:
    if missing := [key for key in keys if key not in record]:
        raise ValueError(f'a record has no "{missing[0]}"')
