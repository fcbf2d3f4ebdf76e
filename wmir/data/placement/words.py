"""A caption's words, as models generate them and as metrics count them, and a placement's training target."""

import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import regex

_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\u30fc]"  # scripts that put no space between words
_WORD = regex.compile(r"\w+")
_WORD_OR_CHARACTER = regex.compile(rf"{_UNSPACED}|(?:(?!{_UNSPACED})\w)+")
_SEGMENTATION = regex.compile(rf"{_UNSPACED} {_UNSPACED}")


class Outcome(NamedTuple):
    """A placement's training target. `collision` is None if unknown, and `has_precise_depth` is as in `RgbdView`."""

    caption: str
    collision: bool | None
    has_precise_depth: bool


def split_caption(text: str) -> list[str]:
    """Return the words in lower case. In Japanese or Chinese without spaces, each character is a word.

    >>> split_caption("The T-shirt falls."), split_caption("瓶 が 倒れる 。"), split_caption("PCが倒れる。")
    (['the', 't', 'shirt', 'falls'], ['瓶', 'が', '倒れる'], ['pc', 'が', '倒', 'れ', 'る'])
    """
    text = unicodedata.normalize("NFKC", text).lower()
    return (_WORD if _SEGMENTATION.search(text) else _WORD_OR_CHARACTER).findall(text)


def format_caption(words: Sequence[str]) -> str:
    """Return a sentence whose `split_caption` is `words`."""
    text = " ".join(words)
    return f"{text.capitalize()}." if text and text.isascii() else text
