"""Grouping images into batches by their cost."""

from collections.abc import Callable, Collection, Mapping, Sequence

_GOLDEN_RATIO = (5**0.5 - 1) / 2


def split_into_batches[T](costs: Mapping[T, int], budget: int) -> list[list[T]]:
    """Return the keys of `costs` in order, in batches whose total is at most `budget`, or that have one item."""
    batches: list[list[T]] = []
    remaining_budget = 0
    for item, cost in costs.items():
        if cost > remaining_budget or not batches:
            batches.append([])
            remaining_budget = budget
        batches[-1].append(item)
        remaining_budget -= cost
    return batches


def plan_batches(
    prompts_by_image: Mapping[str, Collection[str]], estimate_cost: Callable[[Sequence[str]], int], budget: int
) -> list[dict[str, list[str]]]:
    """Return batches of images with their prompts.

    Attention pads a batch to its longest sequence, so each batch has images of similar cost.
    """
    costs = {image: estimate_cost(list(prompts)) for image, prompts in prompts_by_image.items()}
    sorted_costs = dict(sorted(costs.items(), key=lambda item: -item[1]))
    batches = split_into_batches(sorted_costs, budget)
    if len(set(costs.values())) > 1:  # interleave the costs, so that the estimated remaining time is accurate
        order = sorted(range(len(batches)), key=lambda index: index * _GOLDEN_RATIO % 1)
        batches = [batches[index] for index in order]
    return [{image: list(prompts_by_image[image]) for image in images} for images in batches]
