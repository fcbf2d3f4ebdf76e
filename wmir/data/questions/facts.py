"""What is known of the objects in an image, from a scene graph or from tags."""

import re
from itertools import combinations
from typing import NamedTuple, Self

from wmir.data.questions.words import NUMBER_WORDS, get_plural, get_singular, split_words

COLORS = ("black", "blue", "brown", "gray", "green", "grey", "orange", "pink", "purple", "red", "white", "yellow")

_MAX_TAG_WORDS = 12
_TAG = re.compile(
    rf"(?:(?P<number>[1-9]\d?|{'|'.join(NUMBER_WORDS[1:])}) |an? |the )?(?:(?P<color>{'|'.join(COLORS)}) )?"
    r"(?P<name>.+?)(?: on (?:an? |the )?(?P<parent>.+))?"
)


class Fact(NamedTuple):
    """Objects of one type. None is an unknown value.

    Attributes:
        name: Their type, in the singular.
        number: How many there are.
        parent: The type of the object that they stand on, or "" for none.
        color: Their colour.
        is_clear: Whether they can be recognized. No question concerns objects that cannot.
    """

    name: str
    number: int | None = None
    parent: str | None = None
    color: str | None = None
    is_clear: bool = True

    @classmethod
    def parse_tag(cls, tag: str) -> Self | None:
        """Return the fact in a tag of the form `[number] [colour] name [on parent]`, or None for one without a word.

        >>> Fact.parse_tag("2 red Mugs on the desk")[:4], Fact.parse_tag("#wine_bottle")[:4]
        (('mug', 2, 'desk', 'red'), ('wine bottle', None, None, None))
        """
        match = _TAG.fullmatch(" ".join(split_words(tag.replace("_", " "))))
        if not match:
            return None
        number = None
        if match["number"]:
            number = int(match["number"]) if match["number"].isdecimal() else NUMBER_WORDS.index(match["number"])
        parent = match["parent"] and get_singular(match["parent"])
        return cls(get_singular(match["name"]), number, parent, match["color"])

    def list_implied_names(self) -> list[str]:
        """Return the shorter names within its own and its parent's, which may denote the same objects.

        >>> Fact("old mugs x2", parent="oak desk").list_implied_names()
        ['old', 'old mug', 'mug', 'mugs x2', 'x2', 'oak', 'desk']
        """
        names = []
        for name in (self.name, self.parent or ""):
            words = name.split()[:_MAX_TAG_WORDS]
            parts = (" ".join(words[start:end]) for start, end in combinations(range(len(words) + 1), 2))
            names += [get_singular(part) for part in parts if part != name]
        return names

    def format_tag(self) -> str:
        name = get_plural(self.name) if (self.number or 1) > 1 else self.name
        words = [self.number, self.color, name, self.parent and f"on {self.parent}"]
        return " ".join(str(word) for word in words if word)
