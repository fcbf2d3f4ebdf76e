"""A checkpoint's `README.md`, in the form of the Hugging Face hub. It names no path of the machine that trained it."""

from pathlib import Path

import yaml

from wmir.metrics.scorer import MetricSpec
from wmir.report.metric_tables import INTERVAL_HEADING
from wmir.report.summary import describe_tuning
from wmir.report.table import COUNT, TEXT, IntervalFormat, Table
from wmir.results import Run, TrainingResult, describe_regression
from wmir.runs.checkpoint import MODEL_CARD, Checkpoint, get_weight_files
from wmir.runs.files import write_text
from wmir.settings import DEFAULT_TASK

_MARKER = "<!-- wmir rewrites this card after training. Delete this line to keep your changes. -->"
_COMMAND_USAGE = "```sh\nwmir evaluate --checkpoint CHECKPOINT --data.root DATA\n```"
_FINDER_USAGE = """\
```python
from wmir.grounding import Finder

finder = Finder(checkpoint="CHECKPOINT")
print(finder.find("kitchen.jpg", "Mug")["Mug"].boxes)
```

"""


def write_model_card(result: TrainingResult, checkpoint: Checkpoint, data_name: str, data_description: str) -> None:
    """Write the card, unless the directory has a `README.md` that is a user's."""
    path = result.directory / MODEL_CARD
    if path.exists() and _MARKER.encode() not in path.read_bytes():
        return
    record, spec = checkpoint.record, result.task.scorer_class.metric_specs[0]
    base = record["model"]["pretrained"] or record["model"]["family"]
    is_on_hub = bool(record["model"]["revision"])
    base_description = f"{base if is_on_hub else Path(base).name} ({record['base_version'][:8]})"
    has_all_weights = record.get("has_all_weights")
    metadata = {"library_name": "peft", "tags": ["wmir", "lora", checkpoint.task]}
    if has_all_weights:
        metadata = {"library_name": "wmir", "tags": ["wmir", checkpoint.task]}
    metadata |= {"base_model": base} if is_on_hub else {}
    steps = result.history.steps
    fields = {
        "Base model": "" if has_all_weights and not record["model"]["pretrained"] else base_description,
        "Trained from": _describe_parent(checkpoint),
        "Warning": describe_regression(record.get("validation"), spec),
        "Data": f"{Path(data_name).name}: {data_description}",
        "Step": f"{result.history.find_best_step():,} of {max(steps):,}, selected by validation" if steps else "",
        "Tuning": describe_tuning(result.tuning, spec),
        "Prompt": record["prompt"],
        "Zoom": record["zoom"],
        "Labels": ", ".join(record["labels"]),
    }
    if calibration := record.get("calibration"):
        fields["Threshold"] = (
            f"{calibration['threshold']:.3g}, which gave {calibration['false_alarm_rate']:.1%} false alarms and "
            f"{calibration['recall']:.1%} recall on validation data"
        )
    sections = [
        f"---\n{yaml.safe_dump(metadata)}---\n{_MARKER}",
        f"# {'Network' if has_all_weights else 'LoRA adapter'} for {checkpoint.task}",
        Table({"Property": TEXT, "Value": TEXT}, (field for field in fields.items() if field[1])).format_markdown(),
        "## Usage",
        "`CHECKPOINT` is this directory, or its name on the hub.",
        (_FINDER_USAGE if checkpoint.task == DEFAULT_TASK else "") + _COMMAND_USAGE,
    ]
    tests = {}
    if result.adapter:
        tests["Test split"] = list(filter(None, [result.base, result.adapter]))
    if retention := result.retention:
        tests[Path(str(retention.base.record["data"]["root"])).name] = [retention.base, retention.adapter]
    if tests:
        table = _build_result_table(tests, spec, get_weight_files(record).noun)
        sections += [f"## {spec.label}", table.format_markdown()]
    write_text(path, "\n\n".join(section.rstrip() for section in sections) + "\n")


def _describe_parent(checkpoint: Checkpoint) -> str:
    if not (adapter_hash := checkpoint.record["identity"].get("model.adapter")):
        return ""
    text = f"an earlier checkpoint ({adapter_hash[:8]}), which is the base in the figures below"
    parent = checkpoint.open_parent()
    return f"{text}. It still answers for its labels: {', '.join(parent.record['labels'])}" if parent else text


def _build_result_table(tests: dict[str, list[Run]], spec: MetricSpec, noun: str) -> Table:
    """Each test has the run of the trained weights, which `noun` names, after that of any base model."""
    columns = [("Data", TEXT), ("Rows", COUNT)]
    has_base_model = all(len(runs) == 2 for runs in tests.values())
    for role in ("base", noun) if has_base_model else (noun,):
        columns += [(role.capitalize(), spec.format_value), (INTERVAL_HEADING, IntervalFormat(spec.format_value))]
    rows = []
    for name, runs in tests.items():
        estimates = [values[spec.name] for run in runs for values in (run.summary.values, run.summary.intervals)]
        rows.append([name, runs[0].summary.row_count, *estimates])
    return Table(columns, rows)
