"""`wmir report` and `wmir gallery`: further output from the answers that a run has stored."""

from dataclasses import asdict, dataclass
from pathlib import Path

from wmir.data.names import match_names
from wmir.errors import WmirError
from wmir.hashing import hash_json
from wmir.metrics.paired import pair_rows
from wmir.report.grounding.gallery import Gallery
from wmir.report.grounding.tables import build_study_results
from wmir.report.loading import load_runs, name_runs
from wmir.report.output import stage_output
from wmir.report.run_report import write_report
from wmir.results import Run, read_scoring_settings
from wmir.runs.ownership import lock_directory
from wmir.runs.tables import write_csv
from wmir.settings import GallerySettings, ReportSettings
from wmir.terminal import escape_text, format_count

GALLERY_INDEX = "pictures.csv"


@dataclass(frozen=True)
class ReportResult:
    """A `run` as it was scored, and the `directory` of its report."""

    run: Run
    directory: Path


@dataclass(frozen=True)
class GalleryResult:
    """Of the `row_count` rows that passed the filters, how many were written to `directory`, and had no image."""

    directory: Path
    row_count: int
    written_count: int
    unreadable_count: int

    def summary(self) -> str:
        """Return the text for a terminal."""
        text = f"Wrote {format_count(self.written_count, 'image')}"
        if self.written_count < self.row_count:
            text += f" of {self.row_count:,} rows"
        text += f" to {self.directory}, listed in {GALLERY_INDEX}"
        if self.unreadable_count:
            text += f"; {format_count(self.unreadable_count, 'row')} had no readable image"
        return escape_text(text)


def report(settings: ReportSettings) -> ReportResult:
    """Score a run from its stored answers, and write its report. Other scoring never replaces the run's metrics."""
    [run] = load_runs([settings.run], settings)
    output_directory = Path(settings.out).expanduser() if settings.out else _get_report_directory(run)
    if not (run.folder.is_dir() and output_directory.exists() and output_directory.samefile(run.folder)):
        with stage_output(output_directory, "report") as staging_directory:
            write_report(run, staging_directory, settings.images)
        return ReportResult(run, output_directory)

    if run.scoring != read_scoring_settings(run.folder):
        raise WmirError(
            f"{output_directory} has the run's metrics, which other scoring would replace; specify another --out"
        )
    if not (run.image_directory / run.rows["image"][0]).exists():
        raise WmirError(
            f"the images are no longer in {run.image_directory}; name their directory with --images, or set --out"
        )
    with lock_directory(output_directory):
        write_report(run, output_directory, settings.images)
    return ReportResult(run, output_directory)


def _get_report_directory(run: Run) -> Path:
    if not run.folder.is_dir():
        return Path("runs", f"{run.folder.stem}-report")
    stored = read_scoring_settings(run.folder)
    if run.scoring == stored:
        return run.folder
    name = f"report-iou{run.scoring.threshold:g}"
    if run.scoring.buckets != stored.buckets:
        name += f"-buckets-{hash_json(asdict(run.scoring.buckets))[:6]}"
    return run.folder / name


def gallery(settings: GallerySettings) -> GalleryResult:
    """Write the rows of a grounding run that pass the filters as images, with a table that lists them."""
    run, *other_runs = load_runs([settings.run, *filter(None, [settings.against])], settings)
    if run.task.name != "grounding":
        raise WmirError(f"`wmir gallery` draws boxes, but {settings.run} is a run of the task {run.task.name}")
    selection = (
        _pair_runs(run, other_runs[0]) if other_runs else Gallery([("predicted", run.rows)], run.image_directory)
    )
    if settings.entity:
        entities = match_names(settings.entity, run.rows["entity"].unique(), "entity")
        selection = selection.select_rows(selection.rows["entity"].isin(entities))
    if settings.size:
        selection = selection.select_rows(selection.rows["size"] == settings.size)
    if settings.outcome == "miss":
        selection = selection.select_rows(~selection.rows["match"])
    elif settings.outcome:
        selection = selection.select_rows(selection.rows["outcome"] == settings.outcome)
    if not (row_count := len(selection.rows)):
        raise WmirError(f"no row of {settings.run} passes these filters")
    if settings.limit:
        selection = selection.sample_rows(settings.limit)

    filters = [settings.entity, settings.size, settings.outcome, settings.against, settings.limit]
    name = f"gallery-{hash_json([*filters, run.scoring.threshold, asdict(run.scoring.buckets)])[:6]}"
    default_directory = run.folder / name if run.folder.is_dir() else Path("runs", f"{run.folder.stem}-{name}")
    output_directory = Path(settings.out).expanduser() if settings.out else default_directory
    with stage_output(output_directory, "gallery") as staging_directory:
        file_names = selection.write_images(staging_directory)
        if not any(file_names):
            raise WmirError(
                f"no image can be read from {run.image_directory}; "
                "--images names the directory that their paths are relative to"
            )
        outcomes = selection.rows[["size", "outcome", "mistaken_for"]].astype("str")
        table = build_study_results(selection.rows).join(outcomes)
        table.insert(0, "picture", file_names)
        write_csv(staging_directory / GALLERY_INDEX, table)
    unreadable_count = file_names.count(None)
    return GalleryResult(output_directory, row_count, len(file_names) - unreadable_count, unreadable_count)


def _pair_runs(run: Run, other_run: Run) -> Gallery:
    """Return the rows on which the two runs disagree."""
    if run.scoring.protocol != other_run.scoring.protocol:
        raise WmirError(f"{run.folder} and {other_run.folder} have different protocols, so their rows differ")
    names = name_runs([run.folder, other_run.folder])
    aligned_rows = pair_rows(run.task.scorer_class, run.rows, other_run.rows)
    if aligned_rows[0].empty:
        raise WmirError(f"{run.folder} and {other_run.folder} share no row")
    return Gallery(list(zip(names, aligned_rows, strict=True)), run.image_directory).select_disagreements()
