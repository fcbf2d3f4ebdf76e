"""A grammar of statements about scenes of shapes. Each production returns a text with the program that judges it."""

import operator
from collections.abc import Callable, Mapping
from random import Random
from typing import NamedTuple

from wmir.data.questions.shapes import BOX_SIDE, COLORS, SHAPES, SIZES, Box, Item, Scene, sample_scene
from wmir.data.questions.words import NUMBER_WORDS, get_plural

type ItemTest = Callable[[Item, Box], bool]

_MAX_ATTEMPTS_PER_STATEMENT = 10
_COMPARISONS = {"": operator.eq, "exactly ": operator.eq, "only ": operator.eq, "at least ": operator.ge}
_COMPARISONS |= {"at most ": operator.le, "more than ": operator.gt, "less than ": operator.lt}
_COMPARISON_WEIGHTS = (30, 20, 6, 20, 2, 1, 1)
_NUMBER_WEIGHTS = (20, 20, 10, 5, 2, 2, 1)  # from 1


class Phrase[TestT](NamedTuple):
    text: str
    test: TestT


class _Quantifier(NamedTuple):
    text: str
    test: Callable[[int], bool]
    is_plural: bool

    def format_noun(self, noun: str) -> str:
        return f"{self.text} {get_plural(noun) if self.is_plural else noun}"


def _count_walls(item: Item) -> int:
    return (item.x, item.y).count(0) + (item.x, item.y).count(BOX_SIDE - item.size)


_SCATTER_LOCATIONS: Mapping[str, ItemTest] = {
    "touching the edge|touching any edge|touching the wall|touching the side": lambda item, _: _count_walls(item) > 0,
    "not touching the edge|not touching any edge": lambda item, _: _count_walls(item) == 0,
    "closely touching the bottom of a box|touching the base": lambda item, _: item.y + item.size == BOX_SIDE,
    "closely touching right wall of a box": lambda item, _: item.x + item.size == BOX_SIDE,
    "closely touching a corner|closely touching a corner of a box|touching the corner": (
        lambda item, _: _count_walls(item) == 2
    ),
}


def sample_statements(random: Random, count: int) -> tuple[Scene, dict[str, bool]]:
    """Return a scene, and the truth of up to `count` statements about it. There is at least one.

    Each has the other truth value in a second, independent scene, so its text alone gives no evidence.
    """
    grammar = Grammar(random, has_towers=random.random() < 0.5)
    truths: dict[str, bool] = {}
    while not truths:
        scene, other_scene = (sample_scene(random, grammar.has_towers) for _ in range(2))
        for _ in range(count * _MAX_ATTEMPTS_PER_STATEMENT):
            text, test = grammar.sample_statement()
            if (is_true := test(scene)) != test(other_scene):
                truths[text] = is_true
            if len(truths) == count:
                break
    return scene, truths


