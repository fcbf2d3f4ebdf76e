"""The base of a task whose data is one table, with an image, a prompt and a target in each row."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import pyarrow as pa

from wmir.data.csv_file import CsvFile
from wmir.data.dataset import Source
from wmir.data.table_dataset import TableDataset, load_table_dataset
from wmir.data.training_set import TrainingSet
from wmir.data.values import normalize_name, report_read_errors
from wmir.errors import WmirError
from wmir.hashing import hash_file, hash_json, hash_source_file
from wmir.settings import DataSettings, FitSettings, ScoringProtocol, Zoom
from wmir.tasks.task import Task


class TableTask[TargetT](Task[TableDataset, TargetT]):
    """A subclass supplies `name`, `scorer_class` and `target_column`.

    Attributes:
        target_column: The column whose value is a prompt's training target.
        parse_target: Converts a CSV cell of that column. It raises `ValueError` for an invalid one.
        allows_several_targets: Whether rows with the same image and prompt may differ in their target, as captions do.
    """

    target_column: ClassVar[str]
    dataset_class: ClassVar[type[TableDataset]] = TableDataset
    parse_target: ClassVar[Callable[[str], object]] = str
    allows_several_targets: ClassVar[bool] = False

    def read_tables(self, path: Path) -> Iterator[pa.Table]:
        """Yield the rows of the file `data.root`, as `load_table_dataset` takes them. Raise `ValueError` if invalid.

        By default the file is a CSV, whose columns other than the target are texts.
        """
        required_columns = ("image", "prompt", self.target_column)

        def parse_row(row: dict[str, str]) -> dict[str, object]:
            if empty_columns := [column for column in required_columns if not row[column]]:
                raise ValueError(f"{empty_columns[0]} is empty")
            cells = {column: normalize_name(cell) for column, cell in row.items() if column}
            target = type(self).parse_target(cells[self.target_column])
            return cells | {"image": row["image"], self.target_column: target}

        file = CsvFile.find_header(path, [required_columns], f"a table for the task {self.name}")
        rows = list(file.read_rows(parse_row))
        if not rows:
            raise ValueError("it has no row")
        yield pa.Table.from_pylist(rows)

    def normalize_target(self, target: Any) -> str:
        """Return a text that is equal for equivalent values of `target_column`."""
        return str(target)

    def find_source(self, settings: DataSettings, path: Path) -> Source:
        """Return the source at `path`, which is `settings.root`. By default that is a file for `read_tables`."""
        if not path.is_file():
            raise WmirError(f"the task {self.name} needs a file as --data.root, not {settings.root!r}")
        return Source(
            root=str(path),
            image_directory=Path(settings.images).expanduser().absolute() if settings.images else path.parent,
            cache_key=hash_json([self.name, hash_source_file(type(self)), path.suffix, hash_file(path)]),
            read_tables=partial(self._read_valid_tables, path),
        )

    def recognizes_data(self, settings: DataSettings) -> bool:
        path = Path(settings.root or "").expanduser().absolute()
        try:
            # A directory of homes with a task's table is also data for grounding.
            source = self.find_source(settings, path)
            return source.root == str(path) and any(source.read_tables())
        except WmirError, OSError:
            return False

    def load_dataset(
        self, settings: DataSettings, excluded_image_hashes: Collection[str], protocol: ScoringProtocol | None
    ) -> TableDataset:
        if not settings.root:
            raise WmirError(f"the task {self.name} needs --data.root")
        source = self.find_source(settings, Path(settings.root).expanduser().absolute())
        dataset = load_table_dataset(source, settings, excluded_image_hashes, self.dataset_class)
        if not self.allows_several_targets:
            self._require_one_target(dataset)
        return dataset

    def load_training_set(self, data: DataSettings, fit: FitSettings, zoom: Zoom | None) -> TrainingSet[TargetT]:
        """Of several rows for one image and prompt, each epoch draws one."""
        dataset = self.load_dataset(data, (), None)
        rows = dataset.rows
        targets = zip(rows["image"], rows["prompt"], rows[self.target_column].tolist(), strict=True)
        return TrainingSet([dataset], group_targets(targets))

    def _require_one_target(self, dataset: TableDataset) -> None:
        rows = dataset.rows[dataset.rows.duplicated(["image", "prompt"], keep=False)]
        targets = rows[self.target_column].map(self.normalize_target)
        for (image, prompt), values in targets.groupby([rows["image"], rows["prompt"]]).unique().items():
            if len(values) > 1:
                raise WmirError(
                    f"{dataset.source.root} has different values of {self.target_column} for {image} and {prompt!r}: "
                    f"{values[0][:60]!r} and {values[1][:60]!r}"
                )

    def _read_valid_tables(self, path: Path) -> Iterator[pa.Table]:
        with report_read_errors(path):
            for table in self.read_tables(path):
                if self.target_column not in table.column_names:
                    raise ValueError(f"it has no column {self.target_column}")
                if table[self.target_column].null_count:
                    raise ValueError(f"its column {self.target_column} has an empty value")
                yield table


def group_targets[TargetT](targets: Iterable[tuple[str, str, TargetT]]) -> dict[str, list[dict[str, TargetT]]]:
    """Return `TrainingSet.targets_by_image` for triples of an image, a prompt and a target.

    An image's alternative `n` has each prompt's target `n` or, if the prompt has fewer, its first.
    """
    targets_by_image: dict[str, list[dict[str, TargetT]]] = {}
    occurrences: Counter[tuple[str, str]] = Counter()
    for image, prompt, target in targets:
        alternatives = targets_by_image.setdefault(image, [])
        if occurrences[image, prompt] == len(alternatives):
            alternatives.append({})
        alternatives[occurrences[image, prompt]][prompt] = target
        occurrences[image, prompt] += 1
    return {
        image: [alternatives[0] | mapping for mapping in alternatives]
        for image, alternatives in sorted(targets_by_image.items())
    }
