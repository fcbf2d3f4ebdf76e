"""Placements, of which each has four image files."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pandas as pd

from wmir.data.images import check_images
from wmir.data.placement.views import PlacementInputs, RgbdView, find_view_problem, load_view
from wmir.data.table_dataset import TableDataset

FILE_COLUMNS = ["image", "depth", "prompt", "object_depth"]


@dataclass(frozen=True, kw_only=True)
class PlacementDataset(TableDataset):
    """A row is a placement. Its `image` shows the destination, and its `prompt` is the path of the object's image.

    It also has `depth`, `object_depth`, `captions` with one on each line, `collision`, `outcome` and `obstacle`.
    """

    file_columns = FILE_COLUMNS

    @classmethod
    def check_files(cls, directory: Path, rows: pd.DataFrame) -> tuple[pd.DataFrame, pd.Series]:
        files = check_images(directory, pd.unique(rows[FILE_COLUMNS].to_numpy().ravel()).tolist())
        checks = dict(zip(files.index, files.itertuples(index=False), strict=True))

        def find_problem(image: str, depth: str, object_image: str, object_depth: str) -> str:
            if problem := find_view_problem(checks[image], checks[depth]):
                return problem
            if problem := find_view_problem(checks[object_image], checks[object_depth]):
                return f"object's {problem}"
            is_mixed = checks[depth].has_high_depth != checks[object_depth].has_high_depth
            return "depth images differ in their number of bits" if is_mixed else ""

        problems = [find_problem(*paths) for paths in rows[FILE_COLUMNS].itertuples(index=False)]
        return files, pd.Series(problems, rows.index, "str")

    def load_inputs(self, image: str) -> PlacementInputs:
        """A substitute replaces only the destination."""
        objects = {prompt: self._load_view(prompt) for prompt in self._prompts_by_image[image]}
        return PlacementInputs(self._load_view(self.substitutes.get(image, image)), objects)

    def _load_view(self, image: str) -> RgbdView:
        directory, depth = self.source.image_directory, self._depth_by_image[image]
        return load_view(directory / image, directory / depth, self._image_digests[image], self._image_digests[depth])

    @cached_property
    def _prompts_by_image(self) -> dict[str, dict[str, int]]:
        return self.queries()

    @cached_property
    def _depth_by_image(self) -> dict[str, str]:
        return dict(self.rows[FILE_COLUMNS].to_numpy().reshape(-1, 2).tolist())
