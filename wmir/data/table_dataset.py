"""The dataset of a task whose annotations are its rows: one table with an image and a prompt in each."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import pandas as pd

from wmir.data.dataset import Dataset, Source
from wmir.data.images import check_images
from wmir.data.leakage import find_seen_environments
from wmir.data.selection import (
    build_row_keys,
    exclude_environments,
    require_few_queries,
    require_few_skipped,
    sample_rows,
    select_split,
)
from wmir.data.splits import assign_row_splits
from wmir.data.values import normalize_image_path
from wmir.errors import WmirError
from wmir.hashing import hash_json
from wmir.settings import DataSettings
lazy from wmir.data.builder import load_annotations

_REQUIRED_COLUMNS = ("image", "prompt")


@dataclass(frozen=True, kw_only=True)
class TableDataset(Dataset):
    """Its `images` are the files in all of `file_columns`."""

    group_noun = "environment"
    file_columns: ClassVar[list[str]] = ["image"]

    @classmethod
    def check_files(cls, directory: Path, rows: pd.DataFrame) -> tuple[pd.DataFrame, pd.Series]:
        """Return `check_images` for the files of `rows`, and each row's problem or ""."""
        images = check_images(directory, rows["image"].unique().tolist())
        return images, rows["image"].map(images["problem"])

    def load_source_annotations(self) -> pd.DataFrame:
        return _load_rows(self.source).query("problem == ''")


def load_table_dataset(
    source: Source,
    settings: DataSettings,
    excluded_image_hashes: Collection[str],
    dataset_class: type[TableDataset] = TableDataset,
) -> TableDataset:
    """Read, split and sample the rows of `source`, then skip those whose image is unusable.

    Its tables have the string columns `image` and `prompt`, and optionally `environment`, `split` and `problem`.
    """
    rows = _load_rows(source)
    rows["split"] = assign_row_splits(rows, source.root, settings.split_seed)
    rows = rows[select_split(rows, settings.split)]
    excluded = find_seen_environments(rows.query("problem == ''"), source.image_directory, excluded_image_hashes)
    rows = rows[exclude_environments(rows["environment"], excluded)]
    if settings.limit:
        sample = sample_rows(rows["image"], build_row_keys(rows), settings.limit, settings.sample_by, settings.seed)
        rows = rows[rows.index.isin(sample)]
    require_few_queries(rows)

    images, problems = dataset_class.check_files(source.image_directory, rows.query("problem == ''"))
    rows["problem"] = rows["problem"].mask(rows["problem"] == "", problems)
    is_valid = rows["problem"] == ""
    skipped = rows.loc[~is_valid, ["environment", "image", "prompt", "problem"]].reset_index(drop=True)
    require_few_skipped(skipped, len(rows), source, settings.max_skipped)

    rows = rows[is_valid].drop(columns="problem").reset_index(drop=True)
    files = pd.unique(rows[dataset_class.file_columns].to_numpy().ravel())
    images = images.loc[files, ["digest", "width", "height", "has_high_depth"]]
    content = rows.drop(columns="split").to_json(orient="split", double_precision=15)
    return dataset_class(
        source=source,
        annotations=rows,
        skipped=skipped,
        excluded_environments=excluded,
        images=images,
        fingerprint=hash_json([content, images["digest"].tolist()]),
    )


def _load_rows(source: Source) -> pd.DataFrame:
    """Return the rows with every optional column. Without an `environment`, each image is a separate one."""
    rows = load_annotations(source)
    for column in _REQUIRED_COLUMNS:
        if column not in rows or rows[column].dtype != "str" or rows[column].isna().any():
            raise WmirError(f"{source.root} needs a text in the column {column} of every row")
    paths = pd.DataFrame(map(normalize_image_path, rows["image"]), columns=["image", "problem"])
    rows["image"] = paths["image"]
    defaults = {"environment": rows["image"], "split": "", "problem": ""}
    for column, default in defaults.items():
        rows[column] = rows[column].astype("str").replace("", None).fillna(default) if column in rows else default
    rows["problem"] = rows["problem"].mask(rows["problem"] == "", paths["problem"])
    return rows
