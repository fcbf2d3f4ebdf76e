"""The grounding dataset: from a source and settings to the rows that a run scores."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from wmir.boxes import EDGES
from wmir.data.dataset import Dataset
from wmir.data.grounding.absent import find_absence_problem, select_absent_prompts
from wmir.data.grounding.filters import apply_filters
from wmir.data.grounding.objects import check_object_images, load_objects
from wmir.data.grounding.prompts import PromptBuilder
from wmir.data.grounding.references import Crowd, nest_targets
from wmir.data.leakage import find_seen_environments
from wmir.data.schema import GroundingSource, find_first_occurrences
from wmir.data.selection import (
    build_row_keys,
    exclude_environments,
    require_few_queries,
    require_few_skipped,
    sample_rows,
)
from wmir.data.sources import find_source
from wmir.errors import WmirError
from wmir.hashing import hash_json
from wmir.settings import DataSettings, ScoringProtocol

OBJECT_COLUMNS = [
    *("environment", "split", "room", "image", "drawn_image", "entity", "phrase", "parent", "words"),
    *EDGES,
    *("area", "cut"),
]
_IGNORED_COLUMNS = ("crowds", "skipped_count")
_BOXES_FOR_AP = 100
_BOXES_PER_CROWD = 100  # that may precede a query's objects; COCO scores as many per image


@dataclass(frozen=True, kw_only=True)
class Benchmark(Dataset):
    """Its `annotations` are every object of each selected image, in `OBJECT_COLUMNS`.

    Attributes:
        query_targets: One row per query and object that the query denotes: `object` (an index into `annotations`),
            `prompt`, `word`, and `scored`, which is true for the dataset's rows. Where the data has any, also the
            query's `crowds`, as a list of boxes, and its `skipped_count` of further objects without a valid box.
        crowd_count: The number of crowd regions in the selected images.
        absent_prompts: By image, further prompts that denote none of its objects. They have no rows.
        lone_crowds: If it is exhaustive, the crowds of types that have no single object in their image. Those types are
            queried too, for the AP alone.
        is_exhaustive: Whether each image is queried for every entity type by name, and all its objects are scored.
        is_complete: Whether no image of the source is left out by a split, a limit or a checkpoint.
    """

    source: GroundingSource
    query_targets: pd.DataFrame
    crowd_count: int
    absent_prompts: dict[str, list[str]]
    lone_crowds: list[Crowd]
    is_exhaustive: bool
    is_complete: bool

    @property
    def targets(self) -> pd.DataFrame:
        """`query_targets` with each object's columns, as `GroundingMetric` takes them."""
        return self.query_targets.join(self.annotations, on="object")

    @property
    def rows(self) -> pd.DataFrame:
        """The targets that are scored."""
        return self.targets[self.query_targets["scored"]].reset_index(drop=True)

    def queries(self) -> dict[str, dict[str, int]]:
        queries = super().queries()
        for image, prompts in self.absent_prompts.items():
            queries[image] |= dict.fromkeys(prompts, 0)
        for image, prompt, _ in self.lone_crowds:
            queries[image][prompt] = 0
        return queries

    def build_references(self) -> pd.DataFrame:
        return nest_targets(self.annotations, self.query_targets, self.absent_prompts, self.lone_crowds)

    def get_answer_size(self) -> int:
        size = int((self._query_counts["objects"] + _BOXES_PER_CROWD * self._query_counts["crowds"]).max())
        return max(size, _BOXES_FOR_AP) if self.is_exhaustive else size

    def count_capped_rows(self, max_boxes: int) -> int:
        """Return the number of rows that even a perfect answer of `max_boxes` boxes leaves without a box."""
        matchable_counts = self._query_counts[["objects", "rows"]].min(axis=1)
        return int((matchable_counts - max_boxes).clip(lower=0).sum())

    def load_source_annotations(self) -> pd.DataFrame:
        return load_objects(self.source, split_seed=0).objects.query("problem == ''")

    @cached_property
    def _query_counts(self) -> pd.DataFrame:
        """Each query's number of `objects`, the scored `rows` among them, and whether it also denotes `crowds`."""
        targets = self.targets
        counts = pd.DataFrame(
            {
                "objects": find_first_occurrences(targets) == np.arange(len(targets)),
                "rows": targets["scored"],
                "skipped": targets.get("skipped_count", 0),
                "crowds": targets["crowds"].map(bool) if "crowds" in targets else False,
            }
        )
        queries = counts.groupby([targets["image"], targets["prompt"]])
        totals = queries.agg({"objects": "sum", "rows": "sum", "skipped": "max", "crowds": "max"})
        return totals.assign(objects=totals["objects"] + totals.pop("skipped"))


