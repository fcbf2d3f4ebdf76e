"""Grounding's `ReportRenderer`."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import get_args

import pandas as pd

from wmir.metrics.grounding.scorer import OTHER_THRESHOLDS, GroundingScorer
from wmir.metrics.grounding.study_table import build_study_table
from wmir.metrics.scorer import MetricSpec
from wmir.metrics.summary import Summary
from wmir.report.comparison import Pair, RunComparison
from wmir.report.grounding import tables
from wmir.report.grounding.gallery import MAX_PAGE_IMAGES, Gallery
from wmir.report.grounding.plots import plot_presence_curve, plot_rate_by_area, plot_rate_by_threshold
from wmir.report.metric_tables import build_group_table, describe_interval
from wmir.report.plots import PlotWriter
from wmir.report.renderer import PageContext, ReportRenderer
from wmir.report.summary import get_unit
from wmir.report.table import DECIMAL, PERCENT, RATIO, TEXT, CellFormat, Column
from wmir.results import Run, read_scoring_settings
from wmir.runs.directory import METRICS
from wmir.runs.tables import write_csv
from wmir.settings import ScoringSettings, SizeName
from wmir.terminal import format_count

ENTITY_TABLE = "entities.csv"
WORD_TABLE = "words.csv"

_SPECS = GroundingScorer.metric_specs
_STUDY_CSV_OPTIONS = {"float_format": "%.4f", "na_rep": "-"}
_MIN_PAIR_IMAGES = 12
_BREAKDOWN_HEADINGS = {
    "instances": "Objects per query",
    "frame": "In the frame",
    "parent": "Parent",
    "split": "Split",
    "room": "Room",
    "word": "Word",
}


class GroundingRenderer(ReportRenderer):
    report_template = "grounding/report.html"
    comparison_template = "grounding/comparison.html"
    file_names = (ENTITY_TABLE, WORD_TABLE)
    further_columns = (("False alarms", PERCENT), ("Recall", PERCENT), ("COCO AP", DECIMAL))
    older_rules = (
        "those of wmir 0.2, in which boxes on crowds and on skipped objects count as answers, a detector gives at most "
        "20 boxes and may take its label from any word of a phrase, and --data.limit favours images with few rows"
    )

    def describe_options(self, run: Run) -> dict[str, str]:
        fields = {}
        if (zoom := run.record.get("zoom", "none")) != "none":
            fields["Zoom"] = f"{zoom}, at {run.record['passes_per_image']:.1f} passes per image"
            if zoom == "parent" and run.record["passes_per_image"] == 1:
                fields["Zoom"] += (
                    ": no crop was taken. It needs prompts that name a parent, as from --data.prompt parent"
                )
        fields["Protocol"] = f"{run.scoring.protocol}; a match is IoU > {run.scoring.threshold:g}"
        if crowd_count := run.record["data"].get("crowds"):
            fields["Crowds"] = f"{format_count(crowd_count, 'region')} with iscrowd 1; boxes in those are ignored"
        return fields

    def describe_caveats(self, run: Run) -> dict[str, str]:
        caveats = {}
        if capped_count := run.record.get("capped_rows"):
            caveats["Capped"] = (
                f"{format_count(capped_count, 'row')} cannot match, because a prompt denotes more objects than "
                f"--model.max_boxes {run.record['max_boxes']}"
            )
        return caveats | super().describe_caveats(run)

    def describe_metrics(self, run: Run) -> dict[str, str]:
        summary = run.summary
        assert summary.macro_average
        rates = [f"{rate:.1%} at IoU {threshold}" for threshold, rate in _get_other_rates(summary).items()]
        rates.append(f"{summary.macro_average.values['match_rate']:.1%} as the mean over entities")
        miss_counts = run.metrics["misses"]["by_kind"].items()
        return {
            "Match rate": super().describe_metrics(run)["Match rate"],
            "": ", ".join(rates),
            "Mean IoU": f"{summary.values['mean_iou']:.3f}",
            "Misses": ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in miss_counts if count),
        } | _describe_presence(run)

    def describe_test(self, base: Run, adapter: Run) -> dict[str, str]:
        fields = _describe_presence(adapter)
        if base.record["zoom"] != "none":
            fields["Zoom"] = (
                f"{base.record['zoom']}, at {base.record['passes_per_image']:.1f} passes per image for the base "
                f"model and {adapter.record['passes_per_image']:.1f} with the adapter"
            )
        return fields

    def build_results_table(self, rows: pd.DataFrame) -> pd.DataFrame:
        return tables.build_study_results(rows)

    def render_run(self, run: Run, directory: Path, plots: PlotWriter, images_option: str | None) -> PageContext:
        rows, summary, misses = run.rows, run.summary, run.metrics["misses"]
        write_csv(directory / ENTITY_TABLE, build_study_table(rows), **_STUDY_CSV_OPTIONS)
        if summary.breakdowns["word"]:
            write_csv(directory / WORD_TABLE, build_study_table(rows[rows["word"] != ""], "word"), **_STUDY_CSV_OPTIONS)
        plot_rate_by_area(plots, rows)
        if other_rates := _get_other_rates(summary):
            rows_by_size = dict(list(rows.groupby("size", observed=True)))
            plot_rate_by_threshold(plots, {"all": rows} | rows_by_size, run.scoring.threshold)
        if "absent" in run.metrics:
            plot_presence_curve(plots, run.metrics["absent"])

        entities = summary.breakdowns["entity"].items()
        return {
            "interval": describe_interval(summary.intervals["match_rate"], _SPECS[0], get_unit(run)),
            "other_rates": other_rates,
            "presence_fields": _describe_presence(run),
            "sizes": tables.build_size_table(summary, run.scoring.buckets, run.metrics.get("grid_ceiling")),
            "entities": tables.build_entity_table(summary, rows, misses),
            "never_found": {entity: group.row_count for entity, group in entities if not group.values["match_rate"]},
            "misses": tables.build_miss_table(misses),
            "confusions": tables.build_confusion_table(misses),
            "breakdowns": [
                build_group_table(heading, summary.breakdowns[column], _SPECS)
                for column, heading in _BREAKDOWN_HEADINGS.items()
                if len(summary.breakdowns[column]) > 1
            ],
            "gallery": Gallery([("predicted", rows)], run.image_directory).build_page_context(),
            "command": ["wmir", "gallery", str(run.folder), *_list_scoring_flags(run, images_option)],
        }

    def list_main_groups(self, summaries: Iterable[Summary], column: str | None) -> list[str]:
        return list(get_args(SizeName))

    def list_run_properties(self, run: Run, is_older: bool) -> list[tuple[str, CellFormat, object]]:
        """The passes are those of the entire run, even where the metrics are on fewer rows."""
        return [
            ("Protocol", TEXT, f"{run.scoring.protocol} (0.2)" if is_older else run.scoring.protocol),
            ("Zoom", TEXT, run.record.get("zoom")),
            ("Passes", RATIO, run.record.get("passes_per_image")),
        ]

    def list_further_values(self, run: Run) -> list[float | None]:
        absent = run.metrics.get("absent", {})
        return [absent.get("false_alarm_rate"), absent.get("recall"), run.metrics.get("coco_ap")]

    def list_seed_columns(self, specs: Sequence[MetricSpec]) -> list[Column]:
        return [
            ("Mean match", PERCENT),
            ("Deviation (points)", lambda deviation: f"{100 * deviation:.1f}"),
            ("Mean IoU", DECIMAL),
            ("Deviation of IoU", DECIMAL),
        ]

    def render_comparison(self, comparison: RunComparison, plots: PlotWriter) -> PageContext:
        threshold = next(iter(comparison.runs.values())).scoring.threshold
        rows_by_label = {
            comparison.get_label(name): comparison.rows[name]
            for name, run in comparison.runs.items()
            if _get_other_rates(run.summary)
        }
        if rows_by_label:
            plot_rate_by_threshold(plots, rows_by_label, threshold)
        return {"threshold": threshold}

    def render_pair(self, comparison: RunComparison, pair: Pair, images_option: str | None) -> PageContext:
        before, after = comparison.runs[pair.before], comparison.runs[pair.after]
        has_images = (after.image_directory / pair.after_rows["image"][0]).exists()
        image_directory = after.image_directory if has_images else before.image_directory
        gallery = Gallery([(pair.after, pair.after_rows), (pair.before, pair.before_rows)], image_directory)
        image_limit = max(MAX_PAGE_IMAGES // len(comparison.pairs), _MIN_PAIR_IMAGES)
        command = ["wmir", "gallery", str(after.folder), "--against", str(before.folder)]
        return {
            "gallery": gallery.select_disagreements().build_page_context(image_limit),
            "command": [*command, *_list_scoring_flags(after, images_option)],
        }


def _describe_presence(run: Run) -> dict[str, str]:
    """Return the fields that need queries for absent objects: COCO's AP, false alarms and recall."""
    fields, metrics = {}, run.metrics
    if "coco_ap" in metrics:
        fields["COCO AP"] = (
            f"{metrics['coco_ap']:.3f}; {metrics['coco_ap_50']:.3f} at IoU 0.5, {metrics['coco_ap_75']:.3f} at IoU 0.75"
        )
    if not (absent := metrics.get("absent")):
        return fields
    false_alarms, recall = (
        f"{absent[name]:.1%} ({describe_interval(absent[f'{name}_interval'], _SPECS[0], get_unit(run))})"
        for name in ("false_alarm_rate", "recall")
    )
    noun = "query" if absent["queries"] == 1 else "queries"
    origin = "selected on validation data" if "calibration" in run.record else "the model's default"
    return fields | {
        "Absent": f"{absent['queries']:,} {noun}, with false alarms on {false_alarms}",
        "Recall": f"{recall}, of boxes above a probability of {absent['threshold']:.3g}, {origin}",
    }


def _get_other_rates(summary: Summary) -> dict[float, float]:
    """Return the match rates at `OTHER_THRESHOLDS`. A file of the study has none."""
    return {threshold: summary.values[name] for threshold, name in OTHER_THRESHOLDS.items() if name in summary.values}


def _list_scoring_flags(run: Run, images_option: str | None) -> list[str]:
    """Return the flags with which another command scores the run's directory or file as `run` was scored."""
    stored = ScoringSettings()
    if run.folder.is_dir():
        stored = read_scoring_settings(run.folder) if (run.folder / METRICS).exists() else run.scoring
    overrides: dict[str, object] = {}
    if run.scoring.threshold != stored.threshold:
        overrides["threshold"] = run.scoring.threshold
    if run.scoring.buckets != stored.buckets:
        overrides |= {f"buckets.{name}": bound for name, bound in asdict(run.scoring.buckets).items()}
    if images_option:
        overrides["images"] = images_option
    return [argument for name, value in overrides.items() for argument in (f"--{name}", str(value))]
