"""The labelled fields that describe a run, in a terminal and on its page."""

from collections.abc import Mapping, Sequence

from wmir.metrics.scorer import MetricSpec
from wmir.results import Run, describe_regression
from wmir.runs.directory import SCORING_VERSION, SKIPPED
from wmir.runs.records import RunRecord, Tuning
from wmir.settings import SAMPLE
from wmir.terminal import escape_text, format_count

_LABEL_WIDTH = 11


def format_fields(fields: Mapping[str, str]) -> str:
    """Return one line for each of `fields` that is not empty."""
    return "\n".join(escape_text(f"{label:<{_LABEL_WIDTH}} {text}") for label, text in fields.items() if text)


def get_unit(run: Run) -> str:
    """Return the noun for the run's environments."""
    return run.record["data"].get("unit", "home")


def has_provenance(record: RunRecord) -> bool:
    """Return whether wmir produced the answers. A file of the study records only the model's name."""
    return "revision" in record["model"]


def has_older_scoring(record: RunRecord) -> bool:
    return has_provenance(record) and record.get("scoring_version", 1) < SCORING_VERSION


def describe_inputs(record: RunRecord) -> dict[str, str]:
    """Return the fields for the model, the data and the options."""
    model, data = record["model"], record["data"]
    if not has_provenance(record):
        return {"Model": str(model["pretrained"]), "Data": str(data["root"])}
    quantization = f" with {model['quantization']} weights" if model.get("quantization") in ("8bit", "4bit") else ""
    execution = f", {model['precision']}{quantization} on {model['device']}" if "device" in model else ""
    name = model["pretrained"] or model["family"]
    if "backbone" in model:
        name = f"{name} on {model['backbone']}"
    root = "the bundled sample (--data.root names your own)" if data["root"] == SAMPLE else data["root"]
    prompt = f"; prompt {data['prompt']}" if data["prompt"] else ""
    return {
        "Task": record.get("task", ""),
        "Model": f"{name} ({model['revision'][:8]}){execution}",
        "Checkpoint": model.get("checkpoint") or "",
        "Data": f"{root}; split {data['split']}{prompt}",
        "Options": ", ".join(f"{option} {value}" for option, value in record["options"].items()),
    }


def describe_coverage(run: Run) -> dict[str, str]:
    """Return the fields for the rows that were scored, left out and skipped."""
    data, skipped, unit = run.record["data"], run.record["skipped"], get_unit(run)
    scored = f"{format_count(run.summary.row_count, 'row')} in {format_count(run.metrics['images'], 'image')}"
    if unit != "image" and run.summary.environment_count:
        scored += f" of {format_count(run.summary.environment_count, unit)}"
    fields = {"Scored": scored}
    if excluded := data.get("seen_homes_left_out"):
        fields["Left out"] = f"{format_count(len(excluded), unit)} that the model was trained or validated on"
    if seen := data.get("seen_homes_scored"):
        fields["Seen"] = f"{format_count(len(seen), unit)} scored here were used in training or validation"
    if skipped["rows"]:
        reasons = ", ".join(f"{reason}: {count:,}" for reason, count in skipped["by_reason"].items())
        location = f", listed in the run's {SKIPPED}" if has_provenance(run.record) else ""
        fields["Skipped"] = f"{format_count(skipped['rows'], 'row')} ({reasons}){location}"
    return fields


def describe_model_caveats(run: Run) -> dict[str, str]:
    """Return the fields for what limits the meaning of the metrics in any task."""
    caveats = {}
    if prompts := run.record.get("unknown_token_prompts"):
        caveats["Unreadable"] = describe_unknown_tokens(prompts)
    if run.record.get("options", {}).get("data.shuffle_images"):
        caveats["Shuffled"] = "each row got an image of another environment; pages and tables show its own"
    if warning := describe_regression(run.record.get("validation"), run.task.scorer_class.metric_specs[0]):
        caveats["Warning"] = warning
    return caveats


def describe_tuning(tuning: Tuning | None, spec: MetricSpec) -> str:
    if not tuning:
        return ""
    parameters = ", ".join(f"{name} {value:g}" for name, value in tuning["parameters"].items())
    return f"validation {spec.label} {spec.format_value(tuning['score'])}" + (
        f" with {parameters}" if parameters else ""
    )


def describe_unknown_tokens(prompts: Sequence[str]) -> str:
    return (
        f"{format_count(len(prompts), 'prompt')} with characters outside the model's vocabulary, "
        f"which it cannot tell apart, such as {prompts[0]!r}"
    )
