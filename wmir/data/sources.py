"""Recognizing the grounding format at `data.root`."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import get_args

import pyarrow as pa

from wmir.data.dataset import SAMPLE_ROOT
from wmir.data.grounding import study_csv
from wmir.data.grounding.coco import read_coco
from wmir.data.grounding.columns import MAPPABLE_COLUMNS
from wmir.data.grounding.discovery import (
    assign_file_splits,
    find_annotation_files,
    is_coco_file,
    list_image_directories,
    open_csv,
    select_image_directory,
)
from wmir.data.grounding.extraction import HUB_NAME, extract_hub_dataset, extract_parquet_files, has_embedded_images
from wmir.data.grounding.homes import HOME_FILE, find_homes, read_homes
from wmir.data.grounding.label_files import LabelFiles, find_label_files
from wmir.data.grounding.phrase_table import read_phrase_table, read_table_columns
from wmir.data.schema import SCHEMA, GroundingSource
from wmir.data.tables import NON_CSV_SUFFIXES, PARQUET_SUFFIXES, parse_column_option
from wmir.data.values import contains_patterns, get_source_image, require_json_size
from wmir.errors import WmirError
from wmir.hashing import hash_file, hash_json
from wmir.settings import SAMPLE, BoxFormat, DataSettings, ScoringProtocol

_UNSUPPORTED_SUFFIXES = (".xlsx", ".xls", ".ods", ".gz", ".zip")


def find_source(settings: DataSettings, protocol: ScoringProtocol | None = None) -> GroundingSource:
    """Return the source at `settings.root`. Without a `protocol`, the format's default applies."""
    root = SAMPLE_ROOT if settings.root in (None, SAMPLE) else Path(str(settings.root)).expanduser().absolute()
    if not root.exists():
        hub_name = HUB_NAME.fullmatch(str(settings.root))
        if not hub_name or Path(hub_name["name"]).parent.exists():
            raise WmirError(f"data.root {settings.root} does not exist")
        table_path = extract_hub_dataset(hub_name["name"], hub_name["split"])
        return _create_extracted_source(hub_name[0], table_path, settings, protocol)
    if root.is_file() and root.suffix.lower() in (".yaml", ".yml"):
        root = root.parent
    if root.is_dir() and (home_files := find_homes(root)):
        _require_no_table_options(settings, "a home's")
        if settings.images is not None:
            raise WmirError("data.images does not apply to homes, whose images are in each home's directory")
        return _create_homes_source(root, home_files, protocol or "instance")

    paths = [root]
    if root.is_dir():
        paths, other_paths, rejections = find_annotation_files(
            root, parse_column_option(settings.columns, MAPPABLE_COLUMNS)
        )
        if not paths and (label_files := find_label_files(root)):
            return _create_label_source(label_files, settings, protocol or "instance")
        paths = paths or other_paths
        if not paths:
            formats = "no homes (gen_<id>.json), no COCO JSON, no table of phrases, and no YOLO, VOC or LabelMe labels"
            raise WmirError(". ".join([f"no data in {root}: found {formats}", *rejections[:1]]))
    elif HOME_FILE.fullmatch(root.name):
        raise WmirError(f"{root} is a home's file; specify its directory, {root.parent}")
    elif not root.is_file():
        raise WmirError(f"data.root {settings.root} is neither a file nor a directory")

    splits_by_path = assign_file_splits(root, paths)
    if paths[0].suffix.lower() in PARQUET_SUFFIXES and has_embedded_images(paths[0]):
        return _create_extracted_source(str(root), extract_parquet_files(splits_by_path), settings, protocol)
    if len(paths) > 1:
        return _combine_file_sources(root, splits_by_path, settings, protocol)
    source = _create_file_source(root, paths[0], settings, protocol)
    if source.lists_every_object:
        source = replace(source, flattened=_create_file_source(root, paths[0], settings, protocol, source.cache_key))
    return source


def _create_homes_source(root: Path, home_files: list[str], protocol: ScoringProtocol) -> GroundingSource:
    file_hashes = {}
    for file in home_files:
        require_json_size(root / file)
        file_hashes[file] = hash_file(root / file)
    is_inclusive = protocol != "study"
    return GroundingSource(
        root=SAMPLE if root == SAMPLE_ROOT else str(root),
        image_directory=root,
        cache_key=hash_json(["homes", is_inclusive, file_hashes]),
        read_tables=partial(read_homes, root, file_hashes, is_inclusive),
        schema=SCHEMA,
        protocol=protocol,
    )


def _create_label_source(files: LabelFiles, settings: DataSettings, protocol: ScoringProtocol) -> GroundingSource:
    _require_no_table_options(settings, "YOLO's, VOC's and LabelMe's")
    if settings.images is not None:
        raise WmirError(f"data.images does not apply to files of labels, whose images must be under {files.root}")
    file_hashes = [(str(path.relative_to(files.root)), hash_file(path)) for path in files.images_by_file]
    return GroundingSource(
        root=str(files.root),
        image_directory=files.root,
        cache_key=hash_json(["labels", files.config, list(files.images_by_file.values()), file_hashes]),
        read_tables=files.read_tables,
        schema=SCHEMA,
        protocol=protocol,
    )


