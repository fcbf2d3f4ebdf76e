"""The `keyword_baseline` family: tf-idf, the title, and the most frequent caption words. None reads the image."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np

from wmir.answers import Answer
from wmir.data.keywords.documents import split_prompt
from wmir.data.keywords.words import list_keywords
from wmir.models.keywords.corpus import Corpus, count_lemmas
from wmir.models.keywords.model import KeywordModel, build_answer, rank_words
from wmir.models.model import Datastore
from wmir.models.scratch import FittingData, TunedDatastore


class KeywordBaseline(KeywordModel):
    defaults: ClassVar[dict[str, Any]] = {"variant": "tfidf"}
    variants = ("tfidf", "title", "frequent")
    preprocess = staticmethod(lambda image: None)

    def fit_datastore(self, data: FittingData[str]) -> TunedDatastore:
        _, _, prompts, targets = zip(*data.examples, strict=True)
        self._corpus = Corpus.count_words(targets, prompts)
        answers = self.annotate_images(*zip(*data.validation_queries, strict=True))
        return TunedDatastore(self._corpus.to_tensors(), {}, data.compute_score(answers))

    def set_datastore(self, datastore: Datastore, previous: Self | None) -> None:
        self._corpus = Corpus.from_tensors(datastore)

    def annotate_images(self, pixels: Sequence[Any], prompts: Sequence[str]) -> list[Answer]:
        if self.settings.variant == "frequent":
            corpus = self._corpus.select_words(np.flatnonzero(self._corpus.caption_frequencies))
            return [rank_words(corpus.words, corpus.caption_frequencies)] * len(prompts)
        if self.settings.variant == "title":
            return [build_answer(list_keywords(split_prompt(prompt)[0])) for prompt in prompts]
        return list(map(self._rank_by_tfidf, prompts))

    def _rank_by_tfidf(self, prompt: str) -> Answer:
        corpus, counts = self._corpus, count_lemmas(prompt)
        words, scores = sorted(counts), []
        for word in words:
            frequency = corpus.document_frequencies[corpus.word_ids[word]] if word in corpus.word_ids else 0
            scores.append(counts[word] * math.log(len(corpus) / (1 + frequency)))
        return rank_words(words, np.array(scores))
