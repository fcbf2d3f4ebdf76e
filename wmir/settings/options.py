"""The options of a settings class as a flat list with dotted names, such as `data.limit`."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, is_dataclass
from operator import attrgetter
from typing import Any, Literal, get_args, get_origin

lazy import docstring_parser

_TYPE_DESCRIPTIONS = {
    bool: "true or false",
    int: "an integer",
    float: "a number",
    str: "a text",
    list: "a list",
    dict: "a mapping",
}


@dataclass(frozen=True)
class Option:
    """A field that is not a group of further fields.

    Attributes:
        name: The dotted path of the field, without the underscore that follows a Python keyword.
        annotation: Its type.
        default: Its default, or `dataclasses.MISSING`.
        settings_class: The class that has the field.
    """

    name: str
    annotation: Any
    default: Any
    settings_class: type


def list_options(settings_class: Any, prefix: str = "") -> Iterator[Option]:
    """Yield the options of `settings_class` and of its groups, in the order of declaration."""
    for field in fields(settings_class):
        if is_dataclass(field.type):
            yield from list_options(field.type, f"{prefix}{field.name}.")
        else:
            yield Option(prefix + field.name.removesuffix("_"), field.type, field.default, settings_class)


def build_settings(settings_class: Any, values: Mapping[str, Any]) -> Any:
    """Instantiate `settings_class` and its groups from nested `values`."""
    arguments = {}
    for field in fields(settings_class):
        value = values[field.name.removesuffix("_")]
        arguments[field.name] = build_settings(field.type, value) if is_dataclass(field.type) else value
    return settings_class(**arguments)


def find_overrides(settings: Any) -> dict[str, Any]:
    """Return the options of `settings` that are not at their default, by name."""
    values = {option: attrgetter(option.name)(settings) for option in list_options(type(settings))}
    return {option.name: value for option, value in values.items() if value != option.default}


def get_title(settings_class: type) -> str:
    """Return the first line of the docstring of `settings_class`."""
    return str(settings_class.__doc__).partition("\n")[0]


def read_help_texts(settings_class: type) -> dict[str, str]:
    """Return the description of each field, from the `Args` sections of the class and its bases."""
    help_texts: dict[str, str] = {}
    for base in reversed(settings_class.__mro__[:-1]):
        docstring = docstring_parser.parse(base.__doc__, docstring_parser.DocstringStyle.GOOGLE)
        for parameter in docstring.params:
            help_texts[parameter.arg_name.removesuffix("_")] = str(parameter.description)
    return help_texts


def describe_type(annotation: Any) -> str:
    """Return the valid values of `annotation` in words.

    >>> describe_type(Literal["a", "b"] | None), describe_type(list[str] | str | None)
    ('one of (a, b)', 'a list or a text')
    """
    origin = get_origin(annotation) or annotation
    if origin is Literal:
        return f"one of ({', '.join(get_args(annotation))})"
    if origin in _TYPE_DESCRIPTIONS:
        return _TYPE_DESCRIPTIONS[origin]
    return " or ".join(describe_type(member) for member in get_args(annotation) if member is not type(None))
