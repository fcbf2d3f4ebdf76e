"""The part of the report for the task `placement`: each placement's views, attention map, captions and neighbours."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib import colormaps
from PIL import Image

from wmir.answers import Query
from wmir.data.placement.views import load_view
from wmir.errors import WmirError
from wmir.metrics.captions import BLEU_STATISTICS
from wmir.metrics.placement import RATE_SPECS
from wmir.report.metric_tables import describe_interval
from wmir.report.pages import encode_jpeg_url
from wmir.report.plots import PlotWriter
from wmir.report.renderer import PageContext, ReportRenderer
from wmir.report.summary import get_unit
from wmir.report.table import DECIMAL, PERCENT
from wmir.results import Run
from wmir.runs.directory import ANSWERS
from wmir.runs.journal import read_answers
from wmir.terminal import escape_text, format_count

_MAX_CARDS = 60
_THUMBNAIL_SIZE = (200, 200)
_RATE_TEXTS = {"collision_accuracy": "predicted correctly", "obstacle_accuracy": "named correctly"}


class Card(NamedTuple):
    """A placement. `image_urls` are by label, and empty if a file cannot be read."""

    image: str
    image_urls: dict[str, str]
    text: str
    cider_d: float
    probability: float | None
    outcome: str
    captions: list[str]
    neighbors: list[tuple[str, float]]


class PlacementRenderer(ReportRenderer):
    report_template = "placement/report.html"
    further_columns = (
        ("BLEU-4", DECIMAL),
        ("ROUGE-L", DECIMAL),
        *((str(spec.short_label), PERCENT) for spec in RATE_SPECS),
    )

    def describe_metrics(self, run: Run) -> dict[str, str]:
        fields = super().describe_metrics(run)
        for spec in (spec for spec in RATE_SPECS if spec.name in run.metrics):
            interval = describe_interval(run.metrics[f"{spec.name}_interval"], spec, get_unit(run))
            rows = format_count(run.metrics[f"{spec.name}_rows"], "row")
            fields[spec.label] = f"{PERCENT(run.metrics[spec.name])} of {rows} {_RATE_TEXTS[spec.name]} ({interval})"
        return fields

    def list_further_values(self, run: Run) -> list[float | None]:
        return [run.metrics.get(name) for name in ("bleu_4", "rouge_l", *(spec.name for spec in RATE_SPECS))]

    def build_results_table(self, rows: pd.DataFrame) -> pd.DataFrame:
        table = rows.drop(columns=list(BLEU_STATISTICS)).astype({spec.name: "boolean" for spec in RATE_SPECS})
        names = {
            "prompt": "object_image",
            "collision_accuracy": "collision_correct",
            "obstacle_accuracy": "obstacle_named",
        }
        return table.rename(columns=names)

    def render_run(self, run: Run, directory: Path, plots: PlotWriter, images_option: str | None) -> PageContext:
        return {"breakdowns": self.render_breakdowns(run, plots), "cards": list(_build_cards(run))}


def _build_cards(run: Run) -> Iterator[Card]:
    """Yield evenly spaced rows, from the lowest CIDEr-D to the highest."""
    rows = run.rows.sort_values("cider_d", kind="stable")
    rows = rows.iloc[np.linspace(0, len(rows) - 1, min(len(rows), _MAX_CARDS)).round().astype(int)]
    queries = set(map(Query, rows["image"], rows["prompt"], strict=True))
    answers = {query: answer for query, answer in read_answers(run.folder / ANSWERS) if query in queries}
    for row in rows.itertuples():
        answer = answers[Query(row.image, row.prompt)]
        paths = [run.image_directory / name for name in (row.image, row.depth, row.prompt, row.object_depth)]
        yield Card(
            image=escape_text(row.image),
            image_urls=_encode_views(paths, answer.attention),
            text=escape_text(answer.text),
            cider_d=row.cider_d,
            probability=None if math.isnan(row.collision_probability) else row.collision_probability,
            outcome=escape_text(row.outcome),
            captions=list(map(escape_text, row.captions.split("\n"))),
            neighbors=[(escape_text(caption), weight) for caption, weight in answer.neighbors],
        )


def _encode_views(paths: Sequence[Path], attention: Sequence[Sequence[float]]) -> dict[str, str]:
    try:
        destination, held_object = load_view(paths[0], paths[1]), load_view(paths[2], paths[3])
    except WmirError:  # the data may have moved since the run
        return {}
    images = {"Destination": destination.image, "Its depth": _draw_depth(destination.depth)}
    if attention:
        images["Attention"] = _draw_attention(destination.image, np.array(attention))
    images |= {"Held object": held_object.image, "Object's depth": _draw_depth(held_object.depth)}
    for image in images.values():
        image.thumbnail(_THUMBNAIL_SIZE)
    return {label: encode_jpeg_url(image) for label, image in images.items()}


def _draw_depth(depth: np.ndarray) -> Image.Image:
    """The nearest point is white, and the farthest and unknown ones are black."""
    nearness = np.divide(1, depth, out=np.zeros_like(depth), where=depth > 0)
    return Image.fromarray(np.interp(nearness, np.percentile(nearness[depth > 0], (0, 100)), (0, 255)).astype(np.uint8))


def _draw_attention(image: Image.Image, attention: np.ndarray) -> Image.Image:
    heat_map = Image.fromarray(colormaps["inferno"](attention, bytes=True)).convert("RGB")
    return Image.blend(image.convert("L").convert("RGB"), heat_map.resize(image.size, Image.Resampling.BILINEAR), 0.6)
