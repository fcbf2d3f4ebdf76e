"""The wrapper that runs a zoom strategy on any grounder."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from PIL import Image

from wmir.answers import Answer
from wmir.boxes import Box
from wmir.models.batching import split_into_batches
from wmir.models.grounder import Grounder
from wmir.models.model import Model
from wmir.models.wrappers import ModelWrapper
from wmir.settings import Zoom
from wmir.tasks.grounding.windows import FULL_IMAGE, crop_image
from wmir.tasks.grounding.zoom.search import ROUNDS, CropQuery, Search
from wmir.threads import map_in_threads

type Crop = tuple[int, Box]  # an image's index in the batch, and a window
type PendingSearches = dict[Crop, dict[str, list[Search]]]  # by the crop and the phrase that they wait for


class _ZoomInput(NamedTuple):
    """The image, from which crops are cut, and its preprocessed pixels."""

    image: Image.Image
    full_pixels: Any


class ZoomWrapper(ModelWrapper):
    """Answers in rounds. In each round, a crop is encoded once for all the queries that need it.

    Args:
        inner: `grounder` in its other wrappers.
        grounder: The model.
        zoom: The strategy.
        batch_size: The maximum number of crops in one batch. By default they fill the model's `batch_budget`.
        thread_count: The number of threads that preprocess crops.
    """

    def __init__(
        self, inner: Model[Any], grounder: Grounder, zoom: Zoom, batch_size: int | None, thread_count: int
    ) -> None:
        super().__init__(inner)
        self._grounder = grounder
        self._rounds = ROUNDS[zoom]
        self._batch_size = batch_size
        self._thread_count = thread_count
        self.preprocess = partial(_build_input, inner.preprocess)

    def answer(self, inputs: Sequence[_ZoomInput], prompts: Sequence[Sequence[str]]) -> list[list[Answer]]:
        searches = [
            [Search(phrase, image.size, self._grounder.presence_threshold) for phrase in image_prompts]
            for (image, _), image_prompts in zip(inputs, prompts, strict=True)
        ]
        first_round, *later_rounds = self._rounds
        self._answer_crops(inputs, _collect_queries(searches, first_round))
        locatable_searches = [
            [search for search in image_searches if self._grounder.can_locate(search.phrase)]
            for image_searches in searches
        ]
        for list_queries in later_rounds:
            self._answer_crops(inputs, _collect_queries(locatable_searches, list_queries))
        max_boxes = self._grounder.max_boxes
        return [[search.build_answer(max_boxes) for search in image_searches] for image_searches in searches]

    def _answer_crops(self, inputs: Sequence[_ZoomInput], pending: PendingSearches) -> None:
        def preprocess_crop(crop: Crop) -> Any:
            image_index, window = crop
            image, full_pixels = inputs[image_index]
            if window == FULL_IMAGE:
                return full_pixels
            return self._grounder.preprocess_crop(crop_image(image, window), full_pixels)

        costs = {crop: 1 if self._batch_size else self.estimate_cost(list(pending[crop])) for crop in pending}
        for crops in split_into_batches(costs, self._batch_size or self.batch_budget):
            pixels = list(map_in_threads(preprocess_crop, crops, self._thread_count))
            answers = self.inner.answer(pixels, [list(pending[crop]) for crop in crops])
            for crop, crop_answers in zip(crops, answers, strict=True):
                _, window = crop
                for (phrase, searches), answer in zip(pending[crop].items(), crop_answers, strict=True):
                    for search in searches:
                        search.answers[CropQuery(window, phrase)] = answer


def _build_input(preprocess: Callable[[Image.Image], Any], image: Image.Image) -> _ZoomInput:
    return _ZoomInput(image, preprocess(image))


def _collect_queries(
    searches: Sequence[Sequence[Search]], list_queries: Callable[[Search], list[CropQuery]]
) -> PendingSearches:
    pending: PendingSearches = {}
    for image_index, image_searches in enumerate(searches):
        for search in image_searches:
            for query in list_queries(search):
                if query not in search.answers:  # a crop of a tiny image may be the full image
                    searches_by_phrase = pending.setdefault((image_index, query.window), {})
                    searches_by_phrase.setdefault(query.phrase, []).append(search)
    return pending