def load_benchmark(
    settings: DataSettings, protocol: ScoringProtocol | None = None, excluded_image_hashes: Collection[str] = ()
) -> Benchmark:
    """Read, split, build prompts, filter and sample, then skip the rows that cannot be scored.

    An environment is left out if one of its images has a hash in `excluded_image_hashes`.
    """
    prompt_builder = PromptBuilder(settings.prompt, settings.fallback)
    source, objects, crowds = load_objects(find_source(settings, protocol), settings.split_seed)
    all_objects = objects
    word_seed = settings.seed if settings.words == "one" else None
    targets = prompt_builder.build_query_targets(objects, word_seed).join(objects["image"], on="object")

    rows = targets[targets["scored"] & apply_filters(objects, settings)[targets["object"]]]
    if rows.empty:
        raise WmirError("no row passes data.split, data.children, data.entities and data.min_size together")
    excluded_environments = []
    if excluded_image_hashes:
        environments = objects["environment"][rows["object"]]
        candidates = objects[_is_in(objects["environment"], environments) & (objects["problem"] == "")]
        excluded_environments = find_seen_environments(candidates, source.image_directory, excluded_image_hashes)
        rows = rows[exclude_environments(environments, excluded_environments)]
    if settings.limit and len(rows) > settings.limit:
        row_keys = rows["object"].map(build_row_keys(objects)) + "#" + rows["word"]
        sample = sample_rows(rows["image"], row_keys, settings.limit, settings.sample_by, settings.seed)
        rows = rows[rows.index.isin(sample)]
    require_few_queries(rows)

    objects, images = check_object_images(objects[_is_in(objects["image"], rows["image"])], source)
    is_skipped = rows["object"].isin(objects.index[objects["problem"] != ""])
    skipped = objects.loc[rows.loc[is_skipped, "object"], ["environment", "image", "entity", "problem"]]
    require_few_skipped(skipped, len(rows), source, settings.max_skipped, ". `wmir inspect` lists them all")
    rows = rows[~is_skipped]

    targets = _add_ignored_objects(targets, objects, crowds, prompt_builder)
    targets["scored"] = targets.index.isin(rows.index)
    objects = objects.loc[_is_in(objects["image"], rows["image"]) & (objects["problem"] == ""), OBJECT_COLUMNS]
    query_targets = _select_query_targets(targets, objects)
    images = images.loc[objects["image"].unique()]
    fingerprint = _compute_fingerprint(objects, query_targets, images)
    absent_prompts, is_exhaustive = {}, False
    if settings.absent:
        if problem := find_absence_problem(source, all_objects):
            raise WmirError(f"data.absent needs every object of each entity type to be annotated, but {problem}")
        entities = all_objects["entity"][apply_filters(all_objects, DataSettings(entities=settings.entities))]
        annotated_objects = pd.concat([all_objects, crowds], ignore_index=True)
        entity_names = set(entities) - {""}
        count = len(entity_names) if settings.absent == "all" else settings.absent
        absent_prompts = select_absent_prompts(
            annotated_objects, images.index, entity_names, prompt_builder, count, settings.seed
        )
        scored_objects = objects.iloc[query_targets.loc[query_targets["scored"], "object"]]
        is_exhaustive = (
            count >= len(entity_names) - 1
            and not settings.entities  # images without those types are not queried
            and settings.prompt in (None, "entity", "{entity}")
            and len(scored_objects) == objects["entity"].isin(entity_names).sum()
        )
        fingerprint = hash_json([fingerprint, absent_prompts])
    return Benchmark(
        source=source,
        annotations=objects.reset_index(drop=True),
        skipped=skipped.reset_index(drop=True),
        excluded_environments=excluded_environments,
        images=images[["digest", "width", "height"]],
        fingerprint=fingerprint,
        absent_prompts=absent_prompts,
        lone_crowds=_list_lone_crowds(crowds, objects) if is_exhaustive else [],
        is_exhaustive=is_exhaustive,
        is_complete=settings.split in (None, "all") and not settings.limit and not excluded_environments,
        query_targets=query_targets,
        crowd_count=int(_is_in(crowds["image"], objects["image"]).sum()),
    )


