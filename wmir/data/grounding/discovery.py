"""Finding the files of annotations in a directory, and the directory of each one's images."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from wmir.data.csv_file import CsvFile
from wmir.data.grounding import study_csv
from wmir.data.grounding.columns import list_header_layouts
from wmir.data.grounding.phrase_table import read_table_columns
from wmir.data.splits import find_path_split
from wmir.data.tables import NON_CSV_SUFFIXES
from wmir.data.values import contains_patterns
from wmir.errors import WmirError

_RUN_TABLES = ("answers.jsonl", "objects.parquet")
_PROBE_IMAGE_COUNT = 20
_CSV_HINT = "a line above the rows must name the columns, and --data.columns maps other names to wmir's"


class Candidates(NamedTuple):
    """The files of annotations in a directory.

    Attributes:
        paths: COCO files, the study's CSVs, and tables with the columns `image` and `phrase`.
        other_paths: JSON lists and tables with other columns. Tools write such files beside a dataset too.
        rejections: Why each further table is none of those.
    """

    paths: list[Path]
    other_paths: list[Path]
    rejections: list[str]


def find_annotation_files(root: Path, columns: Mapping[str, str]) -> Candidates:
    """Return the candidates in `root` and in its immediate subdirectories."""
    candidates = Candidates([], [], [])
    for path in (path for pattern in ("[!.]*", "[!._]*/[!.]*") for path in sorted(root.glob(pattern))):
        is_run_file = path.parent.name == "journal" or (
            path.name in _RUN_TABLES and (path.parent / "run.json").exists()
        )
        if path.suffix.lower() in (".csv", ".tsv", *NON_CSV_SUFFIXES) and path.is_file() and not is_run_file:
            try:
                _add_candidate(candidates, path, columns)
            except (WmirError, OSError) as error:
                candidates.rejections.append(str(error))
    detection_paths = [path for path in candidates.paths if not path.name.startswith("person_keypoints_")]
    return candidates._replace(paths=detection_paths or candidates.paths)


def assign_file_splits(root: Path, paths: Sequence[Path]) -> dict[Path, str]:
    """Return the split that each file's path names, or "" for all if they are of one split.

    Raise `WmirError` unless the files are the parts of one dataset: one file, or its shards, for each split.
    """
    matches = {path: find_path_split(path.relative_to(root)) for path in paths}
    groups = {(split, name if "-of-" in path.stem else path) for path, (split, name) in matches.items()}
    splits = {split for split, _ in groups}
    if len(paths) > 1 and ("" in splits or len(groups) > len(splits) or len({path.suffix for path in paths}) > 1):
        names = ", ".join(str(path.relative_to(root)) for path in paths[:5])
        raise WmirError(f"{root} has several files of annotations ({names}); specify one of them as data.root")
    return {path: split if len(splits) > 1 else "" for path, (split, _) in matches.items()}


def is_coco_file(path: Path) -> bool:
    """Return whether `path` is a JSON file other than a list, which is a table."""
    return path.suffix.lower() == ".json" and not contains_patterns(path, [rb"\A[\s\0\xef\xbb\xbf\xfe\xff]*\["])


def open_csv(path: Path, columns: Mapping[str, str]) -> CsvFile:
    layouts = [*list_header_layouts(columns), study_csv.REQUIRED_COLUMNS]
    return CsvFile.find_header(path, layouts, f"a table of phrases ({_CSV_HINT}), nor one of the study's row CSVs")


def list_image_directories(root: Path, annotation_path: Path, images: str | None) -> list[Path]:
    """Return the directory `images` or, without it, the conventional ones that exist near `annotation_path`."""
    if images:
        if not (directory := Path(images).expanduser().absolute()).is_dir():
            raise WmirError(f"data.images {images} is not a directory")
        return [directory]
    split = annotation_path.stem.rpartition("_")[2].strip(".") or "images"  # val2017 for instances_val2017.json
    names = ("images", f"images/{split}", split, "data")
    parents = annotation_path.parent, root if root.is_dir() else root.parent
    candidates = [parent / name for parent in parents for name in ("", *names)]
    if annotation_path.parent.name == "annotations":
        candidates += [annotation_path.parents[1] / name for name in names]
    return [directory for directory in dict.fromkeys(candidates) if directory.is_dir()]


def select_image_directory(directories: Sequence[Path], images: Sequence[str]) -> Path | None:
    """Return the one of `directories` with the most of the first `images`, or None if none has any."""
    probes = images[:_PROBE_IMAGE_COUNT]
    counts = {directory: sum(os.path.isfile(directory / image) for image in probes) for directory in directories}
    return max(counts, key=counts.__getitem__) if any(counts.values()) else None


def _add_candidate(candidates: Candidates, path: Path, overrides: Mapping[str, str]) -> None:
    """Raise `WmirError` for a table without the necessary columns."""
    if is_coco_file(path):
        if contains_patterns(path, [b'"annotations"', b'"categories"']):
            candidates.paths.append(path)
        return
    header = [] if path.suffix.lower() in NON_CSV_SUFFIXES else open_csv(path, overrides).header
    if "match" in header:  # a run's results
        return
    if set(study_csv.REQUIRED_COLUMNS) <= set(header):
        candidates.paths.append(path)
    elif columns := read_table_columns(path, overrides):
        has_standard_names = all(columns.values.get(name) == name for name in ("image", "phrase"))
        is_standard = has_standard_names and path.suffix.lower() != ".json"
        (candidates.paths if is_standard else candidates.other_paths).append(path)
