"""The steps by which any task selects its rows: split, exclusion of seen environments, sampling and limits."""

from collections.abc import Collection
from pathlib import Path

import numpy as np
import pandas as pd

from wmir.data.dataset import Source
from wmir.data.limits import MAX_QUERIES_PER_IMAGE
from wmir.errors import WmirError
from wmir.hashing import hash_keys


class EmptySplitError(WmirError):
    """The requested split has no environment."""


class AllExcludedError(WmirError):
    """Every selected environment has an image with an excluded hash."""


def select_split(annotations: pd.DataFrame, split: str | None) -> np.ndarray:
    """Return the mask of the annotations in `split`. None and "all" select every one."""
    if split in (None, "all"):
        return np.ones(len(annotations), bool)
    mask = (annotations["split"] == split).to_numpy()
    if not mask.any():
        environment_count = annotations["environment"].nunique()
        raise EmptySplitError(
            f"the {split} split is empty: none of the data's {environment_count} environment(s) is in it"
        )
    return mask


def exclude_environments(environments: pd.Series, excluded_environments: Collection[str]) -> np.ndarray:
    """Return the mask of the `environments` that remain. Raise `AllExcludedError` if none does."""
    mask = ~environments.isin(excluded_environments).to_numpy()
    if not mask.any():
        raise AllExcludedError(
            "the model was trained or validated on all these homes; --data.split all scores them anyway"
        )
    return mask


def build_row_keys(annotations: pd.DataFrame) -> pd.Series:
    """Return a key per annotation for seeded choices. It depends neither on other images nor on the order of files."""
    return annotations["image"] + "#" + annotations.groupby("image").cumcount().astype(str)


def sample_rows(images: pd.Series, row_keys: pd.Series, limit: int, sample_by: str, seed: int) -> pd.Index:
    """Return the index of at most `limit` rows. `images` and `row_keys` have one value per row."""
    row_hashes = hash_keys(row_keys.tolist(), "row", seed)
    if sample_by == "row":
        return images.index[row_hashes.argsort(kind="stable")[:limit]]
    # The rows form a circle in image order, and the sample starts anywhere on it, so every row is equally likely.
    image_codes, unique_images = pd.factorize(images)
    circle = np.lexsort([row_hashes, hash_keys(unique_images, "image", seed)[image_codes]])
    start = int(hash_keys(["start"], "circle", seed)[0]) % len(circle)
    return images.index[np.roll(circle, -start)[:limit]]


def require_few_queries(rows: pd.DataFrame) -> None:
    """Raise `WmirError` if an image has more than `MAX_QUERIES_PER_IMAGE` prompts."""
    prompt_counts = rows.groupby("image")["prompt"].nunique()
    if prompt_counts.max() > MAX_QUERIES_PER_IMAGE:
        raise WmirError(
            f"{prompt_counts.idxmax()} has {prompt_counts.max():,} prompts; "
            f"the limit is {MAX_QUERIES_PER_IMAGE} per image"
        )


def require_few_skipped(
    skipped: pd.DataFrame, row_count: int, source: Source, max_fraction: float, hint: str = ""
) -> None:
    """Raise `WmirError` if `skipped` has all of the `row_count` selected rows, or more than `max_fraction` of them."""
    if len(skipped) < row_count and len(skipped) <= max_fraction * row_count:
        return
    problem = skipped["problem"].mode()[0]
    example_path = source.image_directory / skipped.loc[skipped["problem"] == problem, "image"].iloc[0]
    cause = f"Mostly, the {problem}, as for {example_path}"
    if problem.startswith("image is missing") and (source.other_image_directories or Path(source.root).is_file()):
        cause += "; --data.images names the directory that image paths are relative to"
    if len(skipped) == row_count:
        raise WmirError(f"none of the {row_count:,} rows can be scored. {cause}")
    raise WmirError(
        f"{len(skipped):,} of the {row_count:,} rows cannot be scored, which is more than --data.max_skipped "
        f"{max_fraction:g} allows. {cause}{hint}"
    )
