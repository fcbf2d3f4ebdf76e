"""The options of the generator of homes."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from wmir.settings.validation import parse_list, require_minimum, require_option

Furniture = Literal["standard", "unseen"]

FURNITURE_DIRECTORY = "/usr/share/sweethome3d/furniture"

_TABLES = ("questions", "tags", "placements")


@dataclass
class RenderSettings:
    """Generate homes with exact boxes, as a dataset.

    Args:
        out: The directory to write. Homes that it already has are kept.
        homes: How many homes. Each has 2 rooms and 24 images.
        first_id: The id of the first; the others follow it. A home depends only on its id and the next two options.
        furniture: With unseen, 14 entity types get 3D models that standard homes never have. For testing only.
        variation: Vary the proportions, materials and light, and add camera noise. For training data.
        workers: How many processes. By default one for each core, up to 16.
        libraries: The directory of Sweet Home 3D's furniture libraries.
        with_: The tables to write for all the directory's homes, separated by commas: questions, tags,
            placements.
        wrong_tags: The probability that a tag in tags.jsonl names an entity type that the image lacks.
    """

    positional: ClassVar = {"out": "OUT"}
    out: str
    homes: int = 60
    first_id: int = 1000
    furniture: Furniture = "standard"
    variation: bool = False
    workers: int | None = None
    libraries: str = FURNITURE_DIRECTORY
    with_: list[str] | str | None = None
    wrong_tags: float = 0.2

    def __post_init__(self) -> None:
        require_option(self.out != "", "out", self.out, "a path")
        require_minimum(1, {"homes": self.homes, "workers": self.workers})
        require_minimum(0, {"first_id": self.first_id})
        self.with_ = parse_list(self.with_)
        require_option(set(self.with_ or ()) <= set(_TABLES), "with", self.with_, f"any of {', '.join(_TABLES)}")
        require_option(0 <= self.wrong_tags <= 1, "wrong_tags", self.wrong_tags, "a probability from 0 to 1")
