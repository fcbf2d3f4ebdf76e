"""The datasets and models that wmir and its baselines receive."""

import argparse
import json
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count, cycle
from pathlib import Path

import pandas as pd

from benchmarks.measurement import Measurement, measure_call
from wmir.boxes import EDGES
from wmir.data.benchmark import load_benchmark
from wmir.data.grounding.homes import find_homes
from wmir.hashing import hash_file
from wmir.settings import DataSettings
from wmir.terminal import format_count

INPUTS = ("large", "small", "1", "7", "30")  # homes, and tables with that number of queries per image

_SMALL_ROW_COUNT = 20
_SEED = 2027  # no profile has used this sample
# All are COCO labels, since a detector skips an image if none of its phrases matches a label.
_PHRASES = (
    *("chair", "couch", "potted plant", "bed", "dining table", "toilet", "tv", "laptop", "mouse", "remote"),
    *("keyboard", "cell phone", "microwave", "oven", "toaster", "sink", "refrigerator", "book", "clock", "vase"),
    *("scissors", "teddy bear", "toothbrush", "bottle", "wine glass", "cup", "fork", "knife", "spoon", "bowl"),
)


@dataclass(frozen=True)
class Case:
    """One input: as `flags` of a wmir command, and as a JSON `table` of image paths, prompts and boxes."""

    name: str
    title: str
    flags: list[str]
    table: Path
    row_count: int


class Inputs:
    """Data and models, created on first use."""

    def __init__(self, directory: Path, options: argparse.Namespace) -> None:
        self.directory, self.options = directory, options
        self.homes: Path = options.homes.absolute()

    def create_directory(self) -> Path:
        """Return a new, empty directory."""
        return Path(tempfile.mkdtemp(dir=self.directory))

    def measure_call(self, function: str, *arguments: object) -> Measurement:
        """Measure `benchmarks.<function>` in a process with an empty `datasets` cache."""
        return measure_call(f"benchmarks.{function}", *arguments, cache_directory=self.create_directory())

    def prepare_model(self, name: str) -> Path:
        """Return the directory of `kosmos2`, `cogvlm` or `cogvlm-full`, with random weights."""
        directory = (self.options.models or self.directory) / name
        if not directory.exists():
            partial_directory = directory.with_suffix(".partial")
            if name == "kosmos2":
                self.measure_call("random_models:save_full_size_kosmos2", partial_directory, self.options.processor)
            else:
                phrases = [*_PHRASES, *self._load_rows(self._select_homes(None))["prompt"].unique()]
                self.measure_call("random_models:save_random_cogvlm", partial_directory, phrases, name == "cogvlm-full")
            partial_directory.rename(directory)
        for path in directory.iterdir():
            hash_file(path)  # warms the page cache for the first measured process
        return directory

    def generate_cases(self, row_count: int, image_count: int) -> Iterator[Case]:
        """Yield the selected inputs. "large" has about `row_count` rows, and each table `image_count` images."""
        for name in (name for name in INPUTS if name in self.options.inputs):
            if name.isdigit():
                data, label = self._write_phrase_table(self.scale_count(image_count), int(name)), f"{name} per image"
            elif name == "large":
                data, label = self._select_representative_sample(self.scale_count(row_count)), "homes"
            else:
                data, label = self._select_homes(_SMALL_ROW_COUNT), "homes"
            rows, table = self._load_rows(data), self.create_directory() / "rows.json"
            rows.to_json(table, orient="records")
            flags = [f"--data.{option}={value}" for option, value in vars(data).items() if value is not None]
            title = f"{label}: {format_count(len(rows), 'row')}, {format_count(rows['image'].nunique(), 'image')}"
            yield Case(name, title, flags, table, len(rows))

    def replicate_homes(self, row_count: int) -> Path:
        """Return a directory of at least `row_count` rows: renamed copies of the homes, with symlinked images."""
        root, image_paths = self.create_directory(), self._load_rows(self._select_homes(None))["image"]
        homes = [self.homes / file for file in find_homes(self.homes)]
        row_counts = {home: image_paths.str.startswith(f"{home.parent}/").sum() for home in homes}
        for copy_index, home in zip(count(), cycle(homes)):
            if row_count <= 0:
                break
            directory = root / f"group{copy_index % 10}/{copy_index}"
            directory.mkdir(parents=True)
            (directory / "images").symlink_to(home.parent / "images")
            content = json.loads(home.read_bytes()) | {"copy": copy_index}
            (directory / f"gen_{copy_index}.json").write_text(json.dumps(content, indent=1))
            row_count -= row_counts[home]
        return root

    def scale_count(self, base_count: int) -> int:
        return max(1, round(base_count * self.options.size))

    def _select_homes(self, row_count: int | None) -> DataSettings:
        return DataSettings(str(self.homes), split="all", limit=row_count, seed=_SEED)

    def _select_representative_sample(self, row_count: int) -> DataSettings:
        """Return the first sample whose rows per image, which determine the speedup, are within 10% of the mean."""

        def compute_rows_per_image(data: DataSettings) -> float:
            return self._load_rows(data).groupby("image").size().mean()

        expected = compute_rows_per_image(self._select_homes(None))
        samples = (replace(self._select_homes(row_count), seed=_SEED + offset) for offset in range(100))
        return next(
            (sample for sample in samples if abs(compute_rows_per_image(sample) / expected - 1) < 0.1),
            self._select_homes(row_count),
        )

    def _write_phrase_table(self, image_count: int, query_count: int) -> DataSettings:
        images = load_benchmark(self._select_homes(None)).images
        names = images.index.to_series().sample(frac=1, random_state=_SEED)[:image_count]
        phrases = cycle(_PHRASES)
        records = [(name, next(phrases), 0.2, 0.3, 0.6, 0.7) for name in names for _ in range(query_count)]
        path = self.create_directory() / "phrases.csv"
        pd.DataFrame(records, columns=["image", "phrase", *EDGES]).to_csv(path, index=False)
        return DataSettings(str(path), str(self.homes), "xyxy_fractions", "all")

    def _load_rows(self, data: DataSettings) -> pd.DataFrame:
        rows = load_benchmark(data).rows
        boxes = rows[EDGES].to_numpy().tolist()
        return rows[["prompt"]].assign(image=f"{self.homes}/" + rows["image"], box=boxes)
