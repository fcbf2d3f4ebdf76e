"""An item's candidate words, and the signals from which the ranker scores each."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.ndimage import uniform_filter1d

from wmir.data.keywords.documents import split_prompt
from wmir.data.keywords.words import WORD_CLASSES, Token, list_keywords, tag_text
from wmir.models.keywords.associations import Associations, Embeddings, normalize_rows
from wmir.models.keywords.corpus import count_lemmas
from wmir.models.keywords.model import find_best_indices

_NEIGHBOR_CANDIDATES = 60
_MIN_VOTE = 1e-4
_MAX_COMPARED_WORDS = 1000


class Candidates(NamedTuple):
    """The `words` in alphabetical order, and their `signals` in [words, signals]. NaN is a missing value."""

    words: list[str]
    signals: np.ndarray


def compute_candidates(
    associations: Associations,
    image: np.ndarray,
    title: np.ndarray,
    prompt: str,
    embed_words: Callable[[Sequence[str]], np.ndarray],
) -> Candidates:
    """Return the words of the prompt and of similar items' captions. `image` and `title` are embeddings."""
    corpus, counts_by_word = associations.corpus, count_lemmas(prompt)
    prompt_ids = np.array([corpus.word_ids.get(word, -1) for word in counts_by_word], int)
    prompt_counts = np.array(list(counts_by_word.values()), np.float32)
    prompt_weights = normalize_rows((1 + np.log(prompt_counts)) * associations.idf[prompt_ids])
    prompt_embeddings = embed_words(list(counts_by_word))
    item = Embeddings(image, normalize_rows(prompt_weights @ prompt_embeddings), title)
    word_weights = np.zeros(len(corpus.words) + 1, np.float32)
    word_weights[prompt_ids] = prompt_weights
    votes = associations.compute_votes(item, word_weights[:-1])
    totals = votes[:-1, :2].sum(1)
    neighbor_words = (corpus.words[index] for index in find_best_indices(totals, _NEIGHBOR_CANDIDATES) if totals[index])

    words = sorted({*counts_by_word, *neighbor_words})
    ids = np.array([corpus.word_ids.get(word, -1) for word in words])
    embeddings, idf = embed_words(words), associations.idf[ids]
    title_text, document = split_prompt(prompt)
    title_words = set(list_keywords(title_text))
    is_in_title = np.array([word in title_words for word in words])
    counts = np.array([counts_by_word[word] for word in words])
    weights = counts * idf / max((counts * idf).max(), 1e-9)
    predicted = associations.predict_captions(item)
    directions = np.vstack([predicted, item.document, title, associations.mean_caption, associations.rate_direction])
    similarities = embeddings @ directions.T
    relatedness = embeddings @ prompt_embeddings[:_MAX_COMPARED_WORDS].T
    relatedness[relatedness > 0.999] = 0  # a word's with itself
    item_signals: list[Any] = [
        counts.sum(),
        len(title_words),
        np.linalg.norm(predicted[1]),
        predicted[0] @ item.document,
    ]
    signals = [
        *(counts, weights, idf, is_in_title, list(map(len, words))),
        *(associations.word_statistics[ids], np.log(votes[ids] + _MIN_VOTE)),
        *(similarities, similarities[:, 0] - similarities[:, 0].mean()),
        *(relatedness.max(1, initial=0), np.square(relatedness.clip(min=0)).sum(1) / max(relatedness.shape[1], 1)),
        np.tile(item_signals, (len(words), 1)),
    ]
    occurrences = _Occurrences(tag_text(document), words)
    signals += occurrences.iterate_location_signals()
    signals += occurrences.iterate_context_signals(
        embeddings * idf[:, None], directions[:5], similarities, weights, is_in_title
    )
    return Candidates(words, np.column_stack(signals).astype(np.float32))


class _Occurrences:
    """The `tokens` of a document, each of which is one of `words`. A word's signal reduces those of its tokens."""

    def __init__(self, tokens: Sequence[Token], words: Sequence[str]) -> None:
        indices_by_word = {word: index for index, word in enumerate(words)}
        self._word_count = len(words)
        rows = [(indices_by_word[token.lemma], *token[1:]) for token in tokens if token.lemma in indices_by_word]
        self._indices, self._classes, self._sentences, self._paragraphs = np.array(rows, int).reshape(-1, 4).T

    def iterate_location_signals(self) -> Iterator[np.ndarray]:
        """Yield the word's parts of speech, and where it is in the document and in its paragraphs."""
        for word_class in range(len(WORD_CLASSES)):
            yield self._reduce_mean(self._classes == word_class)
        offsets = np.arange(len(self._indices))
        positions = (offsets + 0.5) / max(len(offsets), 1)
        lengths = np.bincount(self._paragraphs)
        ends = lengths.cumsum()[self._paragraphs]
        paragraph_positions = 1 - (ends - offsets) / lengths[self._paragraphs]
        paragraph_offsets = self._paragraphs - (len(lengths) - 1) / 2
        for values in (positions, paragraph_positions, paragraph_offsets):
            yield from (self._reduce_max(values), self._reduce_max(-values), self._reduce_mean(values))
        yield self._reduce_max(-np.abs(positions - 0.5))
        yield self._reduce_max(-np.abs(ends / max(len(offsets), 1) - 0.5))
        yield np.bincount(self._indices, np.exp(-np.square(positions - 0.5) / 0.02), self._word_count)
        yield self._reduce_max(positions) + self._reduce_max(-positions)
        yield self._reduce_max(-np.bincount(self._sentences)[self._sentences])
        yield np.full(self._word_count, len(lengths))

    def iterate_context_signals(
        self,
        vectors: np.ndarray,
        directions: np.ndarray,
        similarities: np.ndarray,
        weights: np.ndarray,
        is_in_title: np.ndarray,
    ) -> Iterator[np.ndarray]:
        """Yield how well its sentences match each of `directions`, and the signals of the words next to it."""
        sentence_vectors = np.zeros((self._sentences.max(initial=0) + 1, vectors.shape[1]), np.float32)
        np.add.at(sentence_vectors, self._sentences, vectors[self._indices])
        matches = normalize_rows(sentence_vectors) @ directions.T
        for values in (matches - matches.mean(0))[self._sentences].T:
            yield from (self._reduce_max(values), self._reduce_mean(values))
        image_similarities = similarities[self._indices, 1]
        is_name = self._classes == WORD_CLASSES.index("NNP")
        for values in (weights[self._indices], is_in_title[self._indices], is_name, image_similarities):
            padded = np.pad(values.astype(np.float32), 1)
            yield self._reduce_max(np.maximum(padded[:-2], padded[2:]))
        windows = (
            (image_similarities, 7),
            (image_similarities, 41),
            (similarities[self._indices, -1], 9),
            (weights[self._indices], 15),
        )
        for values, size in windows:
            yield self._reduce_max(uniform_filter1d(values - values.sum() / max(len(values), 1), size))

    def _reduce_max(self, values: np.ndarray) -> np.ndarray:
        result = np.full(self._word_count, np.nan)
        np.fmax.at(result, self._indices, values)
        return result

    def _reduce_mean(self, values: np.ndarray) -> np.ndarray:
        counts = np.bincount(self._indices, minlength=self._word_count)
        return np.bincount(self._indices, values, self._word_count) / np.where(counts, counts, np.nan)
