"""What a question network takes from its training data: its words, its answers and its knowledge."""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, Self

import torch
from torch.nn.utils.rnn import pad_sequence

from wmir.data.questions.words import STOP_WORDS, get_singular, normalize_answer, split_words
from wmir.models.questions.knowledge import Triple, collect_triples

_MAX_SLOTS = 1000
_CACHED_QUESTIONS = 2**16


class Vocabulary:
    """The id of a word is its index in `words` plus one. That of an answer is its index in `answers`."""

    def __init__(self, words: Sequence[str], answers: Sequence[str], triples: Sequence[Sequence[str]]) -> None:
        self.words = list(words)
        self.answers = list(answers)
        self.triples = [Triple(*triple) for triple in triples]
        self._word_ids = {word: index for index, word in enumerate(words, 1)}
        self._answer_ids = {normalize_answer(answer): index for index, answer in enumerate(answers)}
        self.encode_question = lru_cache(_CACHED_QUESTIONS)(self._encode_question)

    def extend(self, pairs: Sequence[tuple[str, str]]) -> Self:
        """Return a vocabulary that also covers these questions and answers, and that keeps every id."""
        triples = list(dict.fromkeys([*self.triples, *collect_triples(pairs)]))[:_MAX_SLOTS]
        texts = {question for question, _ in pairs} | {part for triple in triples for part in triple}
        words = {word for text in texts for word in split_words(text)}
        words |= set(map(get_singular, words))
        answers = {normalize_answer(answer): answer for answer in self.answers}
        for answer, _ in Counter(answer for _, answer in pairs).most_common():  # of equivalent ones, the most frequent
            answers.setdefault(normalize_answer(answer), answer)
        return type(self)([*self.words, *sorted(words - set(self.words))], list(answers.values()), triples)

    def to_json(self) -> dict[str, Any]:
        """Return the constructor's arguments."""
        return {"words": self.words, "answers": self.answers, "triples": self.triples}

    def get_answer_id(self, answer: str) -> int | None:
        return self._answer_ids.get(normalize_answer(answer))

    def list_unknown_words(self, question: str) -> list[str]:
        ids = self.encode_question(question).tolist()
        return [word for word, word_ids in zip(split_words(question), ids, strict=False) if not any(word_ids)]

    def encode_memory(self) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """Return the `keys`, `values` and `hashed_words` of a `KeyValueMemory`. It has at least one slot."""
        triples = self.triples or [Triple("", "", "")]
        keys = [self.encode_question(f"{triple.subject} {triple.relation}")[:, 1] for triple in triples]
        values = [self.encode_question(triple.object)[:, 1] for triple in triples]
        hashed_words = torch.tensor([False, *(word not in STOP_WORDS for word in self.words)])
        return pad_sequence(keys, batch_first=True), pad_sequence(values, batch_first=True), hashed_words

    def _encode_question(self, question: str) -> torch.Tensor:
        """Return [words, 2]: the ids of each word and of its singular, or 0 for an unknown one."""
        ids = []
        for word in split_words(question) or [""]:
            singular_id = self._word_ids.get(get_singular(word), 0)
            ids.append((self._word_ids.get(word, singular_id), singular_id))
        return torch.tensor(ids)
