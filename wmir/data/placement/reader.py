"""Reader for a table of placements, and for BILA-caption's layout."""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path

import pyarrow as pa

from wmir.data.dataset import Source
from wmir.data.placement.words import split_caption
from wmir.data.splits import find_split
from wmir.data.table_source import build_tables, create_table_source, format_cell, hold_out_validation
from wmir.data.tables import Header, Row, read_json_rows
from wmir.data.values import normalize_image_path, report_read_errors
from wmir.errors import WmirError
from wmir.hashing import hash_file, hash_json
from wmir.settings import DataSettings

PLACEMENTS_FILE = "placements.jsonl"

_PATH_COLUMNS = ("image", "depth", "object_image", "object_depth")
_LABEL_COLUMNS = ("collision", "outcome", "obstacle")
_BILA_PATH_KEYS = ("image_rgb", "image_depth", "target_rgb", "target_depth")
_COLLISIONS = {"": "", "true": "true", "1": "true", "yes": "true", "false": "false", "0": "false", "no": "false"}
_DEFAULT_OUTCOMES = {"true": "collision", "false": "safe", "": "unlabelled"}
_MAX_CAPTION_WORDS = 200


def find_placement_source(settings: DataSettings, path: Path) -> Source:
    """Return the source at `path`. Raise `WmirError` if it is none."""
    if not path.exists():
        raise WmirError(f"data.root {settings.root} does not exist")
    if files := _find_bila_files(path):
        return _create_bila_source(settings, path, files)
    table_path = path / PLACEMENTS_FILE if path.is_dir() else path
    if not table_path.is_file():
        raise WmirError(
            f"{path} is not BILA-caption's directory, and has no {PLACEMENTS_FILE}, "
            "which `wmir render --with placements` writes"
        )
    required = (*_PATH_COLUMNS, "caption")
    return create_table_source(table_path, settings, required, _LABEL_COLUMNS, _build_rows, _PATH_COLUMNS)


def _build_rows(table_rows: Iterable[Row]) -> Iterator[Row]:
    """Join the rows of each placement. Raise `ValueError` if they differ in more than their caption."""
    placements: dict[tuple[str, str, str], tuple[Row, list[str]]] = {}
    depth_by_image: dict[str, str] = {}
    for cells in table_rows:
        row = _build_row(cells)
        first_row, captions = placements.setdefault((row["image"], row["prompt"], row["problem"]), (row, []))
        captions.append(" ".join(cells["caption"].split()))
        if row["problem"]:
            continue
        for image, depth in ((row["image"], row["depth"]), (row["prompt"], row["object_depth"])):
            if depth_by_image.setdefault(image, depth) != depth:
                raise ValueError(f"{image} has two depth images: {depth_by_image[image]} and {depth}")
        if columns := [column for column in row if row[column] != first_row[column]]:
            raise ValueError(f"the rows of {row['image']} with {row['prompt']} differ in {columns[0]}")
    for row, captions in placements.values():
        yield row | {"captions": "\n".join(captions)}


def _build_row(cells: Row) -> Row:
    collision = _COLLISIONS.get(cells["collision"].lower())
    if collision is None:
        raise ValueError(f"collision must be true or false, not {cells['collision'][:40]!r}, for {cells['image']}")
    paths, problems = {}, [cells["problem"]]
    for column in _PATH_COLUMNS:
        paths[column], problem = normalize_image_path(cells[column])
        problems.append(problem.replace("image", column, 1) if cells[column] else f"{column} is empty")
    if not 0 < len(split_caption(cells["caption"])) <= _MAX_CAPTION_WORDS:
        problems.append(f"caption does not have 1 to {_MAX_CAPTION_WORDS} words")
    return {
        "image": paths["image"],
        "depth": paths["depth"],
        "prompt": paths["object_image"],
        "object_depth": paths["object_depth"],
        "collision": collision,
        "outcome": cells["outcome"] or _DEFAULT_OUTCOMES[collision],
        "obstacle": cells["obstacle"],
        "environment": cells["environment"],
        "split": cells["split"],
        "problem": next(filter(None, problems), ""),
    }


def _find_bila_files(path: Path) -> dict[str, Path]:
    """Return the files by split. The dataset's code and its documentation differ in the directories' case."""
    files = sorted(path.glob("bilas/bilas_*_mecab.jsonl", case_sensitive=False))
    return {split: file for file in files if (split := find_split(file.name.split("_")[1]))}


def _create_bila_source(settings: DataSettings, path: Path, files: Mapping[str, Path]) -> Source:
    image_directory = next(path.glob("ponnet", case_sensitive=False), path / "Ponnet")

    def read_tables() -> Iterator[pa.Table]:
        cells: list[Row] = []
        with report_read_errors(path):
            for split, file in files.items():
                cells += read_json_rows(file, partial(_parse_bila_row, split), is_list=False)
            rows = list(_build_rows(cells))
            hold_out_validation(rows, settings.split_seed)
            yield from build_tables(rows)

    return Source(
        root=str(path),
        image_directory=Path(settings.images).expanduser().absolute() if settings.images else image_directory,
        cache_key=hash_json([{split: hash_file(file) for split, file in files.items()}, settings.split_seed]),
        read_tables=read_tables,
    )


def _parse_bila_row(split: str, header: Header, row: Row) -> Row:
    keys = *_BILA_PATH_KEYS, "parse_sentence"
    if missing_keys := [key for key in keys if key not in header]:
        raise ValueError(f"it has no {missing_keys[0]}")
    cells = dict(zip((*_PATH_COLUMNS, "caption"), (format_cell(row[key], key) for key in keys), strict=True))
    return dict.fromkeys((*_LABEL_COLUMNS, "environment", "problem"), "") | cells | {"split": split}
