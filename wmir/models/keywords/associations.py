"""What the training items say about a new one: word statistics, neighbours' captions and a predicted caption."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from wmir.models.keywords.corpus import Corpus

_RIDGE_PENALTY = 2.0
_PRIOR_DOCUMENTS = 3  # the weight of the mean in a word's rate
_MAX_LANDMARKS = 1000
_KERNEL_WIDTH = 0.5
_TITLE_WEIGHT = 0.5


class Embeddings(NamedTuple):
    """Centred unit vectors, of one item or of several."""

    image: np.ndarray
    document: np.ndarray
    title: np.ndarray

    def concatenate(self) -> np.ndarray:
        return np.hstack([self.image, self.document, _TITLE_WEIGHT * self.title])


def normalize_rows(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-9)


class Associations:
    """Regressions and statistics of a training `corpus`, with the centred embeddings of its images, titles and words.

    A word's statistics have one further entry, at the index -1, for a word that the corpus lacks.

    Attributes:
        idf: Each word's inverse document frequency.
        word_statistics: [words, 3]: how often captions have it, overall, if their document does, and if it does not.
        rate_direction: The direction of the word embeddings along which a document's word is more often in its caption.
        mean_caption: The mean embedding of the captions.
    """

    def __init__(self, corpus: Corpus, images: np.ndarray, titles: np.ndarray, words: np.ndarray) -> None:
        self.corpus = corpus
        shared = corpus.captions * corpus.documents.sign()
        self._further_words = csr_array(corpus.captions - shared)  # those of a caption that its document lacks
        in_captions, in_documents, in_both = (
            np.append(counts, [0])
            for counts in (corpus.caption_frequencies, corpus.document_frequencies, shared.sum(0))
        )
        mean_rate = (in_both.sum() + 1) / (in_documents.sum() + 2)
        self.idf = np.log((len(corpus) + 1) / (in_documents + 0.5)).astype(np.float32)
        rates = (in_both + _PRIOR_DOCUMENTS * mean_rate) / (in_documents + _PRIOR_DOCUMENTS)
        further_rates = (in_captions - in_both + 0.5) / (len(corpus) - in_documents + 1)
        self.word_statistics = np.log(np.stack([(in_captions + 1) / len(corpus), rates, further_rates], 1))
        scales = np.sqrt(in_documents / (in_documents + _PRIOR_DOCUMENTS))[:-1].astype(np.float32)
        residuals = (in_both / in_documents.clip(min=1) - mean_rate)[:-1]
        self.rate_direction = _fit_ridge(words * scales[:, None], residuals * scales)

        weights = corpus.documents.copy()
        weights.data = 1 + np.log(weights.data)
        weights = csr_array(weights * self.idf[:-1])
        self._document_weights = csr_array(weights / np.sqrt((weights * weights).sum(1)).clip(min=1e-9)[:, None])
        self._items = Embeddings(images, normalize_rows(weights @ words), titles)
        captions = normalize_rows((corpus.captions * self.idf[:-1]) @ words)
        self.mean_caption = captions.mean(0)
        captions -= self.mean_caption
        self._image_regression = _fit_ridge(images, captions)
        self._joint_regression = _fit_ridge(self._items.concatenate(), captions)
        # Nystrom's approximation of a kernel ridge regression, whose cost is linear in the items.
        self._landmarks = images[:: -(-len(images) // _MAX_LANDMARKS)]
        features = self._compute_kernel(images).astype(np.float64)
        gram = features.T @ features + self._compute_kernel(self._landmarks) + 1e-4 * np.eye(len(self._landmarks))
        self._kernel_regression = np.linalg.solve(gram, features.T @ captions).astype(np.float32)

    def predict_captions(self, item: Embeddings) -> np.ndarray:
        """Return three estimates of its caption's embedding: two from the image, and one from everything."""
        linear, kernel = item.image @ self._image_regression, self._compute_kernel(item.image) @ self._kernel_regression
        return np.stack([linear, kernel, item.concatenate() @ self._joint_regression])

    def compute_votes(self, item: Embeddings, word_weights: np.ndarray) -> np.ndarray:
        """Return [words + 1, 6]: each word's frequency in the captions of similar items, for six kinds of similarity.

        `word_weights` is the item's document as a unit vector of tf-idf weights.
        """
        by_words = self._document_weights @ word_weights
        by_document, by_image = self._items.document @ item.document, self._items.image @ item.image
        by_both = by_document + by_image
        # Each divisor is a temperature.
        logits = np.stack(
            [by_words / 0.04, by_both / 0.12, by_document / 0.1, by_image / 0.06, by_image / 0.15, by_both / 0.2]
        )
        weights = np.exp(logits - logits.max(1, keepdims=True))
        weights /= weights.sum(1, keepdims=True)
        votes = np.hstack([self.corpus.captions.T @ weights[:-1].T, self._further_words.T @ weights[-1:].T])
        return np.pad(votes, ((0, 1), (0, 0)))

    def _compute_kernel(self, images: np.ndarray) -> np.ndarray:
        return np.exp((images @ self._landmarks.T - 1) / _KERNEL_WIDTH)


def _fit_ridge(inputs: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    gram = inputs.T @ inputs + _RIDGE_PENALTY * np.eye(inputs.shape[1])
    return np.linalg.solve(gram, inputs.T @ outputs).astype(np.float32)
