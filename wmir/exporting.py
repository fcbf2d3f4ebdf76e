"""`wmir export`: a grounding run as COCO files, for other tools."""

from dataclasses import dataclass
from pathlib import Path

from wmir.data.images import check_images
from wmir.errors import WmirError
from wmir.metrics.grounding.coco import build_coco_files, list_regions
from wmir.report.grounding.coco_files import INSTANCES, RESULTS, write_coco_files
from wmir.report.loading import load_runs
from wmir.runs.directory import ANSWERS, REFERENCES
from wmir.runs.journal import read_answers
from wmir.runs.tables import read_references
from wmir.settings import DEFAULT_TASK, ExportSettings, ReadSettings
from wmir.terminal import escape_text, format_count


@dataclass(frozen=True)
class ExportResult:
    """The `directory` with the two files, the number of boxes in them, and whether they give the run's COCO AP."""

    directory: Path
    image_directory: Path
    object_count: int
    box_count: int
    has_average_precision: bool

    def summary(self) -> str:
        lines = [
            f"{self.directory / INSTANCES} has {format_count(self.object_count, 'annotation')}, "
            f"and {self.directory / RESULTS} has {format_count(self.box_count, 'detection')}",
            f"Their image paths start from {self.image_directory}",
        ]
        if not self.has_average_precision:
            lines.append("The run did not query every image for every category, so an AP from these files is too high")
        return "\n".join(map(escape_text, lines))


def export(settings: ExportSettings) -> ExportResult:
    """Write the run's targets and all its boxes, in pixels of the upright images."""
    [run] = load_runs([settings.run], ReadSettings(images=settings.images))
    if run.task.name != DEFAULT_TASK or not run.folder.is_dir():
        raise WmirError(f"{settings.run} is not the directory of a grounding run")
    regions = list_regions(read_references(run.folder / REFERENCES))
    answers = dict(read_answers(run.folder / ANSWERS))
    checks = check_images(run.image_directory, sorted({query.image for query in answers}), decode=False)
    if len(problems := checks.loc[checks["problem"] != "", "problem"]):
        path = run.image_directory / problems.index[0]
        raise WmirError(f"{path}: {problems.iloc[0]}. If the images have moved, --images names their directory")
    sizes = {image: (width, height) for image, width, height in checks[["width", "height"]].itertuples()}
    files = build_coco_files(regions, answers, sizes)
    directory = Path(settings.out).expanduser() if settings.out else run.folder / "coco"
    write_coco_files(files, directory, "export")
    return ExportResult(
        directory,
        run.image_directory,
        len(files.instances["annotations"]),
        len(files.results),
        "coco_ap" in run.metrics,
    )