def _add_ignored_objects(
    targets: pd.DataFrame, objects: pd.DataFrame, crowds: pd.DataFrame, prompt_builder: PromptBuilder
) -> pd.DataFrame:
    """Add what each query also denotes, but cannot be scored on: `crowds` and a `skipped_count`."""
    is_skipped = targets["object"].isin(objects.index[objects["problem"] != ""])
    if is_skipped.any():
        skipped_counts = is_skipped.groupby([targets["image"], targets["prompt"]]).transform("sum")
        targets = targets.assign(skipped_count=skipped_counts)
    if len(crowds):
        boxes_by_query: dict[tuple[str, str], list[list[float]]] = {}
        for image, entity, phrase, *box in crowds[["image", "entity", "phrase", *EDGES]].to_numpy().tolist():
            for prompt, _, _ in prompt_builder.list_prompts(phrase or entity, "", ()):
                boxes_by_query.setdefault((image, prompt), []).append(box)
        queries = zip(targets["image"].tolist(), targets["prompt"].tolist(), strict=True)
        crowd_boxes = [boxes_by_query.get(query, []) for query in queries]
        targets = targets.assign(crowds=pd.Series(crowd_boxes, targets.index, object))
    return targets


def _list_lone_crowds(crowds: pd.DataFrame, objects: pd.DataFrame) -> list[Crowd]:
    queries = set(zip(objects["image"].tolist(), objects["entity"].tolist(), strict=True))
    regions = crowds.loc[_is_in(crowds["image"], objects["image"]), ["image", "entity", *EDGES]].to_numpy().tolist()
    return [Crowd(image, entity, tuple(box)) for image, entity, *box in regions if (image, entity) not in queries]


def _select_query_targets(targets: pd.DataFrame, objects: pd.DataFrame) -> pd.DataFrame:
    """Return the `targets` among `objects` whose query has a scored row, with `object` renumbered from 0."""
    targets = targets[targets["object"].isin(objects.index)]
    targets = targets[targets.groupby(["image", "prompt"])["scored"].transform("any")]
    ignored_columns = [column for column in _IGNORED_COLUMNS if column in targets and targets[column].map(bool).any()]
    targets = targets.assign(object=objects.index.get_indexer(targets["object"]))
    return targets[["object", "prompt", "word", "scored", *ignored_columns]].reset_index(drop=True)


def _compute_fingerprint(objects: pd.DataFrame, query_targets: pd.DataFrame, images: pd.DataFrame) -> str:
    # Format version 1 may have answers for high-depth images that were decoded in another way.
    image_versions = images["digest"].mask(images["has_high_depth"], images["digest"] + ":scaled")
    object_hashes = [
        hash_json(objects[column].tolist()) for column in ("environment", "image", "entity", "parent", *EDGES)
    ]
    target_hashes = [hash_json(query_targets[column].tolist()) for column in query_targets]
    return hash_json([object_hashes, target_hashes, image_versions.tolist()])


def _is_in(texts: pd.Series, candidates: pd.Series) -> np.ndarray:
    """Return `texts.isin(candidates)`, which would convert each candidate in Python."""
    return pd.Index(candidates.unique()).get_indexer(texts) >= 0
