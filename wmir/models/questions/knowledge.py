"""The memory's contents: triples of subject, relation and object, from training questions and their answers."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from wmir.data.questions.words import NUMBER_WORDS, STOP_WORDS, get_singular, normalize_answer, split_words

_ATTRIBUTES = ("color", "colour", "shape", "size", "material")
_RELATIONS = ("on", "in", "under", "below", "above", "over", "behind", "touching", "with", "has", "contains")
_IGNORED_WORDS = STOP_WORDS | {*NUMBER_WORDS, "stand", "stands", "exactly", "least", "most", "only", "closely"}
_NEGATIONS = {"no", "not", "none", "t"}  # the last is from "isn't"


class Triple(NamedTuple):
    """Each part is lemmas with spaces between them."""

    subject: str
    relation: str
    object: str


def extract_triple(question: str, answer: str) -> Triple | None:
    """Return what a question and its answer state about the first relation in the question, if anything.

    >>> extract_triple("Is there a mug on a desk?", "yes"), extract_triple("Is there a mug on a bed?", "no")
    (Triple(subject='mug', relation='on', object='desk'), None)
    >>> extract_triple("What is on the bed?", "books"), extract_triple("What color is the cube?", "red")[::2]
    (Triple(subject='book', relation='on', object='bed'), ('cube', 'red'))
    """
    words, answer = split_words(question), normalize_answer(answer)
    index = next((index for index, word in enumerate(words) if word in (*_RELATIONS, *_ATTRIBUTES)), None)
    if index is None or answer == "no" or answer.isdecimal() or not _NEGATIONS.isdisjoint(words):
        return None
    before, relation, after = _join_lemmas(words[:index]), words[index], _join_lemmas(words[index + 1 :])
    if answer == "yes":
        triple = Triple(before, relation, after)
    elif relation in _ATTRIBUTES:
        triple = Triple(after or before, relation, _join_lemmas(split_words(answer)))
    elif before and after:  # the answer is a third thing
        return None
    else:
        answer_lemmas = _join_lemmas(split_words(answer))
        triple = Triple(before or answer_lemmas, relation, after or answer_lemmas)
    return triple if all(triple) else None


def collect_triples(pairs: Iterable[tuple[str, str]]) -> list[Triple]:
    """Return the distinct triples of these questions and answers, starting with the most frequent."""
    counts: Counter[Triple] = Counter()
    for pair, count in Counter(pairs).items():
        if triple := extract_triple(*pair):
            counts[triple] += count
    return [triple for triple, _ in counts.most_common()]


def _join_lemmas(words: Iterable[str]) -> str:
    return " ".join(get_singular(word) for word in words if word not in _IGNORED_WORDS and not word.isdecimal())