class Grammar:
    """Samples phrases about towers of blocks, or about scattered shapes. A number without a modifier is exact."""

    def __init__(self, random: Random, has_towers: bool) -> None:
        self.has_towers = has_towers
        self._random = random

    def sample_statement(self) -> Phrase[Callable[[Scene], bool]]:
        form = self._random.random()
        if form < 0.4:
            quantifier = self._sample_quantifier(max_number=7)
            items = self._sample_items(quantifier, location_probability=0.7, is_inside_box=False)
            return Phrase(
                f"there {'are' if quantifier.is_plural else 'is'} {items.text}",
                lambda scene: quantifier.test(sum(items.test(item, box) for box in scene for item in box)),
            )
        content = self._sample_content()
        noun = "tower" if self.has_towers else self._choose("box|box|box|grey box")
        if form < 0.45:
            return Phrase(f"each {noun} has {content.text}", lambda scene: all(map(content.test, scene)))
        if form < 0.55:
            text = f"one of the {self._choose(f'{noun}|{get_plural(noun)}')} {self._choose('has|contains')}"
            return Phrase(f"{text} {content.text}", lambda scene: any(map(content.test, scene)))
        quantifier = self._sample_quantifier(max_number=2)
        verb, link = "are" if quantifier.is_plural else "is", self._choose("with|with|with|with|which has|that has")
        return Phrase(
            f"there {verb} {quantifier.format_noun(noun)} {link} {content.text}",
            lambda scene: quantifier.test(sum(map(content.test, scene))),
        )

    def _sample_content(self) -> Phrase[Callable[[Box], bool]]:
        """Return what a box contains."""
        form, noun = self._random.random(), get_plural(self._choose_noun())
        if form < 0.08:
            colors = self._random.sample(list(COLORS), self._random.randint(1, 2))
            return Phrase(f"only {' and '.join(colors)} {noun}", lambda box: _collect_colors(box) == set(colors))
        if form < 0.12:
            count = self._random.randint(1, len(COLORS))
            text = f"{self._format_number(count)} different colors" if count > 1 else "the same color"
            return Phrase(f"{noun} of {text}", lambda box: len(_collect_colors(box)) == count)
        first = self._sample_count()
        if form < 0.8:
            return first
        second = self._sample_count()
        return Phrase(f"{first.text} and {second.text}", lambda box: first.test(box) and second.test(box))

    def _sample_count(self) -> Phrase[Callable[[Box], bool]]:
        quantifier = self._sample_quantifier(max_number=4 if self.has_towers else 7)
        items = self._sample_items(quantifier, 0.1 if quantifier.is_plural or not self.has_towers else 0.6, True)
        return Phrase(items.text, lambda box: quantifier.test(sum(items.test(item, box) for item in box)))

    def _sample_items(
        self, quantifier: _Quantifier, location_probability: float, is_inside_box: bool
    ) -> Phrase[ItemTest]:
        """Return a noun phrase with `quantifier`, and the test of a single item."""
        color = self._random.choice(list(COLORS)) if self._random.random() < 0.75 else None
        shape = self._random.choice(SHAPES) if not self.has_towers and self._random.random() < 0.55 else None
        size = self._random.choice(list(SIZES)) if not self.has_towers and self._random.random() < 0.03 else None
        text = quantifier.format_noun(" ".join(filter(None, [size, color, shape or self._choose_noun()])))
        location = None
        if self._random.random() < location_probability:
            location = self._sample_level(is_inside_box) if self.has_towers else self._sample_wall()
            text += f" {location.text}"

        def test_item(item: Item, box: Box) -> bool:
            if color not in (None, item.color) or shape not in (None, item.shape):
                return False
            return (not size or item.size == SIZES[size]) and (not location or location.test(item, box))

        return Phrase(text, test_item)

    def _sample_wall(self) -> Phrase[ItemTest]:
        texts, test = self._random.choice(list(_SCATTER_LOCATIONS.items()))
        return Phrase(self._choose(texts), test)

    def _sample_level(self, is_inside_box: bool) -> Phrase[ItemTest]:
        """Return a block's location in its tower."""
        if self._random.random() < 0.35:
            color = self._random.choice(list(COLORS))
            preposition = self._choose("on|above|over|on|above|over|below")
            offset = 1 if preposition == "below" else -1

            def test_neighbor(item: Item, box: Box) -> bool:
                level = box.index(item) + offset
                return 0 <= level < len(box) and box[level].color == color

            return Phrase(f"{preposition} a {color} block", test_neighbor)
        end = self._choose("top|top|top|base|base|bottom")
        index = -1 if end == "top" else 0
        if is_inside_box or self._random.random() < 0.4:
            text = f"at the {end}" if is_inside_box else f"as the {end} of a tower"
            return Phrase(text, lambda item, box: item == box[index])
        height = self._sample_number(max_number=4)
        text = f"as the {end} of a tower with {height.format_noun('block')}"
        return Phrase(text, lambda item, box: item == box[index] and height.test(len(box)))

    def _sample_quantifier(self, max_number: int) -> _Quantifier:
        form = self._random.random()
        if form < 0.35:
            return _Quantifier("a", lambda count: count > 0, False)
        if form < 0.4:
            return _Quantifier("no", lambda count: count == 0, False)
        return self._sample_number(max_number)

    def _sample_number(self, max_number: int) -> _Quantifier:
        [number] = self._random.choices(range(1, max_number + 1), _NUMBER_WEIGHTS[:max_number])
        [modifier] = self._random.choices(list(_COMPARISONS), _COMPARISON_WEIGHTS)
        compare = _COMPARISONS[modifier]
        return _Quantifier(modifier + self._format_number(number), lambda count: compare(count, number), number > 1)

    def _format_number(self, number: int) -> str:
        return self._random.choice([str(number), NUMBER_WORDS[number]])

    def _choose_noun(self) -> str:
        return "block" if self.has_towers else self._choose("item|item|object")

    def _choose(self, alternatives: str) -> str:
        return self._random.choice(alternatives.split("|"))


def _collect_colors(box: Box) -> set[str]:
    return {item.color for item in box}
