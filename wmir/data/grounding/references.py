"""The form in which a run stores its grounding targets: one row per object, with a list of its `queries`."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from wmir.answers import Query
from wmir.boxes import Box


class Crowd(NamedTuple):
    image: str
    prompt: str
    box: Box


def nest_targets(
    objects: pd.DataFrame,
    query_targets: pd.DataFrame,
    absent_prompts: Mapping[str, list[str]],
    lone_crowds: Sequence[Crowd],
) -> pd.DataFrame:
    """Return `objects` with their rows of `query_targets`, which is sorted by object.

    If there are `absent_prompts` or `lone_crowds`, each image's first object has those of the image.
    """
    first_images = objects["image"].mask(objects["image"].duplicated()) if absent_prompts or lone_crowds else []
    if absent_prompts:
        objects = objects.assign(absent_prompts=[absent_prompts.get(image, []) for image in first_images])
    if lone_crowds:
        crowds_by_image: dict[str, list[dict[str, object]]] = {}
        for image, prompt, box in lone_crowds:
            crowds_by_image.setdefault(image, []).append({"prompt": prompt, "box": list(box)})
        objects = objects.assign(lone_crowds=[crowds_by_image.get(image, []) for image in first_images])
    offsets = np.searchsorted(query_targets["object"], np.arange(len(objects) + 1))
    queries = pa.Table.from_pandas(query_targets.drop(columns="object"), preserve_index=False).to_struct_array()
    query_lists = pa.ListArray.from_arrays(offsets, queries.combine_chunks())
    return objects.assign(queries=pd.arrays.ArrowExtensionArray(query_lists))


def flatten_targets(references: pd.DataFrame) -> pd.DataFrame:
    """Return one row per query and object, as in `Benchmark.targets`, from the result of `nest_targets`."""
    query_lists = pa.array(references["queries"])
    object_indices = pc.list_parent_indices(query_lists).to_numpy()
    queries = pa.Table.from_struct_array(pc.list_flatten(query_lists)).to_pandas()
    objects = references.drop(columns=["queries", "absent_prompts", "lone_crowds"], errors="ignore")
    return objects.iloc[object_indices].reset_index(drop=True).join(queries)


def list_absent_queries(references: pd.DataFrame) -> dict[Query, str]:
    """Return the environment of each query for an absent object, from the result of `nest_targets`."""
    if "absent_prompts" not in references:
        return {}
    objects = references[["environment", "image", "absent_prompts"]].itertuples(index=False)
    return {Query(image, prompt): environment for environment, image, prompts in objects for prompt in prompts}


def list_lone_crowds(references: pd.DataFrame) -> list[Crowd]:
    """Return the `lone_crowds` in the result of `nest_targets`."""
    if "lone_crowds" not in references:
        return []
    objects = zip(references["image"].tolist(), references["lone_crowds"].tolist(), strict=True)
    return [Crowd(image, crowd["prompt"], tuple(crowd["box"])) for image, crowds in objects for crowd in crowds]
