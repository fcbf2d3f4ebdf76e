"""The `keyword_relevance` family: Feng and Lapata's model, its ablations, and Lavrenko's relevance model."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any, ClassVar, Self

import numpy as np
import torch
from scipy.sparse import csr_array

from wmir.answers import Answer
from wmir.models.keywords.corpus import Corpus
from wmir.models.keywords.kernel import compute_log_likelihoods
from wmir.models.keywords.model import KeywordModel, build_answer, find_best_indices, rank_words
from wmir.models.keywords.regions import compute_region_features
from wmir.models.keywords.topics import TopicModel, fit_topics
from wmir.models.model import Datastore
from wmir.models.scratch import FittingData, TunedDatastore

type Parameters = dict[str, float]

_MIN_WORD_COUNT = 5
_MIN_VOCABULARY_SIZE = 100  # a small corpus keeps its rare words
_CANDIDATE_COUNT = 100
_GRIDS = {
    "beta": (0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000),
    "mu": (0.5, 5, 50, 500, 5000, 100_000),
    "alpha": (0, 0.25, 0.5, 0.75, 0.9, 1),
    "gamma": (0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1),
}
# The parameters that a variant fixes. With an infinite beta, every training image is equally likely.
_FIXED_PARAMETERS: dict[str, Parameters] = {
    "full": {},
    "no_document": {"alpha": 1},
    "no_topics": {"gamma": 0},
    "no_image": {"beta": np.inf},
    "lavrenko": {"alpha": 1, "gamma": 0},
}


class RelevanceModel(KeywordModel):
    """A word's score is the sum over the training items s of P(s|image) P(word|s). Topics then re-rank the best."""

    defaults: ClassVar[dict[str, Any]] = {"variant": "full"}
    variants = tuple(_FIXED_PARAMETERS)
    preprocess = staticmethod(compute_region_features)

    def fit_datastore(self, data: FittingData[str]) -> TunedDatastore:
        _, pixels, prompts, targets = zip(*data.examples, strict=True)
        fixed = _FIXED_PARAMETERS[str(self.settings.variant)]
        corpus = Corpus.count_words(targets, [""] * len(prompts) if self.settings.variant == "lavrenko" else prompts)
        frequent_ids = np.flatnonzero(corpus.caption_frequencies + corpus.documents.sum(0) >= _MIN_WORD_COUNT)
        if len(frequent_ids) >= _MIN_VOCABULARY_SIZE:
            corpus = corpus.select_words(frequent_ids)
        regions = torch.from_numpy(np.stack(pixels))
        tensors = corpus.to_tensors() | {"regions": regions}
        if "gamma" in fixed or not corpus.documents.nnz:
            fixed = fixed | {"gamma": 0}
        else:
            tensors["topics"] = torch.from_numpy(fit_topics(corpus.documents, data.seed))
        self._load_tensors(tensors)

        grids = {name: (fixed[name],) if name in fixed else grid for name, grid in _GRIDS.items()}
        score, parameters = self._tune_parameters(grids, data)
        tensors |= {name: torch.tensor(value, dtype=torch.float64) for name, value in parameters.items()}
        return TunedDatastore(tensors, {name: value for name, value in parameters.items() if name not in fixed}, score)

    def set_datastore(self, datastore: Datastore, previous: Self | None) -> None:
        self._load_tensors(datastore)
        self._parameters = {name: datastore[name].item() for name in _GRIDS}

    def annotate_images(self, pixels: Sequence[Any], prompts: Sequence[str]) -> list[Answer]:
        beta, mu, alpha, gamma = self._parameters.values()
        [weights] = self._compute_item_weights(pixels, [beta])
        [(_, scores)] = self._iterate_word_scores(weights, [mu], [alpha])
        return self._rank_words(scores, self._compute_topic_probabilities(prompts) if gamma else None, gamma)

    def _load_tensors(self, tensors: Datastore) -> None:
        self._corpus = Corpus.from_tensors(tensors)
        regions = tensors["regions"].to(self.device)
        deviations, self._mean = torch.std_mean(regions, (0, 1), correction=0)
        self._deviations = deviations.clamp(min=1e-4)
        self._regions = (regions - self._mean) / self._deviations
        lengths = self._corpus.documents.sum(1).clip(min=1)
        self._document_probabilities = csr_array(self._corpus.documents / lengths[:, None])
        self._topics = TopicModel(tensors["topics"].numpy()) if "topics" in tensors else None

    def _tune_parameters(
        self, grids: Mapping[str, Sequence[float]], data: FittingData[str]
    ) -> tuple[float, Parameters]:
        """Search beta, mu and alpha together, and then gamma for the best of each beta."""
        pixels, prompts = zip(*data.validation_queries, strict=True)
        topic_probabilities = self._compute_topic_probabilities(prompts)
        results = []
        for beta, weights in zip(grids["beta"], self._compute_item_weights(pixels, grids["beta"]), strict=True):
            parameters, scores = max(
                self._iterate_word_scores(weights, grids["mu"], grids["alpha"]),
                key=lambda result: data.compute_score(self._rank_words(result[1], None, 0)),
            )
            for gamma in grids["gamma"]:
                score = data.compute_score(self._rank_words(scores, topic_probabilities, gamma))
                results.append((score, {"beta": beta, **parameters, "gamma": gamma}))
        return max(results, key=lambda result: result[0])

    def _compute_item_weights(self, pixels: Sequence[np.ndarray], betas: Sequence[float]) -> np.ndarray:
        """Return P(s|image) in [betas, images, items]."""
        if np.isinf(betas[0]):
            return np.full((1, len(pixels), len(self._corpus)), 1 / len(self._corpus), np.float32)
        regions = (torch.from_numpy(np.stack(pixels)).to(self.device) - self._mean) / self._deviations
        return compute_log_likelihoods(regions, self._regions, betas).softmax(2).cpu().numpy()

    def _iterate_word_scores(
        self, weights: np.ndarray, mus: Sequence[float], alphas: Sequence[float]
    ) -> Iterator[tuple[Parameters, np.ndarray]]:
        """Yield the scores in [images, words] for each pair of parameters."""
        captions, frequencies = self._corpus.captions, self._corpus.caption_frequencies
        if self.settings.variant == "lavrenko":  # multinomial, with smoothing towards all captions
            for mu in mus:
                item_weights = weights / (mu + captions.sum(1))
                prior = mu * item_weights.sum(1, keepdims=True) * frequencies / frequencies.sum()
                yield {"mu": mu, "alpha": 1}, prior + item_weights @ captions
            return
        caption_term, document_term = weights @ captions, weights @ self._document_probabilities
        for mu, alpha in product(mus, alphas):
            caption_probabilities = (mu * caption_term + frequencies) / (mu + len(self._corpus))
            yield {"mu": mu, "alpha": alpha}, alpha * caption_probabilities + (1 - alpha) * document_term

    def _compute_topic_probabilities(self, prompts: Sequence[str]) -> np.ndarray | None:
        return self._topics.compute_word_probabilities(self._corpus.count_documents(prompts)) if self._topics else None

    def _rank_words(self, scores: np.ndarray, topic_probabilities: np.ndarray | None, gamma: float) -> list[Answer]:
        words = self._corpus.words
        if topic_probabilities is None:
            return [rank_words(words, row) for row in np.ascontiguousarray(scores)]
        answers = []
        for row, probabilities in zip(scores, topic_probabilities, strict=True):
            ids = np.sort(find_best_indices(row, _CANDIDATE_COUNT))
            combined = row[ids] ** (1 - gamma) * probabilities[ids] ** gamma
            answers.append(build_answer(words[index] for index in ids[np.argsort(-combined, kind="stable")]))
        return answers
