"""The options of the commands that load no model."""

from dataclasses import asdict, dataclass, field, replace
from typing import ClassVar, Literal

from wmir.errors import WmirError
from wmir.settings.groups import DataSettings, Outcome, SizeBuckets, SizeName
from wmir.settings.validation import parse_list, require_minimum, require_option, validate_threshold


@dataclass
class OtherBuckets:
    """Upper bounds of the size buckets, as fractions of the image. By default as in the run.

    Args:
        tiny: Targets below this fraction are tiny.
        small: Other targets below this fraction are small.
        medium: Other targets below this fraction are medium.
    """

    tiny: float | None = None
    small: float | None = None
    medium: float | None = None

    def apply_to(self, buckets: SizeBuckets) -> SizeBuckets:
        """Return `buckets` with the bounds that are set here."""
        overrides = {name: bound for name, bound in asdict(self).items() if bound is not None}
        return replace(buckets, **overrides)


@dataclass(kw_only=True)
class ReadSettings:
    """What the commands that read finished runs share.

    Args:
        threshold: Score again: a row matches when its IoU is greater than this. By default as in the run.
        buckets: Upper bounds of the size buckets.
        images: The directory that image paths start from, if it has moved. For a CSV, by default the CSV's directory.
        out: The directory to write.
    """

    threshold: float | None = None
    buckets: OtherBuckets = field(default_factory=OtherBuckets)
    images: str | None = None
    out: str | None = None

    def __post_init__(self) -> None:
        validate_threshold(self.threshold)
        require_option(self.out != "", "out", self.out, "a path")


@dataclass
class ReportSettings(ReadSettings):
    """Write a run's report and tables from its stored answers.

    Args:
        run: A run directory, or one of the study's result CSVs.
    """

    positional: ClassVar = {"run": "RUN"}
    run: str


@dataclass
class GallerySettings(ReadSettings):
    """Write a run's rows as images, with their target and predicted boxes.

    Args:
        run: A run directory, or one of the study's result CSVs.
        entity: Only these entity types, separated by commas.
        size: Only this size bucket.
        outcome: Only matches, only misses, or only one kind of miss.
        against: Another run: only the rows that one of the two matches and the other misses, with both boxes.
        limit: At most this many images, spread over the entities and outcomes.
    """

    positional: ClassVar = {"run": "RUN"}
    run: str
    entity: list[str] | str | None = None
    size: SizeName | None = None
    outcome: Literal[Outcome, "miss"] | None = None
    against: str | None = None
    limit: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require_minimum(1, {"limit": self.limit})
        self.entity = parse_list(self.entity)


@dataclass
class CompareSettings(ReadSettings):
    """Set runs side by side, and test each one's difference from the first.

    Args:
        runs: Two or more run directories, result CSVs of the study, or 15-column tables.
        names: What to call them, separated by commas. By default, after their paths.
        entity: Also write a table of this entity type across the runs.
    """

    positional: ClassVar = {"runs": "RUN..."}
    runs: list[str]
    names: list[str] | str | None = None
    entity: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.runs) < 2:
            raise WmirError("compare needs two or more runs; for one, use `wmir report`")
        self.names = parse_list(self.names)
        if self.names is not None:
            is_valid = len(self.names) == len(set(self.names)) == len(self.runs)
            require_option(is_valid, "names", self.names, f"{len(self.runs)} different names")


@dataclass
class InspectSettings:
    """Count a dataset's rows, list its problems and show its boxes.

    Args:
        root: What data.root takes: a dataset's directory or file, or "sample".
        data: Which rows to look at.
        buckets: Upper bounds of the size buckets.
        out: The directory to write. By default one under runs/, named after the dataset.
    """

    positional: ClassVar = {"root": "DIR"}
    root: str
    data: DataSettings = field(default_factory=DataSettings)
    buckets: SizeBuckets = field(default_factory=SizeBuckets)
    out: str | None = None

    def __post_init__(self) -> None:
        self.data = replace(self.data, root=self.root, max_skipped=1.0)


@dataclass
class ExportSettings:
    """Write a run's targets and boxes as COCO files.

    Args:
        run: A run directory.
        out: The directory to write. By default coco/ in the run's.
        images: The directory that image paths start from, if it has moved.
    """

    positional: ClassVar = {"run": "RUN"}
    run: str
    out: str | None = None
    images: str | None = None

    def __post_init__(self) -> None:
        require_option(self.out != "", "out", self.out, "a path")
