"""The words of English questions, and the form in which answers are compared."""

import re
import unicodedata
from typing import NamedTuple

import regex

NUMBER_WORDS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
STOP_WORDS = frozenset(
    re.split(
        " ",
        "a an the is are was were be do does did there it its this that these those what which who where how many "
        "much any some of to in on at by with for from and or not no than as can you see seen have has",
    )
)

# Chinese and Japanese have no spaces, so each character is a word. Unlike in `re`, combining marks are word characters.
_WORD = regex.compile(r"[^\W\u3040-\u9fff]+|[\w\p{Math_Symbol}]")
_DECIMAL = re.compile(r"-?\d+(\.\d+(e[+-]?\d\d?)?|e[+-]?\d\d?)")
_EQUIVALENT_ANSWERS = {"true": "yes", "false": "no"} | {word: str(value) for value, word in enumerate(NUMBER_WORDS)}
_SINGULAR_RULES = (
    (r"(?<=kni)ves$", "fe"),
    (r"(?<=l)ves$", "f"),
    (r"(?<=\w\w)ies$", "y"),
    (r"(?:(?<=x|h)|(?<=ss))es$", ""),
    (r"(?<=\w[^\Wsui])s$", ""),
)
_PLURAL_RULES = ((r"(?<=kni)fe$|(?<=l)f$", "ves"), (r"(?<=[^aeiou])y$", "ies"), (r"(x|ch|sh|s)$", r"\1es"), ("$", "s"))


class Label(NamedTuple):
    """A question's training target, and the weight of the reverse cross-entropy in its loss."""

    answer: str
    reverse_weight: float = 0.0


def split_words(text: str) -> list[str]:
    """Return the words of `text`, in lower case.

    >>> split_words("Isn't the TV on?"), split_words("机は?"), split_words("काला > 2")
    (['isn', 't', 'the', 'tv', 'on'], ['机', 'は'], ['काला', '>', '2'])
    """
    return _WORD.findall(unicodedata.normalize("NFKC", text).lower())


def normalize_answer(text: str) -> str:
    """Return a form that is equal for answers that differ only in case, a final stop, an article or their notation.

    >>> list(map(normalize_answer, [" The  Sofa.", "Two", "2.0", "TRUE", "A", "-1.50", "1E3"]))
    ['sofa', '2', '2', 'yes', 'a', '-1.5', '1000']
    """
    text = " ".join(unicodedata.normalize("NFKC", text).lower().split())
    text = text.rstrip(".! ") or text
    text = re.sub(r"^(a|an|the) ", "", text)
    if _DECIMAL.fullmatch(text):
        return f"{float(text):.15g}"
    return _EQUIVALENT_ANSWERS.get(text, text)


def get_singular(noun: str) -> str:
    """Return the singular of a regular English `noun`.

    >>> list(map(get_singular, ["mugs", "boxes", "knives", "shelves", "glass", "glasses", "is"]))
    ['mug', 'box', 'knife', 'shelf', 'glass', 'glass', 'is']
    """
    return _apply_first_rule(_SINGULAR_RULES, noun)


def get_plural(noun: str) -> str:
    """Return the plural of a regular English `noun`.

    >>> list(map(get_plural, ["mug", "box", "knife", "tv stand"]))
    ['mugs', 'boxes', 'knives', 'tv stands']
    """
    return _apply_first_rule(_PLURAL_RULES, noun)


def add_article(noun: str) -> str:
    return f"{'an' if noun[0] in 'aeiou' else 'a'} {noun}"


def _apply_first_rule(rules: tuple[tuple[str, str], ...], word: str) -> str:
    for pattern, replacement in rules:
        result, replacement_count = re.subn(pattern, replacement, word, count=1)
        if replacement_count:
            return result
    return word
