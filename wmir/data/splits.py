"""Train, validation and test splits, by environment."""

import re
from collections.abc import Iterable
from pathlib import PurePath

import pandas as pd

from wmir.data.values import get_source_image, normalize_name
from wmir.errors import WmirError
from wmir.hashing import hash_keys

SPLITS = ("train", "validation", "test")
_HELD_OUT_PERCENT = 15
_SPLITS_BY_PREFIX = {"train": "train", "val": "validation", "dev": "validation", "test": "test"}
_SPLIT_WORD = re.compile(r"(?<![a-z])(?i:train(ing)?|val(id(ation)?)?|dev|test(ing)?)[A-Z]?\d*(?![a-z])")


def find_split(name: str) -> str:
    """Return the split for a name such as "Valid" or "testA", or "" for none."""
    return next((split for prefix, split in _SPLITS_BY_PREFIX.items() if name.lower().startswith(prefix)), "")


def parse_split(value: object) -> str:
    """Return `find_split` of a table's cell. Raise `ValueError` if it names none."""
    if split := find_split(normalize_name(value)):
        return split
    raise ValueError(f"split must be train, validation or test, not {str(value)[:40]!r}")


def find_path_split(path: PurePath) -> tuple[str, str]:
    """Return the split that the first such word in `path` names, and that word. Both are empty without one.

    >>> find_path_split(PurePath("annotations/instances_val2017.json")), find_path_split(PurePath("values/latest.csv"))
    (('validation', 'val2017'), ('', ''))
    """
    match = _SPLIT_WORD.search(path.as_posix())
    return (find_split(match[0]), match[0]) if match else ("", "")


def assign_splits(environments: Iterable[str], seed: int) -> dict[str, str]:
    """Return each environment's split: 70/15/15 in seeded hash order, and none empty from three environments on.

    A single environment is `train`. Of two, the second is `test`.
    """
    names = sorted(set(environments))
    order = hash_keys(names, "split", seed).argsort(kind="stable")
    held_out_count = max(1, (len(names) * _HELD_OUT_PERCENT + 50) // 100)
    validation_count = held_out_count if len(names) >= 3 else 0
    test_count = held_out_count if len(names) >= 2 else 0
    train_count = len(names) - validation_count - test_count
    splits = ["train"] * train_count + ["validation"] * validation_count + ["test"] * test_count
    return {names[index]: split for index, split in zip(order, splits, strict=True)}


def assign_row_splits(annotations: pd.DataFrame, root: str, seed: int) -> pd.Series:
    """Return each annotation's split: its `split` if the source at `root` has any, else that of `assign_splits`.

    Raise `WmirError` if an image or an environment could end up in two splits.
    """
    is_valid = annotations["problem"] == ""
    images = annotations.loc[is_valid, ["image", "environment"]].groupby("image", sort=False)
    if (environment_counts := images["environment"].nunique()).max() > 1:
        raise WmirError(f"{root} puts {environment_counts.idxmax()} in more than one environment")

    has_split = annotations["split"] != ""
    if not has_split.any():
        return annotations["environment"].map(assign_splits(annotations["environment"].unique(), seed))
    if not has_split.all():
        raise WmirError(f"{root} has a split for some rows, but not for {annotations['image'][has_split.idxmin()]}")
    if unknown_splits := set(annotations["split"].unique()) - set(SPLITS):
        raise WmirError(f"{root}: split must be train, validation or test, not {min(unknown_splits)[:40]!r}")
    if (split_counts := annotations[is_valid].groupby("environment")["split"].nunique()).max() > 1:
        raise WmirError(f"{root} puts {split_counts.idxmax()} in more than one split")
    return annotations["split"]


def get_environment_noun(annotations: pd.DataFrame, group_noun: str = "home") -> str:
    """Return "image" if every environment in `annotations` is one image, else `group_noun`."""
    pairs = annotations[["environment", "image"]].drop_duplicates().itertuples(index=False)
    are_images = all(environment in (image, get_source_image(image)) for environment, image in pairs)
    return "image" if are_images else group_noun
