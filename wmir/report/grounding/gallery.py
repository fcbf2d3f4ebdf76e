"""Rows as images with their boxes: a bounded sample for a page, or any of them as files."""

import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from PIL import Image

from wmir.boxes import EDGES
from wmir.data.images import open_image
from wmir.errors import WmirError
from wmir.hashing import hash_keys
from wmir.report.grounding.drawing import (
    OTHER_RUN_STYLE,
    PREDICTION_STYLE,
    TARGET_STYLE,
    LineStyle,
    Overlay,
    add_caption,
    draw_with_inset,
)
from wmir.report.pages import encode_jpeg_url

type Row = dict[str, Any]

MAX_PAGE_IMAGES = 240

_FILTER_COLUMNS = ["entity", "size", "outcome"]
_PAGE_SIDE = 340
_MIN_FILE_SIDE, _MAX_FILE_SIDE = 600, 1600
_MAX_TEXT_LENGTH = 300


@dataclass(frozen=True)
class Gallery:
    """Rows to draw, of one run or of two.

    Attributes:
        runs: Each run's name and scored rows. Two runs' rows are aligned, and filters apply to the first's.
        image_directory: The directory that their image paths are relative to.
    """

    runs: Sequence[tuple[str, pd.DataFrame]]
    image_directory: Path

    @property
    def rows(self) -> pd.DataFrame:
        return self.runs[0][1]

    @property
    def legend(self) -> list[tuple[str, LineStyle]]:
        names = (name for name, _ in self.runs)
        return [("target", TARGET_STYLE), *zip(names, (PREDICTION_STYLE, OTHER_RUN_STYLE), strict=False)]

    def select_rows(self, selector: pd.Series | pd.Index) -> Gallery:
        """Return the rows that a mask or an index selects."""
        runs = [(name, rows.loc[selector].reset_index(drop=True)) for name, rows in self.runs]
        return Gallery(runs, self.image_directory)

    def select_disagreements(self) -> Gallery:
        """Return the rows that exactly one of two runs matches."""
        (_, first_rows), (_, second_rows) = self.runs
        return self.select_rows(first_rows["match"] != second_rows["match"])

    def sample_rows(self, limit: int) -> Gallery:
        """Return at most `limit` rows: one per entity and outcome, most frequent first, then a second, and so on."""
        order = hash_keys((self.rows["image"] + self.rows["entity"]).tolist(), "gallery", 0).argsort(kind="stable")
        rows = self.rows[_FILTER_COLUMNS].iloc[order]
        rank_within_size = rows.groupby(_FILTER_COLUMNS, observed=True).cumcount()
        groups = rows.iloc[rank_within_size.argsort(kind="stable")].groupby(["entity", "outcome"])
        ranks = pd.DataFrame({"round": groups.cumcount(), "rarity": -groups["size"].transform("size")})
        return self.select_rows(ranks.sort_values(["round", "rarity"], kind="stable").index[:limit])

    def build_page_context(self, limit: int = MAX_PAGE_IMAGES) -> dict[str, Any]:
        """Return the argument of the templates' `gallery` macro."""

        def build_card(_: int, image: Image.Image, rows: list[Row]) -> dict[str, Any]:
            described_rows = [row | {"description": _describe_outcome(row)} for row in rows]
            return {"image_url": encode_jpeg_url(image), "rows": described_rows}

        cards = self.sample_rows(limit)._map_images(build_card, _PAGE_SIDE)
        counts = self.rows.groupby(_FILTER_COLUMNS, observed=True).size()
        return {
            "cards": [card for card in cards if card],
            "unreadable_count": cards.count(None),
            "image_directory": self.image_directory,
            "legend": self.legend,
            "row_count": len(self.rows),
            "counts": [[*key, int(count)] for key, count in counts.items()],
            "choices": {column: _list_choices(self.rows[column]) for column in _FILTER_COLUMNS},
        }

    def write_images(self, directory: Path) -> list[str | None]:
        """Write every row as a captioned JPEG. Return each file's name, or None where the image is unreadable."""
        digit_count = len(str(len(self.rows)))

        def write_image(index: int, image: Image.Image, rows: list[Row]) -> str:
            first = rows[0]
            lines = [f"{first['entity']} ({first['size']}, solid blue) in {Path(first['image']).name}"]
            for (name, _), row, style in zip(self.runs, rows, ("dashed orange", "dotted white"), strict=False):
                lines.append(f"{name} ({style}): {_describe_outcome(row)}")
                if row["prompt"]:
                    lines.append(f"    {row['prompt']} → {row['text'] or '(nothing)'}")
            entity = re.sub(r"\W+", "-", first["entity"], flags=re.ASCII)[:40]
            file_name = f"{index + 1:0{digit_count}d}_{entity}_{first['outcome']}.jpg"
            add_caption(image, lines).save(directory / file_name, quality=92, subsampling=0)
            return file_name

        return self._map_images(write_image, None)

    def _map_images[T](self, function: Callable[[int, Image.Image, list[Row]], T], side: int | None) -> list[T | None]:
        """Return `function` of each row's index, drawn image and values in each run. Each file is read once."""
        records = [rows.assign(text=rows["text"].str[:_MAX_TEXT_LENGTH]).to_dict("records") for _, rows in self.runs]
        results: list[T | None] = [None] * len(self.rows)

        def draw_rows(name: str, indices: Sequence[int]) -> None:
            try:
                image = open_image(self.image_directory / name)
            except WmirError:
                return
            output_side = side or min(max(*image.size, _MIN_FILE_SIDE), _MAX_FILE_SIDE)
            for index in indices:
                rows = [run_records[index] for run_records in records]
                target = tuple(rows[0][edge] for edge in EDGES)
                boxes = [target, *(row["box"] for row in rows)]
                overlays = [Overlay(box, style) for box, (_, style) in zip(boxes, self.legend, strict=True) if box]
                results[index] = function(index, draw_with_inset(image, target, overlays, output_side), rows)

        indices_by_image = self.rows.groupby("image").indices
        with ThreadPoolExecutor() as executor:
            list(executor.map(draw_rows, indices_by_image, indices_by_image.values()))
        return results


def _describe_outcome(row: Row) -> str:
    other_entity = f" ({row['mistaken_for']})" if row["mistaken_for"] else ""
    iou = f", IoU {row['iou']:.2f}" if row["box"] else ""
    return f"{row['outcome'].replace('_', ' ')}{other_entity}{iou}"


def _list_choices(column: pd.Series) -> list[str]:
    values = list(column.unique())
    return sorted(values, key=list(column.cat.categories).index if column.dtype == "category" else str.casefold)
