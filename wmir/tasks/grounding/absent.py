"""Training queries for objects that an image does not contain."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np
import pandas as pd

from wmir.answers import TargetsByPrompt
from wmir.data.grounding.prompts import PromptBuilder


class AbsentPromptSampler:
    """Draws training prompts that denote no object of an image.

    Prompts are drawn at their frequency in the training data, so that the prompt alone does not reveal the answer.

    Args:
        prompt_count: The number of prompts per draw.
        targets_by_image: Each training image's prompts with their targets.
        objects: All annotated objects, including those that are filtered out or skipped.
        prompt_builders: Those that built the prompts.
    """

    def __init__(
        self,
        prompt_count: int,
        targets_by_image: Mapping[str, Sequence[TargetsByPrompt]],
        objects: pd.DataFrame,
        prompt_builders: Iterable[PromptBuilder],
    ) -> None:
        frequencies = Counter(
            prompt for alternatives in targets_by_image.values() for targets in alternatives for prompt in targets
        )
        self._prompt_count = prompt_count
        self._prompts = sorted(frequencies)
        self._frequencies = np.array([frequencies[prompt] for prompt in self._prompts], dtype=float)

        prompt_indices = {prompt: index for index, prompt in enumerate(self._prompts)}
        self._present_indices: dict[str, list[int]] = {image: [] for image in targets_by_image}
        for prompt_builder in prompt_builders:
            query_targets = prompt_builder.build_query_targets(objects).join(objects["image"], on="object")
            for image, prompt in zip(query_targets["image"].tolist(), query_targets["prompt"].tolist(), strict=True):
                if image in targets_by_image and prompt in prompt_indices:
                    self._present_indices[image].append(prompt_indices[prompt])

    def remove_prompts(self, prompts: Collection[str]) -> None:
        self._frequencies[[prompt in prompts for prompt in self._prompts]] = 0

    def draw_prompts(self, image: str, random: np.random.Generator) -> list[str]:
        """Return `prompt_count` distinct prompts that are absent from `image`, or all of them if there are fewer."""
        weights = self._frequencies.copy()
        weights[self._present_indices[image]] = 0
        count = min(self._prompt_count, int(np.count_nonzero(weights)))
        if not count:
            return []
        indices = random.choice(len(weights), count, replace=False, p=weights / weights.sum())
        return [self._prompts[index] for index in indices]
