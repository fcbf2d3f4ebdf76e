"""What the harness needs of any task's data: its source, and the selected rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self

import pandas as pd
import pyarrow as pa

from wmir.data.images import open_image
from wmir.errors import WmirError
from wmir.hashing import hash_json, hash_keys
from wmir.settings import ScoringProtocol

SAMPLE_ROOT = Path(__file__).parent / "sample"


@dataclass(frozen=True, kw_only=True)
class Source:
    """Annotation files and their reader.

    Attributes:
        root: The `data.root` that finds the files from any working directory.
        image_directory: The directory that image paths are relative to.
        cache_key: A hash of every input of `read_tables`: file names, contents and options.
        read_tables: Yields the annotations.
        schema: That of the tables. By default it is inferred from the first.
        protocol: The protocol that the annotations are read for.
        other_image_directories: Further candidates for `image_directory`, if `data.images` is not set.
    """

    root: str
    image_directory: Path
    cache_key: str
    read_tables: Callable[[], Iterator[pa.Table]]
    schema: pa.Schema | None = None
    protocol: ScoringProtocol = "instance"
    other_image_directories: Sequence[Path] = ()


@dataclass(frozen=True, kw_only=True)
class Dataset(ABC):
    """The rows that a run queries and scores. A row has at least `environment`, `split`, `image` and `prompt`.

    Attributes:
        group_noun: What summaries call an environment of several images.
        source: Where the data came from.
        annotations: The valid annotations of the selected images, with at least `environment` and `image`.
        skipped: Rows that were selected but cannot be scored, with their `problem`.
        excluded_environments: The environments that were left out because the model was trained on them.
        images: Each selected image's `width`, `height` and the `digest` of its bytes, by image.
        fingerprint: A hash of the rows, their references and the images' bytes. Moving the data does not change it.
        substitutes: For an image, the one that a model gets in its place.
    """

    group_noun: ClassVar[str] = "home"

    source: Source
    annotations: pd.DataFrame
    skipped: pd.DataFrame
    excluded_environments: list[str]
    images: pd.DataFrame
    fingerprint: str
    substitutes: Mapping[str, str] = field(default_factory=dict)

    @property
    def rows(self) -> pd.DataFrame:
        return self.annotations

    def queries(self) -> dict[str, dict[str, int]]:
        """Return, for each image, its prompts and the number of rows of each."""
        queries: dict[str, dict[str, int]] = {}
        for (image, prompt), row_count in self.rows.groupby(["image", "prompt"]).size().items():
            queries.setdefault(image, {})[prompt] = row_count
        return queries

    def build_references(self) -> pd.DataFrame:
        """Return the table that the task's scorer takes, and that a run stores."""
        return self.annotations

    def get_answer_size(self) -> int:
        """Return the number of items in a ranked answer beyond which no score changes."""
        return 1

    def load_inputs(self, image: str) -> Any:
        """Return the input of a model's `preprocess`. Raise `WmirError` if the file changed after validation."""
        image = self.substitutes.get(image, image)
        return open_image(self.source.image_directory / image, self._image_digests[image])

    def shuffle_images(self, seed: int) -> Self:
        """Return the same rows, with a random image of another environment as each one's substitute."""
        images = self.annotations[["environment", "image"]].drop_duplicates("image")
        if images["environment"].nunique() < 2:
            raise WmirError("--data.shuffle_images needs rows of two or more environments; raise any --data.limit")
        # Each environment is contiguous, so a shift by the largest one's size leaves it, unless that is over half.
        ranks = {column: hash_keys(images[column], "shuffle", seed) for column in ("environment", "image")}
        images = images.assign(first=ranks["environment"], second=ranks["image"]).sort_values(["first", "second"])
        names, environments = images["image"].tolist(), images["environment"].tolist()
        shift = int(images["environment"].value_counts().max())
        substitutes = {}
        for index, name in enumerate(names):
            other_index = (index + shift) % len(names)
            if environments[other_index] == environments[index]:
                other_index = next(other for other, value in enumerate(environments) if value != environments[index])
            substitutes[name] = names[other_index]
        return replace(self, substitutes=substitutes, fingerprint=hash_json([self.fingerprint, substitutes]))

    @abstractmethod
    def load_source_annotations(self) -> pd.DataFrame:
        """Return the valid annotations of the entire source, whether or not their images are selected."""

    @cached_property
    def _image_digests(self) -> dict[str, str]:
        return self.images["digest"].to_dict()
