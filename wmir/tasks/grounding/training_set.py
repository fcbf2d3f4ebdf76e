"""Grounding's training examples: a mix of prompts, zoom's crops, absent objects and augmentation."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from wmir.answers import Target, TargetsByPrompt
from wmir.boxes import EDGES
from wmir.data.benchmark import Benchmark, load_benchmark
from wmir.data.grounding.absent import find_absence_problem
from wmir.data.grounding.objects import load_objects
from wmir.data.grounding.prompts import PromptBuilder, Template
from wmir.data.schema import find_first_occurrences
from wmir.data.training_set import TrainingExample, TrainingSet
from wmir.errors import WmirError
from wmir.phrases import mentions_left_or_right
from wmir.settings import DataSettings, FitSettings, Zoom
from wmir.tasks.grounding.absent import AbsentPromptSampler
from wmir.tasks.grounding.augmentation import Augmentation
from wmir.tasks.grounding.crops import crop_targets, limit_absent_prompts, list_training_windows
from wmir.tasks.grounding.windows import FULL_IMAGE, crop_image

_LAYOUT_NOTE = "Training neither mirrors nor crops these images, since that could change what a phrase denotes"


class GroundingTrainingSet(TrainingSet[list[Target]]):
    """An epoch has each full image, and each crop of it that the strategy `zoom` is trained on.

    Args:
        benchmarks: One per prompt of the mix. A repeated one is drawn more often.
        augmentation: Ignored, like the crops, if it could change what a prompt denotes.
        zoom: The strategy.
        seed: Selects the random crops.

    Attributes:
        absent_sampler: Adds prompts for absent objects to each example, if it is set.
    """

    absent_sampler: AbsentPromptSampler | None = None

    def __init__(self, benchmarks: Sequence[Benchmark], augmentation: Augmentation, zoom: Zoom, seed: int) -> None:
        labels = sorted({entity for benchmark in benchmarks for entity in benchmark.targets["entity"].unique()})
        super().__init__(benchmarks, collect_targets(benchmarks), labels)
        self.has_empty_targets = zoom != "none"
        if _depends_on_layout(benchmarks) and (zoom != "none" or augmentation != Augmentation()):
            self.notes = [_LAYOUT_NOTE]
            augmentation, zoom = Augmentation(), "none"
        self.has_repeating_inputs = augmentation.min_crop_side == 1
        self._augmentation = augmentation

        images = pd.concat([benchmark.images[["width", "height"]] for benchmark in benchmarks])
        sizes = {image: (width, height) for image, width, height in images.itertuples()}
        self._crops = [
            (image, window)
            for image, alternatives in self.targets_by_image.items()
            for window in list_training_windows(image, sizes[image], alternatives, zoom, seed)
        ]

    def __len__(self) -> int:
        return len(self._crops)

    def load_example(self, index: int, random: np.random.Generator) -> TrainingExample[list[Target]]:
        image_name, window = self._crops[index]
        image, targets, _ = self.draw_example(image_name, random)
        if self.absent_sampler:
            targets = targets | {prompt: [] for prompt in self.absent_sampler.draw_prompts(image_name, random)}
        if window != FULL_IMAGE and (cropped_targets := crop_targets(targets, window)):
            image = crop_image(image, window)
            targets = limit_absent_prompts(cropped_targets, random)
        image, targets = self._augmentation.augment_example(image, targets, random)
        # From left to right, so that a language model has one correct answer for three chairs.
        targets = {prompt: sorted(prompt_targets) for prompt, prompt_targets in targets.items()}
        return TrainingExample(image, targets, sum(map(len, targets.values())))

    def remove_prompts(self, prompts: Collection[str]) -> None:
        super().remove_prompts(prompts)
        self._crops = [(image, window) for image, window in self._crops if image in self.targets_by_image]
        if self.absent_sampler:
            self.absent_sampler.remove_prompts(prompts)


def load_grounding_training_set(data: DataSettings, fit: FitSettings, zoom: Zoom) -> GroundingTrainingSet:
    templates = [template.strip() for template in fit.prompts or [data.prompt or "entity"]]
    for template in templates:
        Template(template, "train.prompts")  # raises for an invalid one
    benchmarks_by_template = {
        template: load_benchmark(replace(data, prompt=template), "instance") for template in dict.fromkeys(templates)
    }
    benchmarks = [benchmarks_by_template[template] for template in templates]
    training_set = GroundingTrainingSet(benchmarks, Augmentation(fit.flip, fit.crop), zoom, fit.seed)
    if fit.absent:
        _, objects, crowds = load_objects(benchmarks[0].source, data.split_seed)
        if problem := find_absence_problem(benchmarks[0].source, objects):
            raise WmirError(f"train.absent needs every object of each entity type to be annotated, but {problem}")
        training_set.absent_sampler = AbsentPromptSampler(
            fit.absent,
            training_set.targets_by_image,
            pd.concat([objects, crowds], ignore_index=True),
            [PromptBuilder(template, data.fallback) for template in benchmarks_by_template],
        )
        training_set.has_empty_targets = True
    return training_set


def collect_targets(benchmarks: Iterable[Benchmark]) -> dict[str, list[TargetsByPrompt]]:
    """Return, for each image, one mapping per benchmark that has it. A prompt's targets are all that it denotes."""
    alternatives_by_image: dict[str, list[TargetsByPrompt]] = {}
    for benchmark in benchmarks:
        targets = benchmark.targets
        targets = targets[find_first_occurrences(targets) == np.arange(len(targets))]
        targets_by_image: dict[str, TargetsByPrompt] = {}
        for image, prompt, entity, *box in targets[["image", "prompt", "entity", *EDGES]].to_numpy().tolist():
            targets_by_image.setdefault(image, {}).setdefault(prompt, []).append(Target(tuple(box), entity))
        for image, image_targets in targets_by_image.items():
            alternatives_by_image.setdefault(image, []).append(image_targets)
    return dict(sorted(alternatives_by_image.items()))


def _depends_on_layout(benchmarks: Sequence[Benchmark]) -> bool:
    """Return whether mirroring or cropping could change what a prompt denotes, as for a user's phrases."""
    prompts = {prompt for benchmark in benchmarks for prompt in benchmark.query_targets["prompt"].unique()}
    return benchmarks[0].annotations["phrase"].ne("").any() or any(map(mentions_left_or_right, prompts))