def _create_extracted_source(
    root: str, table_path: Path, settings: DataSettings, protocol: ScoringProtocol | None
) -> GroundingSource:
    if settings.images is not None:
        raise WmirError(f"data.images does not apply to {root}, which contains its images")
    try:
        read_table_columns(table_path, parse_column_option(settings.columns, MAPPABLE_COLUMNS))
        return replace(_create_file_source(table_path, table_path, settings, protocol), root=root)
    except WmirError as error:
        raise WmirError(str(error).replace(str(table_path), root)) from error


def _create_file_source(
    root: Path, path: Path, settings: DataSettings, protocol: ScoringProtocol | None, unflattened_key: str = ""
) -> GroundingSource:
    """With the `unflattened_key` of the same file, return its `GroundingSource.flattened`."""
    suffix, columns = path.suffix.lower(), parse_column_option(settings.columns, MAPPABLE_COLUMNS)
    image_directory, *other_directories = list_image_directories(root, path, settings.images)
    base_directory = None
    if not unflattened_key:
        base_directory = (image_directory if settings.images or root.is_file() else root).as_posix()
    if suffix in _UNSUPPORTED_SUFFIXES:
        raise WmirError(f"{path} is a workbook or an archive; specify a CSV, JSON Lines or Parquet file")
    if suffix == ".json":
        require_json_size(path)
    is_coco = is_coco_file(path)
    is_csv = suffix not in NON_CSV_SUFFIXES
    is_study_csv = is_csv and set(study_csv.REQUIRED_COLUMNS) <= set(open_csv(path, columns).header)
    read_tables: Callable[[], Iterator[pa.Table]]
    if is_coco:
        _require_no_table_options(settings, "a .json file is read as COCO's unless it is a list, and its")
        read_tables = partial(read_coco, path, base_directory, settings.crowds, settings.captions)
    elif is_study_csv:
        _require_no_table_options(settings, "the study's")
        if protocol == "instance":
            raise WmirError(f"{path} does not list each frame's other objects, so it needs --protocol study")
        read_tables = partial(study_csv.read_study_csv, path)
    elif settings.box_format:
        read_tables = partial(read_phrase_table, path, settings.box_format, base_directory, columns)
    else:
        box_formats = " or ".join(get_args(BoxFormat))
        raise WmirError(f"specify the format of the boxes in {path}, with --data.box_format {box_formats}")

    reader_options = [suffix, base_directory, settings.box_format, settings.crowds, settings.captions, columns]
    return GroundingSource(
        root=str(root),
        image_directory=image_directory,
        cache_key=hash_json([*reader_options, unflattened_key or hash_file(path)]),
        read_tables=read_tables,
        schema=SCHEMA,
        protocol=protocol or ("study" if is_study_csv else "instance"),
        other_image_directories=other_directories,
        lists_every_object=not is_study_csv,
        coco_path=path if is_coco else None,
        is_federated=lambda: suffix == ".json" and contains_patterns(path, [b'"neg_category_ids"']),
    )


def _combine_file_sources(
    root: Path, splits_by_path: Mapping[Path, str], settings: DataSettings, protocol: ScoringProtocol | None
) -> GroundingSource:
    """Return one source for the files of an export. Each file has its split and its directory of images."""
    sources = {path: _create_file_source(root, path, settings, protocol) for path in splits_by_path}
    first_source = next(iter(sources.values()))
    image_root = first_source.image_directory if settings.images else root
    directories = {
        path: [
            directory
            for directory in (source.image_directory, *source.other_image_directories)
            if directory.is_relative_to(image_root)
        ]
        for path, source in sources.items()
    }

    def read_tables() -> Iterator[pa.Table]:
        for path, source in sources.items():
            rows = pa.concat_tables([SCHEMA.empty_table(), *source.read_tables()]).to_pandas()
            if rows.empty:
                continue
            directory = select_image_directory(directories[path], rows.loc[rows["problem"] == "", "image"].unique())
            if directory is None:
                raise WmirError(f"cannot find the images of {path} under {image_root}")
            prefix = "".join(f"{part}/" for part in directory.relative_to(image_root).parts)
            has_environment = rows["environment"] != rows["image"].map(get_source_image)
            rows["image"] = prefix + rows["image"]
            if split := splits_by_path[path]:
                rows["environment"] = rows["environment"].where(has_environment, rows["image"])
                rows["split"] = split
            yield pa.Table.from_pandas(rows, SCHEMA, preserve_index=False)

    parts = [(str(path.relative_to(root)), source.cache_key) for path, source in sources.items()]
    return replace(
        first_source,
        image_directory=image_root,
        cache_key=hash_json([parts, [list(map(str, candidates)) for candidates in directories.values()]]),
        read_tables=read_tables,
        other_image_directories=(),
        coco_path=None,
    )


def _require_no_table_options(settings: DataSettings, format_description: str) -> None:
    if settings.box_format:
        raise WmirError(f"data.box_format is for a table of phrases; {format_description} boxes have one format")
    if settings.columns:
        raise WmirError("data.columns is for a table of phrases, which this data is not")
