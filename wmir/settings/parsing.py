"""From a command line and config files to settings."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import MISSING, fields
from itertools import groupby
from pathlib import Path
from typing import Any

import jsonargparse
import yaml

from wmir.errors import WmirError
from wmir.settings.arguments import assign_positionals, require_known_option, split_arguments
from wmir.settings.model_commands import EvaluateSettings, TrainSettings
from wmir.settings.options import Option, build_settings, describe_type, get_title, list_options, read_help_texts

type OptionValues = Sequence[tuple[str, Any]]  # each option's name and unparsed value

# In an installed wheel, and in a checkout.
_CONFIG_DIRECTORIES = [directory / "configs" for directory in Path(__file__).parents[1:3]]


def parse_command_line(settings_class: Any, program: str, command_line: Sequence[str]) -> Any:
    """Return the defaults, overridden by each `--config` in turn and then by the flags, whatever their order.

    The fields that `settings_class.positional` names have no flag, and are never parsed as YAML.
    """
    metavars: dict[str, str] = getattr(settings_class, "positional", {})
    usage = " ".join([program, *metavars.values(), "[options]"])
    options = {option.name: option for option in list_options(settings_class) if option.name not in metavars}
    parser = _build_parser(settings_class, program, usage, metavars, options)
    switches = [name for name, option in options.items() if option.annotation is bool]
    arguments = split_arguments(command_line, options, switches)

    def parse_config_values(values: OptionValues, namespace: jsonargparse.Namespace) -> jsonargparse.Namespace:
        return parser.parse_object(dict(values), namespace=namespace)

    def parse_flags(values: OptionValues, namespace: jsonargparse.Namespace) -> jsonargparse.Namespace:
        return parser.parse_args([f"--{name}={value}" for name, value in values], namespace=namespace)

    namespace = parser.get_defaults()
    for path in map(_find_config, arguments.configs):
        try:
            namespace = _apply_values(parse_config_values, list(_read_config(path, options)), namespace, options)
        except (WmirError, yaml.YAMLError) as error:
            raise WmirError(f"{path}: {' '.join(str(error).split())}") from error
    namespace = _apply_values(parse_flags, arguments.values, namespace, options)
    if arguments.actions:
        try:
            parser.parse_args(arguments.actions, namespace=namespace)
        except jsonargparse.ArgumentError as error:
            raise WmirError(" ".join(str(error).split())) from error

    for name, option in options.items():
        if option.default is MISSING and namespace[name] is None:
            raise WmirError(f"--{name} is required; see --help")
    positionals = assign_positionals(arguments.positionals, metavars, usage)
    return build_settings(settings_class, namespace.as_dict() | positionals)


def find_bundled_configs() -> dict[str, Path]:
    """Return the configs that are installed with wmir, by name."""
    directory = next(filter(Path.is_dir, _CONFIG_DIRECTORIES))
    paths = sorted(directory.rglob("*.yaml"))
    return {path.relative_to(directory).with_suffix("").as_posix(): path for path in paths}


def _build_parser(
    settings_class: type, program: str, usage: str, metavars: Mapping[str, str], options: Mapping[str, Option]
) -> jsonargparse.ArgumentParser:
    """Add each option singly: `add_class_arguments` would also add `--model`, as the path of a file of options."""
    command_help = read_help_texts(settings_class)
    positional_help = [f"{metavar.rstrip('.')}: {command_help[name]}" for name, metavar in metavars.items()]
    description = " ".join([get_title(settings_class), *positional_help])
    parser = jsonargparse.ArgumentParser(prog=program, description=description, usage=usage, exit_on_error=False)
    config_names = ", ".join(find_bundled_configs())
    parser.add_argument("--config", action="config", help=f"A YAML file of these options, or one of: {config_names}.")

    for group_class, group_options in groupby(options.values(), lambda option: option.settings_class):
        is_top_level = group_class is settings_class
        group = parser if is_top_level else parser.add_argument_group(get_title(group_class).rstrip("."))
        help_texts = command_help if is_top_level else read_help_texts(group_class)
        for option in group_options:
            help_text = help_texts[option.name.rpartition(".")[2]].replace("%", "%%")
            default = option.default
            if default is MISSING:
                default, help_text = None, f"Required. {help_text}"
            group.add_argument(f"--{option.name}", type=option.annotation, default=default, help=help_text)
    return parser


def _apply_values(
    parse: Callable[[OptionValues, jsonargparse.Namespace], jsonargparse.Namespace],
    values: OptionValues,
    namespace: jsonargparse.Namespace,
    options: Mapping[str, Option],
) -> jsonargparse.Namespace:
    """Return `namespace` updated with `values`. After a failure, parse them singly to name the invalid one."""
    with suppress(jsonargparse.ArgumentError):
        return parse(values, namespace)
    for name, value in values:
        try:
            namespace = parse([(name, value)], namespace)
        except jsonargparse.ArgumentError as error:
            hint = "; in YAML, put a text with braces in quotes" if isinstance(value, dict) else ""
            raise WmirError(f"{name} must be {describe_type(options[name].annotation)}, not {value}{hint}") from error
    return namespace


def _read_config(path: Path, options: Mapping[str, Option]) -> Iterator[tuple[str, Any]]:
    """Yield each option's name and value. One config serves every command, so those of other commands are skipped."""
    config = yaml.safe_load(path.read_bytes()) or {}
    if not isinstance(config, dict):
        raise WmirError("expected options, such as `data: {limit: 100}`")
    run_fields = {field.name for command in (EvaluateSettings, TrainSettings) for field in fields(command)}
    skipped_fields = run_fields - {name.partition(".")[0] for name in options}
    for key, value in config.items():
        if key in skipped_fields:
            continue
        is_group = isinstance(value, dict) and key not in options
        values = {f"{key}.{name}": item for name, item in value.items()} if is_group else {str(key): value}
        for name, item in values.items():
            require_known_option(name, options)
            yield name, item


def _find_config(name: str) -> Path:
    path = Path(name).expanduser()
    if (path / "checkpoint.json").is_file():
        raise WmirError(f"{name} is a checkpoint: use --checkpoint to evaluate it, or --config {path / 'config.yaml'}")
    for candidate in (path, path / "config.yaml"):
        if candidate.is_file():
            return candidate
    bundled_configs = find_bundled_configs()
    if name not in bundled_configs:
        raise WmirError(f"--config {name} is neither a file nor one of: {', '.join(bundled_configs)}")
    return bundled_configs[name]
