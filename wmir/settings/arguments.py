"""Splitting a command line into positional arguments, flags and configs."""

import argparse
import difflib
import re
from collections import deque
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NoReturn

from wmir.errors import WmirError

_ACTION_FLAGS = ("-h", "--help", "--print_config")
_BOOLEAN_VALUES = ("true", "false", "yes", "no")


class OneLineParser(argparse.ArgumentParser):
    """A parser that raises `WmirError` instead of printing its usage."""

    def error(self, message: str) -> NoReturn:
        raise WmirError(f"{message}; see --help")


@dataclass
class Arguments:
    """A command line.

    Attributes:
        positionals: The arguments without a flag.
        values: Each flag's option name and value, in order.
        configs: The values of `--config`.
        actions: The flags that print and exit, such as `--help`.
    """

    positionals: list[str] = field(default_factory=list)
    values: list[tuple[str, str]] = field(default_factory=list)
    configs: list[str] = field(default_factory=list)
    actions: list[str] = field(default_factory=list)


def split_arguments(command_line: Sequence[str], option_names: Collection[str], switches: Collection[str]) -> Arguments:
    """Split `command_line`. One of `switches` without a value is true."""
    known_flags = [f"--{name}" for name in ("config", *option_names)]
    arguments, remaining = Arguments(), deque(command_line)
    while remaining:
        argument = remaining.popleft()
        flag, separator, value = argument.partition("=")
        if argument == "--":
            arguments.positionals += remaining
            break
        if flag in _ACTION_FLAGS:
            arguments.actions.append(argument)
        elif not argument.startswith("--"):
            arguments.positionals.append(argument)
        else:
            require_known_option(flag, [*known_flags, *_ACTION_FLAGS])
            name = flag.removeprefix("--")
            if not separator:
                value = _pop_value(remaining, flag, is_switch=name in switches)
            if name == "config":
                arguments.configs.append(value)
            else:
                arguments.values.append((name, value))
    return arguments


def _pop_value(remaining: deque[str], flag: str, is_switch: bool) -> str:
    if is_switch and not (remaining and remaining[0].lower() in _BOOLEAN_VALUES):
        return "true"
    if not remaining or re.match(r"--(\w|$)", remaining[0]):
        raise WmirError(f"{flag} needs a value")
    return remaining.popleft()


def assign_positionals(values: Sequence[str], metavars: Mapping[str, str], usage: str) -> dict[str, str | list[str]]:
    """Return `values` by field name. A field whose metavar ends in "..." takes all remaining values."""
    assigned: dict[str, str | list[str]] = {}
    remaining = list(values)
    for name, metavar in metavars.items():
        if not remaining:
            raise WmirError(f"{metavar.rstrip('.')} is missing; usage: {usage}")
        if metavar.endswith("..."):
            assigned[name], remaining = remaining, []
        else:
            assigned[name] = remaining.pop(0)
    if remaining:
        raise WmirError(f"{remaining[0]!r} belongs to no option; usage: {usage}")
    return assigned


def require_known_option(name: str, known_names: Collection[str]) -> None:
    """Raise `WmirError`, with a suggestion, if `name` is not among `known_names`."""
    if name in known_names:
        return
    suggestions = [known for known in known_names if name.lstrip("-") in known.lstrip("-").split(".")]
    suggestions = suggestions or difflib.get_close_matches(name, known_names, n=1)
    hint = f"did you mean {' or '.join(suggestions[:2])}?" if suggestions else "see --help"
    raise WmirError(f"unknown option {name}; {hint}")
