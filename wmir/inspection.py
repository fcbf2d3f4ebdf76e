"""`wmir inspect`: the contents and problems of a grounding dataset, before any model is run on it."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import get_args

import pandas as pd

from wmir.data.benchmark import load_benchmark
from wmir.data.grounding.warnings import find_annotation_warnings
from wmir.data.splits import SPLITS, get_environment_noun
from wmir.metrics.grounding.scorer import assign_size_buckets
from wmir.report.grounding.contact_sheet import build_contact_sheet, draw_close_ups, draw_frames
from wmir.report.grounding.plots import plot_areas
from wmir.report.output import stage_output
from wmir.report.pages import encode_jpeg_url, write_page
from wmir.report.plots import PlotWriter
from wmir.report.summary import format_fields
from wmir.report.table import COUNT, PERCENT, PRECISE_PERCENT, TEXT, Table
from wmir.runs.tables import write_csv
from wmir.settings import InspectSettings, SizeName
from wmir.terminal import escape_text, format_count

PAGE = "inspection.html"
CONTACT_SHEET = "contact_sheet.jpg"
PROBLEMS = "problems.csv"

_MAX_PRINTED_ENTITIES = 15


@dataclass(frozen=True)
class InspectResult:
    """A dataset's summary `fields`, and the tables `problems`, `splits`, `sizes` and `entities`."""

    directory: Path
    fields: dict[str, str]
    tables: dict[str, Table]

    def summary(self) -> str:
        """Return the text for a terminal."""
        entities, problems = self.tables["entities"], self.tables["problems"]
        entity_text = Table(entities.columns, entities.rows[:_MAX_PRINTED_ENTITIES]).format_text()
        if omitted_rows := entities.rows[_MAX_PRINTED_ENTITIES:]:
            entity_text += f"\nand {len(omitted_rows):,} more"
        sections = [
            format_fields(self.fields),
            self.tables["splits"].format_text(),
            self.tables["sizes"].format_text(),
            entity_text,
            problems.format_text() if problems.rows else "No problems were found.",
            escape_text(f"The page is {self.directory / PAGE}. The contact sheet is {self.directory / CONTACT_SHEET}"),
        ]
        return "\n\n".join(sections)


def inspect(settings: InspectSettings) -> InspectResult:
    """Read and check the dataset exactly as an evaluation would."""
    benchmark = load_benchmark(settings.data)
    source, rows = benchmark.source, benchmark.rows.drop_duplicates("object")
    rows = rows.assign(
        size=assign_size_buckets(rows["area"], settings.buckets), split=pd.Categorical(rows["split"], SPLITS)
    )
    warnings = find_annotation_warnings(benchmark.annotations, benchmark.images)
    warnings = warnings[warnings.index.isin(rows["object"])]
    problems = pd.concat([benchmark.skipped.assign(effect="skipped"), warnings.assign(effect="scored")])
    fields = {"Data": source.root} | _describe_rows(rows, benchmark.images)
    tables = _build_tables(rows, problems)

    output_directory = Path(settings.out or f"runs/{Path(source.root).stem}-inspection").expanduser()
    with stage_output(output_directory, "inspect") as staging_directory:
        write_csv(staging_directory / PROBLEMS, problems)
        write_csv(staging_directory / "entity_counts.csv", tables["entities"].build_dataframe())
        plots = PlotWriter(staging_directory)
        plot_areas(plots, rows["area"], asdict(settings.buckets))
        frames = draw_frames(rows, source.image_directory)
        build_contact_sheet(frames).save(staging_directory / CONTACT_SHEET, quality=88, subsampling=0)
        write_page(
            staging_directory / PAGE,
            "grounding/inspection.html",
            title=Path(source.root).name,
            fields=fields,
            plots=plots.data_urls,
            frames={name: encode_jpeg_url(frame) for name, frame in frames.items()},
            close_ups={
                entity: [(name, encode_jpeg_url(close_up)) for name, close_up in close_ups]
                for entity, close_ups in draw_close_ups(rows, source.image_directory).items()
            },
            **tables,
        )
    return InspectResult(output_directory, fields, tables)


def _describe_rows(rows: pd.DataFrame, images: pd.DataFrame) -> dict[str, str]:
    size_counts = images.groupby(["width", "height"]).size().sort_values(ascending=False, kind="stable")
    width, height = size_counts.index[0]
    other_sizes = f" is the commonest of {len(size_counts):,} sizes" if len(size_counts) > 1 else ""
    homes = f" of {format_count(rows['environment'].nunique(), 'home')}" if get_environment_noun(rows) == "home" else ""
    parent_fraction, word_fraction = rows["parent"].ne("").mean(), rows["words"].map(len).gt(0).mean()
    rows_per_image = len(rows) / len(images)
    return {
        "Rows": f"{len(rows):,} in {format_count(len(images), 'image')}{homes}; {rows_per_image:.1f} per image",
        "Entities": f"{format_count(rows['entity'].nunique(), 'type')}; {parent_fraction:.0%} of the rows have "
        f"a parent, and {word_fraction:.0%} a lexical reference",
        "Boxes": f"{rows['area'].mean():.2%} of the image on average, and {rows['area'].median():.2%} at the median; "
        f"{rows['cut'].mean():.0%} touch its edge",
        "Images": f"{width} by {height} pixels{other_sizes}",
    }


def _build_tables(rows: pd.DataFrame, problems: pd.DataFrame) -> dict[str, Table]:
    counts = {"homes": ("environment", "nunique"), "images": ("image", "nunique"), "rows": ("image", "size")}
    splits = rows.groupby("split", observed=True).agg(**counts, entities=("entity", "nunique"))
    sizes = rows["size"].value_counts()
    entities = rows.groupby("entity").agg(rows=counts["rows"], homes=counts["homes"], area=("area", "median"))
    entities = entities.join(pd.crosstab(rows["entity"], rows["split"]).reindex(columns=SPLITS, fill_value=0))
    problem_types = problems.groupby(["problem", "effect"], sort=False).agg(
        rows=counts["rows"], entity=("entity", "first"), image=("image", "first")
    )
    return {
        "splits": Table({"Split": TEXT} | dict.fromkeys(map(str.capitalize, splits), COUNT), splits.itertuples()),
        "sizes": Table(
            {"Size": TEXT, "Rows": COUNT, "Share": PERCENT},
            ([size, sizes[size], sizes[size] / len(rows)] for size in get_args(SizeName)),
        ),
        "entities": Table(
            {"Entity": TEXT, "Rows": COUNT, "Homes": COUNT, "Median area": PRECISE_PERCENT}
            | dict.fromkeys(map(str.capitalize, SPLITS), COUNT),
            entities.sort_values("rows", ascending=False, kind="stable").itertuples(),
        ),
        "problems": Table(
            {"Problem": TEXT, "Such rows are": TEXT, "Rows": COUNT, "For example": TEXT, "In": TEXT},
            problem_types.reset_index().itertuples(index=False),
        ),
    }
