"""The content words of English text: nouns, verbs and adjectives, lemmatized."""

import unicodedata
from functools import lru_cache
from typing import NamedTuple

import regex
lazy import simplemma
lazy from textblob.en import parser as pattern_parser

CUTOFFS = (10, 15, 20)  # the numbers of best keywords that are scored
WORD_CLASSES = ("NN", "NNP", "VB", "JJ")  # noun, proper noun, verb and adjective, as Penn Treebank tags

_SENTENCE_END = regex.compile(r"""(?<=[.!?]["'\u201d\u2019)]*)\s+(?=\P{Ll})|\n""")
_TOKEN = regex.compile(r"n't\b|'(?:s|re|ve|ll|d|m)\b|\w+?(?=n't\b)|\w+|\S")
_WORD = regex.compile(r"\p{L}[\p{L}\p{M}]+")
# Auxiliaries and determiners that the tagger calls verbs and adjectives. They would be right for almost any caption.
_FUNCTION_WORDS = frozenset(
    regex.split(" ", "be have do ca wo such other many much more most less least few same own several only one")
)
_CACHED_TEXTS = 2**13


class Token(NamedTuple):
    """A content word, its index in `WORD_CLASSES`, and the indices of its sentence and its paragraph."""

    lemma: str
    word_class: int
    sentence: int
    paragraph: int


@lru_cache(_CACHED_TEXTS)
def tag_text(text: str) -> tuple[Token, ...]:
    """Return the content words of `text` in order, by TextBlob's tagger and simplemma's lemmas."""
    normalized_text = unicodedata.normalize("NFKC", text).replace("\u2019", "'")
    tokens = []
    paragraphs = enumerate(normalized_text.splitlines())
    sentences = ((sentence, index) for index, paragraph in paragraphs for sentence in split_sentences(paragraph))
    for index, (sentence, paragraph_index) in enumerate(sentences):
        words = _TOKEN.findall(sentence.lower() if sentence.isupper() else sentence)
        for word, tag in pattern_parser.find_tags(words):
            word_class = "NNP" if tag.startswith("NNP") else tag[:2]
            if word_class in WORD_CLASSES and (lemma := _lemmatize_word(word, word_class == "NNP")):
                tokens.append(Token(lemma, WORD_CLASSES.index(word_class), index, paragraph_index))
    return tuple(tokens)


def list_keywords(text: str) -> list[str]:
    """Return the distinct lemmas of `text`, in order.

    >>> list_keywords("The children weren't riding Mary's two grey horses in 1900.")
    ['child', 'ride', 'mary', 'grey', 'horse']
    """
    return list(dict.fromkeys(token.lemma for token in tag_text(text)))


def split_sentences(text: str) -> list[str]:
    return [sentence for sentence in _SENTENCE_END.split(text) if sentence.strip()]


@lru_cache(2**18)
def _lemmatize_word(word: str, is_name: bool) -> str:
    """Return "" for a function word, a single letter, or a token with other characters than letters."""
    if not _WORD.fullmatch(word):
        return ""
    lemma = word.lower()
    lexicon = pattern_parser.lexicon
    is_singular_name = lexicon.get(word) == "NNP" and lexicon.get(lemma) != "NNS"  # such as "Mars"
    if not is_name or (lemma.endswith("s") and not is_singular_name):  # "United" is not a form of "unite"
        candidates = (simplemma.lemmatize(form, "en").lower() for form in (lemma, lemma.capitalize()))
        lemma = next((form for form in candidates if form != lemma and _WORD.fullmatch(form)), lemma)
    return "" if lemma in _FUNCTION_WORDS else lemma
