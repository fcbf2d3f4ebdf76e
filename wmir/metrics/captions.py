"""BLEU-4, ROUGE-L and CIDEr-D of lists of words, as pycocoevalcap defines them."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from operator import or_
from typing import Any, NamedTuple

import numpy as np

type Words = Sequence[str]
type Ngram = tuple[str, ...]

_ORDERS = (1, 2, 3, 4)
_ROUGE_BETA = 1.2
_CIDER_SIGMA = 6.0
_COUNT_EPSILON, _TOTAL_EPSILON = 1e-15, 1e-9

BLEU_STATISTICS = (
    "reference_length",
    *(f"{name}_{order}" for order in _ORDERS for name in ("matches", "ngrams")),
)


def compute_bleu_statistics(candidate: Words, references: Sequence[Words]) -> list[int]:
    """Return one caption's `BLEU_STATISTICS`."""
    statistics = [min(map(len, references), key=lambda length: (abs(length - len(candidate)), length))]
    for order in _ORDERS:
        counts = _count_ngrams(candidate, order)
        max_counts = reduce(or_, (_count_ngrams(reference, order) for reference in references))
        statistics += [(counts & max_counts).total(), counts.total()]
    return statistics


def compute_bleu(totals: Mapping[str, Any]) -> Any:
    """Return BLEU-4 from the sums of `BLEU_STATISTICS`, elementwise."""

    def divide_totals(numerator: str, denominator: str) -> Any:
        return (totals[numerator] + _COUNT_EPSILON) / (totals[denominator] + _TOTAL_EPSILON)

    precision = math.prod(divide_totals(f"matches_{order}", f"ngrams_{order}") for order in _ORDERS)
    length_ratio = divide_totals("ngrams_1", "reference_length")
    return precision ** (1 / len(_ORDERS)) * np.exp(np.minimum(1 - 1 / length_ratio, 0))


def compute_rouge_l(candidate: Words, references: Sequence[Words]) -> float:
    lengths = [_measure_common_subsequence(candidate, reference) for reference in references]
    if not any(lengths):
        return 0.0
    precision = max(lengths) / len(candidate)
    recall = max(length / len(reference) for length, reference in zip(lengths, references, strict=True))
    return (1 + _ROUGE_BETA**2) * precision * recall / (recall + _ROUGE_BETA**2 * precision)


class _Vector(NamedTuple):
    weights: dict[Ngram, float]
    norm: float


class CiderD:
    """An n-gram's weight depends on how many of `reference_sets`, one for each scored item, contain it."""

    def __init__(self, reference_sets: Sequence[Sequence[Words]]) -> None:
        self._log_item_count = math.log(len(reference_sets))
        self._item_counts: Counter[Ngram] = Counter()
        for references in reference_sets:
            self._item_counts.update(
                {ngram for words in references for order in _ORDERS for ngram in _list_ngrams(words, order)}
            )

    def compute_score(self, candidate: Words, references: Sequence[Words]) -> float:
        total = 0.0
        for order in _ORDERS:
            weights, norm = self._build_vector(candidate, order)
            for reference in references:
                other_weights, other_norm = self._build_vector(reference, order)
                shared_ngrams = (ngram for ngram in weights if ngram in other_weights)
                product = sum(min(weights[key], other_weights[key]) * other_weights[key] for key in shared_ngrams)
                penalty = math.exp(-((len(candidate) - len(reference)) ** 2) / (2 * _CIDER_SIGMA**2))
                total += penalty * product / (norm * other_norm) if product else 0
        return 10 * total / len(_ORDERS) / len(references)

    def _build_vector(self, words: Words, order: int) -> _Vector:
        weights = {
            ngram: count * (self._log_item_count - math.log(self._item_counts.get(ngram, 1)))
            for ngram, count in _count_ngrams(words, order).items()
        }
        return _Vector(weights, math.hypot(*weights.values()))


def _list_ngrams(words: Words, order: int) -> Iterable[Ngram]:
    return zip(*(words[start:] for start in range(order)), strict=False)


def _count_ngrams(words: Words, order: int) -> Counter[Ngram]:
    return Counter(_list_ngrams(words, order))


def _measure_common_subsequence(first: Words, second: Words) -> int:
    lengths = [0] * (len(second) + 1)
    for word in first:
        previous_lengths = lengths.copy()
        for index, other_word in enumerate(second):
            is_match = word == other_word
            lengths[index + 1] = max(previous_lengths[index] + is_match, previous_lengths[index + 1], lengths[index])
    return lengths[-1]
