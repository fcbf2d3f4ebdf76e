"""Building prompts from objects, and finding the objects that each prompt denotes."""

from collections.abc import Sequence
from string import Formatter
from typing import NamedTuple

import numpy as np
import pandas as pd

from wmir.data.selection import build_row_keys
from wmir.errors import WmirError
from wmir.hashing import hash_keys

PRESETS = {"entity": "{entity}", "parent": "{entity} on the {parent}", "lexical": "{word}"}


class Prompt(NamedTuple):
    """A text that denotes an object."""

    text: str
    word: str  # the lexical reference in it, if any
    is_preferred: bool  # from the first template whose fields the object has


class Template:
    """A format string with the fields `{entity}`, `{parent}` and `{word}`. `option` names it in errors."""

    def __init__(self, text: str, option: str) -> None:
        self.text = PRESETS.get(text, text)
        try:
            replacements = [part[1:] for part in Formatter().parse(self.text) if part[1] is not None]
        except ValueError as error:
            raise WmirError(f"{option} {text!r} is not a template: {error}") from error
        self.fields = {name for name, _, _ in replacements}
        has_formatting = any(spec or conversion for _, spec, conversion in replacements)
        if has_formatting or not self.fields <= {"entity", "parent", "word"} or not self.fields & {"entity", "word"}:
            raise WmirError(
                f"{option} must be entity, parent, lexical, or a template with {{entity}} or {{word}} "
                f"and optionally {{parent}}, not {text!r}"
            )

    def format_prompts(self, entity: str, parent: str, words: Sequence[str]) -> list[tuple[str, str]]:
        """Return each prompt for an object, with its word. The list is empty if the object lacks a field.

        >>> Template("{word} on the {parent}", "prompt").format_prompts("Mug", "Desk", ["coffee_cup"])
        [('coffee cup on the Desk', 'coffee cup')]
        """
        if "parent" in self.fields and not parent:
            return []
        if "word" not in self.fields:
            return [(self.text.format(entity=entity, parent=parent), "")]
        spaced_words = (" ".join(word.replace("_", " ").split()) for word in words)
        return [(self.text.format(entity=entity, parent=parent, word=word), word) for word in spaced_words if word]


class PromptBuilder:
    """Tries the template `prompt`, then `fallback`, then the entity's name, which every object has."""

    def __init__(self, prompt: str | None, fallback: str | None) -> None:
        self._templates = [
            Template(prompt or "entity", "data.prompt"),
            Template(fallback or "entity", "data.fallback"),
            Template("entity", "the last fallback"),
        ]

    def list_prompts(self, entity: str, parent: str, words: Sequence[str]) -> list[Prompt]:
        """Return every distinct text that denotes an object, the preferred ones first.

        Fallbacks are among them: when a mug on the floor is queried as "Mug", that denotes the mugs on tables too.
        """
        prompts: dict[str, Prompt] = {}
        for template in self._templates:
            is_preferred = not prompts
            for text, word in template.format_prompts(entity, parent, words):
                prompts.setdefault(text, Prompt(text, word, is_preferred))
        return list(prompts.values())

    def build_query_targets(self, objects: pd.DataFrame, word_seed: int | None = None) -> pd.DataFrame:
        """Return one row per object and text that denotes it: `object` (an index), `prompt`, `word` and `scored`.

        All preferred prompts are `scored` or, with a `word_seed`, one random one per object.
        """
        self._require_fields(objects)
        # A dataset has few distinct descriptions, so the prompts of each are built once.
        codes_by_description: dict[tuple[str, str, tuple[str, ...]], int] = {}
        names = objects["phrase"].where(objects["phrase"] != "", objects["entity"])
        descriptions = zip(names.tolist(), objects["parent"].tolist(), map(tuple, objects["words"]), strict=True)
        codes = np.fromiter(
            (codes_by_description.setdefault(description, len(codes_by_description)) for description in descriptions),
            np.int64,
        )
        prompts = pd.DataFrame(
            [
                (code, rank, *prompt)
                for description, code in codes_by_description.items()
                for rank, prompt in enumerate(self.list_prompts(*description))
            ],
            columns=["code", "rank", "prompt", "word", "scored"],
        )
        targets = pd.DataFrame({"object": np.arange(len(objects)), "code": codes}).merge(prompts, on="code")
        preferred_counts = prompts.groupby("code")["scored"].sum().to_numpy(np.uint64)[codes]
        if word_seed is not None and preferred_counts.max() > 1:
            selected_ranks = hash_keys(build_row_keys(objects).tolist(), "word", word_seed) % preferred_counts
            targets["scored"] = targets["rank"] == selected_ranks.astype(np.int64)[targets["object"]]
        return targets.sort_values(["object", "rank"], ignore_index=True)[["object", "prompt", "word", "scored"]]

    def _require_fields(self, objects: pd.DataFrame) -> None:
        """Raise `WmirError` if every row would use the fallback, so that the run would measure another prompt."""
        fields = self._templates[0].fields
        if "parent" in fields and not objects["parent"].ne("").any():
            raise WmirError("data.prompt names a parent, but no object in this data has one")
        if "word" in fields and not any(map(len, objects["words"])):
            raise WmirError("data.prompt names a lexical reference, but no object in this data has one")
