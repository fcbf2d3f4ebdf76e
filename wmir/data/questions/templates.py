"""Question templates, and the programs that answer them from an image's facts."""

from collections.abc import Callable, Iterable, Sequence
from itertools import permutations
from typing import NamedTuple

from wmir.data.questions.facts import Fact
from wmir.data.questions.words import add_article, get_plural

type Facts = Sequence[Fact]
type Arguments = tuple[str, ...]  # names of object types


class AmbiguousError(Exception):
    """The facts do not determine the answer."""


class Template(NamedTuple):
    """A family of questions.

    Attributes:
        type: Its group in the results.
        texts: Alternative wordings. `{0.name}`, `{0.plural}` and `{0.indefinite}` are forms of the first argument.
        list_arguments: Returns the arguments that an image's facts suggest.
        run_program: Returns the answer for facts and arguments, or raises `AmbiguousError`.
    """

    type: str
    texts: Sequence[str]
    list_arguments: Callable[[Facts], Iterable[Arguments]]
    run_program: Callable[..., str]

    def format_question(self, text_index: int, arguments: Arguments) -> str:
        return self.texts[text_index].format(*(_Noun(name, get_plural(name), add_article(name)) for name in arguments))

    def compute_answer(self, facts: Facts, arguments: Arguments) -> str | None:
        """Return None for an ambiguous question."""
        try:
            return self.run_program(facts, *arguments)
        except AmbiguousError:
            return None


class _Noun(NamedTuple):
    name: str
    plural: str
    indefinite: str


def _filter_facts(facts: Facts, name: str) -> Facts:
    matches = [fact for fact in facts if fact.name == name]
    if not all(fact.is_clear for fact in matches):
        raise AmbiguousError
    return matches


def _count_objects(facts: Facts, name: str) -> int:
    return sum(_require_known(fact.number) for fact in _filter_facts(facts, name))


def _require_known[T](value: T | None) -> T:
    if value is None:
        raise AmbiguousError
    return value


def _require_unique(values: Iterable[str | None]) -> str:
    distinct_values = set(values)
    if len(distinct_values) != 1 or not (value := distinct_values.pop()):
        raise AmbiguousError
    return value


def _format_boolean(value: bool) -> str:
    return "yes" if value else "no"


def _answer_exist(facts: Facts, name: str) -> str:
    matches = _filter_facts(facts, name)
    if not matches and any(fact.parent == name for fact in facts):  # it is at least partly in the image
        raise AmbiguousError
    return _format_boolean(bool(matches))


def _answer_count(facts: Facts, name: str) -> str:
    return str(_count_objects(facts, name)) if _answer_exist(facts, name) == "yes" else "0"


def _compute_difference(facts: Facts, first: str, second: str) -> int:
    """Both types must be in the image, so that a comparison takes more than recognizing one."""
    counts = _count_objects(facts, first), _count_objects(facts, second)
    if not all(counts):
        raise AmbiguousError
    return counts[0] - counts[1]


def _answer_parent(facts: Facts, name: str) -> str:
    if _count_objects(facts, name) != 1:
        raise AmbiguousError
    parent = _require_unique(fact.parent for fact in _filter_facts(facts, name))
    return _require_unique(fact.name for fact in _filter_facts(facts, parent))


def _answer_child(facts: Facts, name: str) -> str:
    if _count_objects(facts, name) != 1:
        raise AmbiguousError
    return _require_unique(fact.name if fact.is_clear else None for fact in facts if fact.parent == name)


def _answer_is_on(facts: Facts, name: str, parent: str) -> str:
    """The parent must be in the image."""
    if not _filter_facts(facts, parent):
        raise AmbiguousError
    parents = [fact.parent for fact in _filter_facts(facts, name)]
    return _format_boolean(parent in parents or parent in map(_require_known, parents))


def _answer_color(facts: Facts, name: str) -> str:
    return _require_unique(fact.color for fact in _filter_facts(facts, name))


def _list_names(facts: Facts) -> list[Arguments]:
    return [(name,) for name in dict.fromkeys(fact.name for fact in facts)]


def _list_name_pairs(facts: Facts) -> Iterable[Arguments]:
    return permutations(dict.fromkeys(fact.name for fact in facts), 2)


def _list_supports(facts: Facts) -> Iterable[Arguments]:
    return dict.fromkeys((fact.name, fact.parent) for fact in facts if fact.parent)


TEMPLATES = (
    Template(
        "exist",
        ("Is there {0.indefinite}?", "Can you see {0.indefinite}?", "Are there any {0.plural}?"),
        _list_names,
        _answer_exist,
    ),
    Template(
        "count",
        ("How many {0.plural} are there?", "How many {0.plural} can you see?", "What is the number of {0.plural}?"),
        _list_names,
        _answer_count,
    ),
    Template(
        "compare",
        ("Are there more {0.plural} than {1.plural}?", "Are there fewer {1.plural} than {0.plural}?"),
        _list_name_pairs,
        lambda facts, first, second: _format_boolean(_compute_difference(facts, first, second) > 0),
    ),
    Template(
        "compare",
        ("Are there as many {0.plural} as {1.plural}?", "Is the number of {0.plural} and {1.plural} the same?"),
        _list_name_pairs,
        lambda facts, first, second: _format_boolean(_compute_difference(facts, first, second) == 0),
    ),
    Template("support", ("What is the {0.name} on?", "What does the {0.name} stand on?"), _list_names, _answer_parent),
    Template("support", ("What is on the {0.name}?", "What stands on the {0.name}?"), _list_names, _answer_child),
    Template(
        "support",
        ("Is there {0.indefinite} on {1.indefinite}?", "Can you see {0.indefinite} on {1.indefinite}?"),
        _list_supports,
        _answer_is_on,
    ),
    Template("color", ("What color is the {0.name}?",), _list_names, _answer_color),
)
