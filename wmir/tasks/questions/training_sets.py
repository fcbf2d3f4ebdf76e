"""The training examples of a table of questions, of the web stage, and of NLVR."""

import math
from random import Random

import numpy as np
import pandas as pd

from wmir.data.dataset import Dataset
from wmir.data.questions import shapes
from wmir.data.questions.published import NLVR_EXAMPLE
from wmir.data.questions.statements import sample_statements
from wmir.data.questions.web import WebData
from wmir.data.questions.words import Label
from wmir.data.training_set import CachedTrainingSet, TrainingExample
from wmir.errors import WmirError
from wmir.settings import WebSettings

_CURRICULUM_PARTS = 3
_STATEMENTS_PER_SCENE = 16


class QuestionTrainingSet(CachedTrainingSet[Label]):
    """The images of `rows` in order, each with all its questions."""

    def __init__(self, dataset: Dataset, rows: pd.DataFrame, reverse_weight: float = 0) -> None:
        targets_by_image: dict[str, list[dict[str, Label]]] = {}
        for image, prompt, answer in rows[["image", "prompt", "answer"]].itertuples(index=False):
            targets_by_image.setdefault(image, [{}])[0][prompt] = Label(answer, reverse_weight)
        super().__init__([dataset], targets_by_image)


class WebTrainingSet(QuestionTrainingSet):
    """With a curriculum, each third of the stage adds the next third of the images."""

    def __init__(self, web_data: WebData, settings: WebSettings) -> None:
        ranks = {image: rank for rank, image in enumerate(web_data.images)}
        rows = web_data.dataset.rows.sort_values("image", key=lambda images: images.map(ranks), kind="stable")
        super().__init__(web_data.dataset, rows, settings.reverse_weight)
        self.notes = [web_data.note]
        self._part_count = _CURRICULUM_PARTS if settings.curriculum else 1

    def count_available_examples(self, progress: float) -> int:
        available_parts = min(int(progress * self._part_count) + 1, self._part_count)
        return math.ceil(len(self) * available_parts / self._part_count)


class NlvrTrainingSet(QuestionTrainingSet):
    """One image of each example, with its boxes in a random order. Generated scenes follow the real ones.

    Args:
        recolors: Whether to permute the colours.
        synthetic_ratio: The number of generated scenes in an epoch for each real one. None recurs.
    """

    has_repeating_inputs = False
    further_examples = "new synthetic ones per epoch"

    def __init__(self, dataset: Dataset, recolors: bool, synthetic_ratio: float) -> None:
        sizes = dataset.images[["width", "height"]]
        if (is_resized := (sizes != list(shapes.IMAGE_SIZE)).any(axis=1)).any():
            raise WmirError(f"NLVR's images have 400 by 100 pixels, but {is_resized.idxmax()} has another size")
        super().__init__(dataset, dataset.rows.sort_values("image").drop_duplicates(NLVR_EXAMPLE))
        self._recolors = recolors
        self._synthetic_count = round(synthetic_ratio * len(self.targets_by_image))

    def __len__(self) -> int:
        return super().__len__() + self._synthetic_count

    def load_example(self, index: int, random: np.random.Generator) -> TrainingExample[Label]:
        if index >= len(self.targets_by_image):
            scene, truths = sample_statements(Random(int(random.integers(2**63))), _STATEMENTS_PER_SCENE)
            targets = {statement: Label(str(is_true).lower()) for statement, is_true in truths.items()}
            return TrainingExample(shapes.draw_scene(scene), targets, len(targets))
        image, targets, row_count = super().load_example(index, random)
        colors = tuple(shapes.COLORS)
        if self._recolors:
            colors = tuple(random.permutation(colors).tolist())
        image = shapes.permute_image(image, random.permutation(3).tolist(), colors)
        targets = {shapes.replace_color_words(sentence, colors): label for sentence, label in targets.items()}
        return TrainingExample(image, targets, row_count)
