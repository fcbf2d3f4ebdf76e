"""The `wmir` command. A subcommand's modules are imported only after its options have been parsed."""

import argparse
import gc
import io
import json
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import wmir
from wmir.errors import WmirError
from wmir.settings import (
    AskSettings,
    CompareSettings,
    EvaluateSettings,
    ExportSettings,
    GallerySettings,
    GroundSettings,
    InspectSettings,
    MergeSettings,
    RenderSettings,
    ReportSettings,
    SweepSettings,
    TrainSettings,
)
from wmir.settings.arguments import OneLineParser
from wmir.settings.options import get_title
from wmir.settings.parsing import parse_command_line
from wmir.terminal import escape_text, format_count, quiet_libraries
lazy from wmir.asking import ask
lazy from wmir.comparing import compare
lazy from wmir.evaluation import evaluate
lazy from wmir.exporting import export
lazy from wmir.grounding import ground
lazy from wmir.inspection import inspect
lazy from wmir.labelling import label_images
lazy from wmir.merging import merge
lazy from wmir.rendering import render
lazy from wmir.report.terminal_output import format_run, format_training
lazy from wmir.reporting import gallery, report
lazy from wmir.sweeping import sweep
lazy from wmir.training import train

_RESUMABLE_COMMANDS = ("evaluate", "train", "render", "sweep")
_GC_THRESHOLD = 10_000  # at the default, garbage collection is a large part of the libraries' import time


def _run_evaluate(settings: EvaluateSettings) -> str | None:
    run = evaluate(settings)
    return format_run(run) if run else None


def _run_train(settings: TrainSettings) -> str | None:
    result = train(settings)
    return format_training(result) if result else None


def _run_merge(settings: MergeSettings) -> str:
    return escape_text(f"The merged model is {merge(settings)}")


def _run_report(settings: ReportSettings) -> str:
    result = report(settings)
    return format_run(result.run, result.directory)


def _run_ground(settings: GroundSettings) -> str:
    if Path(settings.image).expanduser().is_dir():
        return label_images(settings).summary()
    result = ground(settings)
    return json.dumps(result.to_json()) if settings.json else result.summary()


def _run_ask(settings: AskSettings) -> str:
    result = ask(settings)
    return json.dumps(result.to_json()) if settings.json else result.summary()


def _run_sweep(settings: SweepSettings) -> None:
    result = sweep(settings)
    print(result.summary())
    if result.errors:
        raise WmirError(f"{format_count(len(result.errors), 'cell')} failed. The same command tries those again")


class _Command(NamedTuple):
    settings_class: type
    run_command: Callable[[Any], str | None]  # returns the text to print


_COMMANDS = {
    "evaluate": _Command(EvaluateSettings, _run_evaluate),
    "train": _Command(TrainSettings, _run_train),
    "merge": _Command(MergeSettings, _run_merge),
    "report": _Command(ReportSettings, _run_report),
    "gallery": _Command(GallerySettings, lambda settings: gallery(settings).summary()),
    "compare": _Command(CompareSettings, lambda settings: compare(settings).summary()),
    "inspect": _Command(InspectSettings, lambda settings: inspect(settings).summary()),
    "ground": _Command(GroundSettings, _run_ground),
    "ask": _Command(AskSettings, _run_ask),
    "export": _Command(ExportSettings, lambda settings: export(settings).summary()),
    "sweep": _Command(SweepSettings, _run_sweep),
    "render": _Command(RenderSettings, lambda settings: render(settings).summary()),
}


def main(argv: Sequence[str] | None = None) -> None:
    """Run a command. A `WmirError` ends it with one line and exit status 1."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for characters that the terminal's encoding lacks
    try:
        command = _build_command_parser().parse_args(arguments[:1]).command
        settings = parse_settings(command, arguments[1:])
        quiet_libraries()
        gc.set_threshold(_GC_THRESHOLD)
        if output := _COMMANDS[command].run_command(settings):
            print(output)
    except (WmirError, OSError) as error:
        sys.exit(f"wmir: {escape_text(str(error))}")
    except KeyboardInterrupt:
        if os.environ.get("LOCAL_RANK", "0") == "0":
            hint = " The same command continues from here." if arguments[0] in _RESUMABLE_COMMANDS else ""
            print(f"\nwmir: interrupted.{hint}", file=sys.stderr)
        sys.exit(130)


def parse_settings(command: str, arguments: Sequence[str]) -> Any:
    """Return the settings of `command` for its command-line `arguments`."""
    return parse_command_line(_COMMANDS[command].settings_class, f"wmir {command}", arguments)


def _build_command_parser() -> argparse.ArgumentParser:
    parser = OneLineParser(prog="wmir", description=wmir.__doc__)
    parser.add_argument("--version", action="version", version=f"wmir {wmir.__version__}")
    subparsers = parser.add_subparsers(dest="command", required=True, title="commands")
    for name, command in _COMMANDS.items():
        subparsers.add_parser(name, help=get_title(command.settings_class))
    return parser
