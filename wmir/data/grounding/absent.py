"""Queries for entity types that an image does not contain."""

from collections.abc import Collection

import pandas as pd

from wmir.data.grounding.prompts import PromptBuilder
from wmir.data.schema import GroundingSource
from wmir.hashing import hash_keys


def find_absence_problem(source: GroundingSource, objects: pd.DataFrame) -> str:
    """Return why an entity type without an annotation in an image may still be in it, or "" if it cannot."""
    if not source.lists_every_object:
        return "this data lists only some of each image's objects"
    if objects["phrase"].ne("").any():
        return "this data has free phrases, and a phrase of one image may also describe an object in another"
    if source.is_federated():
        return "this data, like LVIS, checks each image for only some of its categories"
    return ""


def select_absent_prompts(
    objects: pd.DataFrame,
    images: Collection[str],
    entities: Collection[str],
    prompt_builder: PromptBuilder,
    count: int,
    seed: int,
) -> dict[str, list[str]]:
    """Return, for each of `images`, the prompts of `count` of the `entities` that it lacks, or of all that it lacks.

    `objects` are all that are annotated, including crowds and those that are filtered out or skipped. Every absent
    type is equally probable. A prompt that also denotes an object in the image, such as "seat", is never used.
    """
    targets = prompt_builder.build_query_targets(objects).join(objects["image"], on="object")
    present_prompts = targets["prompt"].str.casefold().groupby(targets["image"]).agg(set)
    present_entities = objects["entity"].str.casefold().groupby(objects["image"]).agg(set)
    words_by_entity = objects.drop_duplicates("entity").set_index("entity")["words"]
    candidates = [
        (entity, prompt.text)
        for entity in sorted(entities)
        for prompt in prompt_builder.list_prompts(entity, "", words_by_entity[entity])
        if prompt.is_preferred
    ]

    prompts_by_image = {}
    for image in images:
        entity_hashes = hash_keys([f"{image}#{entity}" for entity, _ in candidates], "absent", seed)
        prompt_hashes = hash_keys([f"{image}#{prompt}" for _, prompt in candidates], "absent word", seed)
        excluded_entities, excluded_prompts = set(present_entities[image]), set(present_prompts[image])
        prompts: list[str] = []
        for _, _, (entity, prompt) in sorted(zip(entity_hashes, prompt_hashes, candidates, strict=True)):
            if len(prompts) == count:
                break
            if entity.casefold() not in excluded_entities and prompt.casefold() not in excluded_prompts:
                prompts.append(prompt)
                excluded_entities.add(entity.casefold())
                excluded_prompts.add(prompt.casefold())
        if prompts:
            prompts_by_image[image] = sorted(prompts)
    return prompts_by_image
