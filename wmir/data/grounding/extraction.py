"""Tables that contain their images, as on the Hugging Face hub, converted once to image files and a plain table."""

import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
lazy import datasets

from wmir.data.splits import find_split
from wmir.errors import WmirError, get_first_line
from wmir.hashing import hash_bytes, hash_file, hash_json

HUB_NAME = re.compile(r"(?P<name>\w[\w.-]*/\w[\w.-]*)(:(?P<split>[\w.-]+))?")
TABLE_NAME = "table.parquet"

_LAYOUT_VERSION = 1
_BATCH_SIZE = 64
_SAFE_FILE_NAME = re.compile(r"\w[\w .-]{0,150}")


def has_embedded_images(path: Path) -> bool:
    """Return whether the Parquet file `path` has a column of encoded images."""
    with suppress(pa.ArrowException, OSError), path.open("rb") as file:
        return any(map(_is_image_field, pq.read_schema(file)))
    return False


def extract_parquet_files(splits_by_path: Mapping[Path, str]) -> Path:
    """Return the table for these files, whose rows get their file's split unless that is empty."""

    def read_rows() -> Iterator[dict[str, Any]]:
        for path, split in splits_by_path.items():
            with path.open("rb") as file, pq.ParquetFile(file) as parquet_file:
                yield from _convert_batches(parquet_file.schema_arrow, parquet_file.iter_batches(_BATCH_SIZE), split)

    key = hash_json([(hash_file(path), split) for path, split in splits_by_path.items()])
    try:
        return _write_extraction(key, read_rows())
    except (pa.ArrowException, OSError) as error:
        raise WmirError(
            f"cannot extract the images of {next(iter(splits_by_path))}: {get_first_line(error)}"
        ) from error


def extract_hub_dataset(name: str, split_name: str | None) -> Path:
    """Download a dataset, or one split of it, and return its table."""
    try:
        loaded = datasets.load_dataset(name, split=split_name)
    except Exception as error:  # `datasets` and the hub's client raise many types
        raise WmirError(
            f"data.root {name} does not exist, and cannot be loaded from the hub: {get_first_line(error)}"
        ) from error
    parts = {split_name: loaded} if split_name else dict(loaded)
    splits = [find_split(part_name) if len(parts) > 1 else "" for part_name in parts]
    if len(parts) > 1 and (not all(splits) or len(set(splits)) < len(splits)):
        raise WmirError(f"{name} has the splits {', '.join(parts)}; specify one, as in {name}:{next(iter(parts))}")

    def read_rows() -> Iterator[dict[str, Any]]:
        for part, split in zip(parts.values(), splits, strict=True):
            yield from _convert_batches(part.features.arrow_schema, part.data.to_batches(_BATCH_SIZE), split)

    return _write_extraction(hash_json([name, [part.cache_files for part in parts.values()], splits]), read_rows())


def _is_image_field(field: pa.Field) -> bool:
    if pa.types.is_struct(field.type):
        return field.type.get_field_index("bytes") >= 0
    return field.name == "image" and (pa.types.is_binary(field.type) or pa.types.is_large_binary(field.type))


def _convert_batches(schema: pa.Schema, batches: Iterable[pa.RecordBatch], split: str) -> Iterator[dict[str, Any]]:
    """Yield each row with its encoded `image` and its `file_name`, once for each of its `objects` if it lists any."""
    image_columns = [field.name for field in schema if _is_image_field(field)]
    if not image_columns or (len(image_columns) > 1 and "image" not in image_columns):
        raise WmirError(f"the dataset needs one column of images, but its columns are {', '.join(schema.names)}")
    image_column = "image" if "image" in image_columns else image_columns[0]
    features = datasets.Features.from_arrow_schema(schema)
    for batch in batches:
        for stored_row in batch.to_pylist():
            image = stored_row[image_column]
            image = image if isinstance(image, dict) else {"bytes": image}
            row = {
                key: _name_classes(features[key], value)
                for key, value in stored_row.items()
                if key not in image_columns
            }
            file_name = row.pop("file_name", None) or image.get("path")
            row |= {"image": image["bytes"], "file_name": file_name} | ({"split": split} if split else {})
            yield from (row | fields for fields in _list_objects(row.pop("objects", [{}])))


def _name_classes(feature: Any, value: Any) -> Any:
    """Return `value` with the name of each `ClassLabel` in place of its index."""
    if isinstance(feature, datasets.ClassLabel):
        return feature.names[value] if value is not None and 0 <= value < len(feature.names) else None
    if isinstance(feature, dict) and isinstance(value, dict):
        return {key: _name_classes(feature[key], item) for key, item in value.items()}
    if isinstance(value, list):
        return [_name_classes(getattr(feature, "feature", None), item) for item in value]
    return value


def _list_objects(objects: Any) -> Sequence[dict[str, Any]]:
    """The hub's detection datasets have a list of objects, or a list for each of their fields."""
    if isinstance(objects, dict):
        return [dict(zip(objects, values, strict=True)) for values in zip(*objects.values(), strict=True)]
    return objects or []


def _write_extraction(key: str, rows: Iterable[dict[str, Any]]) -> Path:
    """Return the table in the `datasets` cache. Its directory appears only when it is complete."""
    directory = Path(datasets.config.HF_DATASETS_CACHE, "wmir-images", f"{_LAYOUT_VERSION}-{key}")
    if directory.is_dir():
        return directory / TABLE_NAME
    directory.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=directory.parent, prefix=".") as temporary:
        staging_directory = Path(temporary, "data")
        staging_directory.mkdir()
        names_by_digest: dict[str, str] = {}
        table_rows = []
        for row in rows:
            content, file_name = row["image"] or b"", row.pop("file_name")
            digest = hash_bytes(content)
            if digest not in names_by_digest:
                names_by_digest[digest] = _write_image(staging_directory, content, file_name, digest)
            table_rows.append(row | {"image": names_by_digest[digest]})
        pq.write_table(pa.Table.from_pylist(table_rows), staging_directory / TABLE_NAME)
        with suppress(OSError):  # another process has written the same
            staging_directory.rename(directory)
    return directory / TABLE_NAME


def _write_image(directory: Path, content: bytes, file_name: Any, digest: str) -> str:
    """Return the image's name: its `file_name` if that is usable and still free, else its `digest`."""
    name = PureWindowsPath(file_name).name if isinstance(file_name, str) else ""
    if not _SAFE_FILE_NAME.fullmatch(name) or name == TABLE_NAME or (directory / name).exists():
        name = digest
    (directory / name).write_bytes(content)
    return name
