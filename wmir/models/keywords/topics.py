"""Latent Dirichlet allocation, by scikit-learn. A datastore holds only the topics' word counts."""

import numpy as np
from scipy.sparse import csr_array
from scipy.special import digamma
from sklearn.decomposition import LatentDirichletAllocation

_TOPIC_COUNT = 20
_ITERATION_COUNT = 20


def fit_topics(documents: csr_array, seed: int) -> np.ndarray:
    """Return the pseudo-counts in [topics, words]."""
    model = LatentDirichletAllocation(_TOPIC_COUNT, max_iter=_ITERATION_COUNT, random_state=seed)
    return model.fit(documents.astype(np.float64)).components_


class TopicModel:
    """The model whose `fit_topics` gave `components`."""

    def __init__(self, components: np.ndarray) -> None:
        totals = components.sum(1, keepdims=True)
        self._word_probabilities = components / totals
        self._model = LatentDirichletAllocation(len(components))
        self._model.components_ = components
        self._model.exp_dirichlet_component_ = np.exp(digamma(components) - digamma(totals))
        self._model.doc_topic_prior_ = 1 / len(components)
        self._model.n_features_in_ = components.shape[1]

    def compute_word_probabilities(self, documents: csr_array) -> np.ndarray:
        """Return the probability of each word under each document's topics."""
        return self._model.transform(documents.astype(np.float64)) @ self._word_probabilities
