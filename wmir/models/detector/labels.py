"""Choosing a detector's label for a phrase, by its head noun."""

import re
from collections.abc import Mapping
from typing import NamedTuple

import torch

from wmir.models.sentence_encoder import SentenceEncoder
from wmir.phrases import remove_attributes, remove_complement, split_phrase

UNUSED_LABEL = "N/A"

_SPACED_LETTER = "[0-9a-z\u00c0-\u052f]"  # of the Latin, Greek and Cyrillic scripts, which put spaces between words
_GENERIC_HEADS = ("control", "set", "unit")  # as in "remote control", where the word before names the object
_SYNONYM_SIMILARITY = 0.8


class LabelChoice(NamedTuple):
    """The class id for a phrase, or None, and the part of the phrase that a detector cannot take into account."""

    class_id: int | None
    ignored_text: str = ""


class LabelMatcher:
    """Finds the label that a phrase names. Runs on the CPU in float32, so the choice is the same everywhere.

    Args:
        labels: The detector's label of each class id. "N/A" is an unused id.
        encoder: The hub name or directory of a sentence-embedding model with mean pooling.
        min_similarity: The cosine below which a phrase has no label.
    """

    def __init__(self, labels: Mapping[int, str], encoder: str, min_similarity: float) -> None:
        self._encoder = SentenceEncoder(encoder)
        self._min_similarity = min_similarity
        self.set_labels(labels)

    def set_labels(self, labels: Mapping[int, str]) -> None:
        """Replace the labels."""
        names = {index: label.replace("_", " ") for index, label in sorted(labels.items()) if label != UNUSED_LABEL}
        self._ids, self._names = list(names), list(names.values())
        self._heads = [_find_head_noun(name) for name in self._names]
        self._name_embeddings, self._head_embeddings = (
            self._encoder.embed_texts(self._names),
            self._encoder.embed_texts(self._heads),
        )
        self._patterns = [
            re.compile(rf"(?<!{_SPACED_LETTER}){re.escape(name)}(?:e?s)?(?!{_SPACED_LETTER})", re.IGNORECASE)
            for name in self._names
        ]
        # A label selects itself, even one such as "Take A Number Sign", which `split_phrase` would cut.
        self._choices = {name.casefold(): LabelChoice(index) for index, name in names.items()}
        self._choices |= {name: LabelChoice(index) for index, name in names.items()}

    def select_label(self, phrase: str) -> LabelChoice:
        """Return the label that the phrase's subject ends in or, failing that, a similar one with its head noun."""
        if phrase not in self._choices:
            text = phrase.replace("_", " ")
            choice = self._choices.get(text.casefold()) or self._find_contained_label(text)
            self._choices[phrase] = choice or self._find_similar_label(text)
        return self._choices[phrase]

    def is_unreadable(self, phrase: str) -> bool:
        """Return whether the phrase contains no label, and has characters that the encoder does not know."""
        return self.select_label(phrase).class_id is None and self._has_unknown_tokens(split_phrase(phrase).subject)

    def find_nearest_class(self, name: str) -> int:
        """Return the class id of the label that is most similar to `name`, however low the similarity."""
        similarities = self._name_embeddings @ self._encoder.embed_texts([name])[0]
        return self._ids[int(similarities.argmax())]

    def _find_contained_label(self, phrase: str) -> LabelChoice | None:
        subject, relation = split_phrase(phrase)
        text = subject + relation
        # In a script without spaces the head noun is unknown, so a label may stand anywhere.
        head_end = len(remove_complement(subject))
        earliest_end = head_end if re.search(_SPACED_LETTER, subject, re.IGNORECASE) else 0
        matches = [
            (class_id, match)
            for class_id, pattern in zip(self._ids, self._patterns, strict=True)
            for match in pattern.finditer(text)
            if match.start() < head_end and match.end() >= earliest_end
        ]
        if not matches:
            return None
        class_id, match = max(matches, key=lambda pair: (pair[1].end(), -pair[1].start()))
        return LabelChoice(class_id, " ".join(f"{text[: match.start()]} {text[match.end() :]}".split()))

    def _find_similar_label(self, phrase: str) -> LabelChoice:
        subject, relation = split_phrase(phrase)
        if self._has_unknown_tokens(subject):
            return LabelChoice(None)
        noun_phrase = remove_attributes(subject)
        ignored_text = " ".join(f"{subject.removesuffix(noun_phrase)} {relation}".split())
        head = _find_head_noun(noun_phrase)
        subject_embedding, head_embedding = self._encoder.embed_texts([noun_phrase, head])
        similarities = self._name_embeddings @ subject_embedding
        head_similarities = torch.maximum(
            self._head_embeddings @ head_embedding, self._name_embeddings @ head_embedding
        )
        similarity, index = similarities.masked_fill(head_similarities < self._min_similarity, -torch.inf).max(0)
        # Where labels tell kinds of bottle apart, "water bottle" is a further kind, and not "Wine Bottle".
        is_other_kind = head != noun_phrase.casefold() and self._heads.count(head) > 1
        # "key" is similar to "keyboard", and "brush" to "toothbrush", by spelling.
        is_part_of_word = head != self._heads[index] and head in self._heads[index]
        needs_synonym = is_other_kind or is_part_of_word
        if similarity < self._min_similarity or (needs_synonym and similarity < _SYNONYM_SIMILARITY):
            return LabelChoice(None)
        return LabelChoice(self._ids[int(index)], ignored_text)

    def _has_unknown_tokens(self, text: str) -> bool:
        tokenizer = self._encoder.tokenizer
        return tokenizer.unk_token_id in tokenizer.encode(text, add_special_tokens=False)


def _find_head_noun(name: str) -> str:
    """Return the word that says what kind of object a noun phrase names.

    >>> _find_head_noun("Toilet Paper"), _find_head_noun("bottle of wine"), _find_head_noun("TV set")
    ('paper', 'bottle', 'tv')
    """
    words = remove_complement(name).casefold().split() or [""]
    return words[-2] if len(words) > 1 and words[-1] in _GENERIC_HEADS else words[-1]
