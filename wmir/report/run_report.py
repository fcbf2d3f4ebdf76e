"""Everything that is written from one scored run: its tables, plots, page and metrics."""

from pathlib import Path

from wmir.report.pages import write_page
from wmir.report.plots import PlotWriter
from wmir.report.registry import get_renderer
from wmir.results import Run
from wmir.runs.directory import METRICS, REPORT, RESULTS
from wmir.runs.files import write_json
from wmir.runs.tables import write_csv


def write_report(run: Run, directory: Path, images_option: str | None = None) -> None:
    """Write into `directory`, with `metrics.json` last. `images_option` is the value of `--images`."""
    renderer, plots = get_renderer(run.task.name), PlotWriter(directory)
    write_csv(directory / RESULTS, renderer.build_results_table(run.rows))
    context = renderer.render_run(run, directory, plots, images_option)
    write_page(
        directory / REPORT,
        renderer.report_template,
        title=run.folder.absolute().name,
        metrics=run.metrics,
        metric_fields=renderer.describe_metrics(run),
        fields=renderer.describe_run(run),
        plots=plots.data_urls,
        **context,
    )
    write_json(directory / METRICS, run.metrics)
