"""The names of entity types: formatting them, and matching them whatever their case and spacing."""

import difflib
import re
from collections.abc import Collection
from functools import lru_cache

from wmir.data.values import normalize_name
from wmir.errors import WmirError

_WORD_START = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")


@lru_cache(maxsize=4096)
def format_entity_name(asset_type: str) -> str:
    """Split a ProcTHOR type at its capitals.

    >>> [format_entity_name(name) for name in ("ArmChair", "TVStand", "CD")]
    ['Arm Chair', 'TV Stand', 'CD']
    """
    return _WORD_START.sub(" ", normalize_name(asset_type))


def fold_name(name: str) -> str:
    """Return `name` without case, spaces, underscores and hyphens.

    >>> fold_name("Arm Chair"), fold_name("arm_chair"), fold_name("T-Shirt")
    ('armchair', 'armchair', 'tshirt')
    """
    return re.sub(r"[\s_-]+", "", name.casefold())


def match_names(requested_names: Collection[str], known_names: Collection[str], option: str) -> list[str]:
    """Return every one of `known_names` that is a spelling of a requested name. Raise `WmirError` if one has none."""
    spellings = {fold_name(name): name for name in known_names}
    for name in requested_names:
        if fold_name(name) not in spellings:
            similar = [spellings[match] for match in difflib.get_close_matches(fold_name(name), spellings)]
            hint = f"did you mean {' or '.join(similar)}?" if similar else f"it has {', '.join(sorted(known_names))}"
            raise WmirError(f"{option}: the data has no {name!r}; {hint}")
    folded_names = set(map(fold_name, requested_names))
    return [name for name in known_names if fold_name(name) in folded_names]
