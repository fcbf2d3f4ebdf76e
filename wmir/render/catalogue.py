"""The room types and entity types in `catalogue.toml`."""

import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class RoomType:
    """A type of room.

    Attributes:
        probability: Its weight when a home's rooms are drawn.
        side_range: The bounds of its width and depth, in metres.
        has_tiles: Whether its floor has tiles instead of boards.
        wall_furniture: The entity types along its walls. A repeated one may occur several times.
        table: The entity type at its centre.
    """

    probability: float
    side_range: Sequence[float]
    has_tiles: bool
    wall_furniture: Sequence[str]
    table: str | None = None


@dataclass(frozen=True)
class EntityType:
    """A type of object, named as in ProcTHOR.

    Attributes:
        words: Its lexical references, which are model-labelled. As in the study, some are only loosely related.
        models: The names of its 3D models in the furniture libraries.
        unseen_models: The names of those that only `--furniture unseen` uses.
        chair_count: The number of its sides that may have a chair.
        central_child: The entity type that always stands on it.
        max_children: The maximum number of further objects on it.
        children: The entity types that those are drawn from. A repeated one is more probable.
    """

    words: Sequence[str]
    models: Sequence[str] = ()
    unseen_models: Sequence[str] = ()
    chair_count: int = 0
    central_child: str | None = None
    max_children: int = 0
    children: Sequence[str] = ()


_CATALOGUE = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))

EXCLUDED_MODELS = frozenset(_CATALOGUE["excluded_models"])
ROOM_TYPES = {name: RoomType(**values) for name, values in _CATALOGUE["rooms"].items()}
ENTITY_TYPES = {name: EntityType(**values) for name, values in _CATALOGUE["entities"].items()}
