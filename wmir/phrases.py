"""Parsing an English phrase into the object that it denotes and that object's parent."""

import re
from typing import NamedTuple

_DETERMINERS = "a|an|the|my|your|his|her|our|their|this|these|those|some|any"
_PREPOSITIONS = (
    "on top of|in front of|next to|close to|across from|(?:to the )?(?:left|right) of|on|onto|atop|in|inside|under|"
    "underneath|above|over|below|beneath|behind|beside|between|near|by|at|with|without|against|from|around|opposite|"
    "towards?|to|for"
)
_REQUEST_VERBS = "find|locate|detect|show|get|bring|fetch|take|grab|pick up|give|hand|pass"
_INTRANSITIVE_VERBS = "please|go|move|look|point|search|turn|switch|sit|drive|walk|navigate|reach|head|come"
# Verbs that may follow the head noun. Other words in -ing usually precede it, as in "dining table".
_PARTICIPLES = (
    "sitting|standing|lying|hanging|resting|placed|located|closest|nearest|facing|holding|riding|eating|watching|"
    "catching|wearing|carrying|containing|covering|touching|using|playing|pulling|pushing|throwing"
)
_POSITIONS = "left|right|front|back|middle|cent(?:er|re)|top|bottom|far|upper|lower"
_ATTRIBUTES = (
    "red|orange|yellow|green|blue|purple|pink|brown|black|white|gr[ae]y|dark|light|big|large|small|little|tiny|tall|"
    "short|long|round|square|old|new|empty|full|wooden|metal|plastic"
)

_FRONTED_LOCATION = re.compile(
    rf"^(?:{_PREPOSITIONS}) (?:{_DETERMINERS}) [^,]+, (?=.)", re.IGNORECASE
)  # "on the bed, "
# What precedes the object's noun phrase. The first alternative that matches applies.
_LEAD = re.compile(
    rf"(?:(?:.*?[ ,])?(?:{_REQUEST_VERBS})(?: me| us)? (?:{_DETERMINERS}) "  # "in the hall, find the"
    rf"|(?:{_DETERMINERS}) (?:(?:is|are|photo of|picture of|image of) (?:(?:{_DETERMINERS}) )?)?"  # "this is a"
    rf"|(?:{_INTRANSITIVE_VERBS}) (?:.*? )??(?:{_DETERMINERS}) "  # "look at the"
    # Any words before a determiner, unless they hold a relation as "chair at the" does.
    rf"|(?:(?!(?:{_PREPOSITIONS}|{_PARTICIPLES}|of|not|that|which) |(?<= )\w+ing )\S+ )+?(?:{_DETERMINERS}) "
    rf"|(?:(?:there|where) (?:is|are)|{_REQUEST_VERBS}) )?"
    rf"(?:(?:one|piece|slice|pair|\w+est) of (?:(?:{_DETERMINERS}) )?)?",
    re.IGNORECASE,
)
_RELATION = re.compile(
    rf" (?:(?:is|are|{_PARTICIPLES}) )?(?P<preposition>{_PREPOSITIONS}) "
    rf"| (?:that|which|whose|is|are|{_PARTICIPLES}) |,| \("
    rf"| (?!of )\w+ (?=(?:{_DETERMINERS}) )",  # any other verb or preposition
    re.IGNORECASE,
)
_TRAILING_WORDS = re.compile(rf"(?: (?:{_POSITIONS}|please|slice|\d+))+$", re.IGNORECASE)  # "chair far right"
_LEADING_ATTRIBUTES = re.compile(rf"(?:(?:{_ATTRIBUTES}|{_POSITIONS}) )*", re.IGNORECASE)
_COMPLEMENT = re.compile(r"(?: full)? of .*", re.IGNORECASE)
_SUPPORTS = ("on top of", "on", "in", "inside")
_PUNCTUATION = " .,?!"


class PhraseParts(NamedTuple):
    """A phrase without its request, such as "take the". `relation` keeps its leading space."""

    subject: str
    relation: str


def split_phrase(phrase: str) -> PhraseParts:
    """Return the noun phrase that names the object, and what follows it.

    >>> split_phrase("pick up the red chair at the table.")
    PhraseParts(subject='red chair', relation=' at the table')
    """
    text = phrase.strip(_PUNCTUATION) or phrase
    text = _FRONTED_LOCATION.sub("", text)
    text = _LEAD.sub("", text, count=1) or text
    relation = _RELATION.search(text, 1)
    subject = _TRAILING_WORDS.sub("", text[: relation.start()] if relation else text)
    return PhraseParts(subject, text[len(subject) :])


def remove_complement(subject: str) -> str:
    """Return a noun phrase up to its head noun.

    >>> remove_complement("big bowl full of oranges")
    'big bowl'
    """
    return _COMPLEMENT.sub("", subject)


def remove_attributes(subject: str) -> str:
    """Return a noun phrase without the leading words for colour, size, material and position.

    >>> remove_attributes("small green wine bottle")
    'wine bottle'
    """
    return _LEADING_ATTRIBUTES.sub("", subject, count=1)


def mentions_left_or_right(phrase: str) -> bool:
    """Return whether mirroring the image would make this phrase wrong, as for "left hand"."""
    return re.search(r"\b(?:left|right)(?:most)?\b", phrase, re.IGNORECASE) is not None


def find_parent(phrase: str) -> str | None:
    """Return the object that follows "on" or "in" in `phrase`, or None.

    >>> find_parent("there is a Mug on the Dining Table"), find_parent("Mug"), find_parent("Mug under the Bed")
    ('Dining Table', None, None)
    """
    text = split_phrase(phrase).relation
    relation = _RELATION.search(text)
    if relation and (relation["preposition"] or "").lower() in _SUPPORTS:
        support = "".join(split_phrase(text[relation.end() :]))
        return _RELATION.split(support)[0].strip() or None
    return None
