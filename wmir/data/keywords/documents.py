"""A document as a model's prompt, and the removal of markup and captions from it."""

import html
import unicodedata
from collections import defaultdict
from collections.abc import Iterable

import regex

from wmir.data.keywords.words import split_sentences

type Words = tuple[str, ...]

_SEPARATOR = "\n\n"
_WORD = regex.compile(r"\w+")
_MIN_PASSAGE_WORDS = 4
_CAPTION_FRAME = regex.compile(r"^(?i:fig(ure)?|photo|image|plate)\.? ?\d[\d.]*\W*|\([^()]*\)\W*$")
_BLOCK_TAGS = "p|br|div|li|tr|td|th|h[1-6]|figure|figcaption|caption|blockquote"
_MARKUP_REPLACEMENTS = [
    (regex.compile(pattern, regex.IGNORECASE), replacement)
    for pattern, replacement in (
        (rf"</?(?:{_BLOCK_TAGS})(?:[\s/][^<>]*)?>", "\n"),
        (r"</?[a-z][a-z\d]*(?:\s[^<>=]*=[^<>]*)?\s*/?>", ""),
        (r"!\[([^][]*)\]\([^()]*\)", r"\n\1\n"),
        (r"(?<=\])\([^()\s]*\)|https?://\S+|(?<!\w)_+|(?<!_)_+(?!\w)", ""),
    )
]


def remove_markup(text: str) -> str:
    """Return `text` without HTML tags and entities, Markdown's link targets and underscores, URLs and soft hyphens.

    >>> remove_markup("A <em>red</em> [fox](a.html) &amp; _its_ cub")
    'A red [fox] & its cub'
    """
    for pattern, replacement in _MARKUP_REPLACEMENTS:
        text = pattern.sub(replacement, text)
    return html.unescape(text).replace("\N{SOFT HYPHEN}", "")


def format_prompt(title: str, document: str) -> str:
    """Return the prompt for texts whose paragraphs are single lines. It is empty if both are."""
    return f"{' '.join(title.split())}{_SEPARATOR}{document}" if title or document else ""


def split_prompt(prompt: str) -> tuple[str, str]:
    """Return the title and the document."""
    title, _, document = prompt.partition(_SEPARATOR)
    return title, document


def fold_words(text: str) -> Words:
    """Return the words of `text` in a form that ignores case, spacing and punctuation."""
    return tuple(map(_fold_word, _WORD.findall(text)))


class CaptionRemover:
    """Removes from a text each of `captions`, and each of their sentences, that has four words or more.

    A label such as "Figure 3:" and a final parenthesis, such as a credit, need not be repeated in the text.
    A shorter caption may be just a name, which a document rightly uses. It is removed only as an entire sentence.
    """

    def __init__(self, captions: Iterable[str]) -> None:
        self._passages_by_start: dict[Words, set[Words]] = defaultdict(set)
        for caption in captions:
            texts = caption, *split_sentences(caption)
            for passage in (*map(fold_words, texts), *map(_fold_unframed_words, texts)):
                if len(passage) >= _MIN_PASSAGE_WORDS:
                    self._passages_by_start[passage[:_MIN_PASSAGE_WORDS]].add(passage)

    def remove_captions(self, text: str, caption: str) -> str:
        """`caption` is that of the image which `text` accompanies.

        >>> CaptionRemover(["A cat sits on a mat."]).remove_captions("Cats rest (a CAT sits on a mat).\\nTom.", "Tom")
        'Cats rest ().'
        """
        caption_words = _fold_unframed_words(caption)
        lines = []
        for line in self._remove_passages(text).splitlines():
            sentences = (
                sentence
                for sentence in split_sentences(line)
                if fold_words(sentence) and _fold_unframed_words(sentence) != caption_words
            )
            lines.append(" ".join(" ".join(sentences).split()))
        return "\n".join(filter(None, lines))

    def _remove_passages(self, text: str) -> str:
        matches = list(_WORD.finditer(text))
        words = tuple(_fold_word(match[0]) for match in matches)
        parts, kept_from = [], 0
        for index, match in enumerate(matches):
            for passage in self._passages_by_start.get(words[index : index + _MIN_PASSAGE_WORDS], ()):
                if words[index : index + len(passage)] == passage:
                    parts.append(text[kept_from : match.start()])
                    kept_from = max(kept_from, matches[index + len(passage) - 1].end())
        return "".join([*parts, text[kept_from:]])


def _fold_unframed_words(text: str) -> Words:
    return fold_words(_CAPTION_FRAME.sub("", text)) or fold_words(text)


def _fold_word(word: str) -> str:
    return unicodedata.normalize("NFKC", word).casefold()
