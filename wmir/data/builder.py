"""The `datasets` builder, through which every source becomes a cached Arrow table."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path

import datasets
import pandas as pd
import pyarrow as pa
from datasets.builder import Key
from datasets.exceptions import DatasetGenerationError

from wmir.data.dataset import Source
from wmir.errors import WmirError
from wmir.hashing import hash_file, hash_json

_SPLIT_NAME = "annotations"


@cache
def hash_package_code() -> str:
    """Return a hash of all of wmir's modules, so that no change to a reader can leave stale rows in a cache."""
    package_directory = Path(__file__).parents[1]
    return hash_json([hash_file(path) for path in sorted(package_directory.rglob("*.py"))])


class AnnotationBuilder(datasets.ArrowBasedBuilder):
    """Every annotation of a source. Images stay on disk, as relative paths."""

    def __init__(self, source: Source) -> None:
        self.source = source
        # The config's name is that of the cache directory.
        super().__init__(dataset_name="wmir", config_name=hash_json([source.cache_key, hash_package_code()]))

    def _info(self) -> datasets.DatasetInfo:
        schema = self.source.schema
        return datasets.DatasetInfo(features=None if schema is None else datasets.Features.from_arrow_schema(schema))

    def _split_generators(self, dl_manager: datasets.DownloadManager) -> list[datasets.SplitGenerator]:
        return [datasets.SplitGenerator(name=_SPLIT_NAME)]

    def _generate_tables(self) -> Iterator[tuple[Key, pa.Table]]:
        row_count = 0
        for index, table in enumerate(self.source.read_tables()):
            row_count += len(table)
            yield Key(0, index), table
        if not row_count:
            raise WmirError(f"{self.source.root} lists no object in any image")


def load_annotations(source: Source) -> pd.DataFrame:
    """Build the table of `source`, or read it from the `datasets` cache."""
    builder = AnnotationBuilder(source)
    try:
        builder.download_and_prepare()
    except DatasetGenerationError as error:
        if isinstance(error.__cause__, WmirError | OSError):
            raise error.__cause__ from None
        raise
    return builder.as_dataset(split=_SPLIT_NAME).data.table.to_pandas()
