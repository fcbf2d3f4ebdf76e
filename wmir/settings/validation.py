"""Validation of option values, with errors that name the option."""

from collections.abc import Mapping

from wmir.errors import WmirError


def require_option(is_valid: bool, option: str, value: object, expected: str) -> None:
    """Raise `WmirError` unless `is_valid`. `expected` describes the valid values of `option`."""
    if not is_valid:
        raise WmirError(f"{option} must be {expected}, not {value!r}")


def require_minimum(minimum: int, values: Mapping[str, float | None]) -> None:
    """Raise `WmirError` if one of `values`, by option name, is set and below `minimum`."""
    for option, value in values.items():
        require_option(value is None or value >= minimum, option, value, f"at least {minimum}")


def validate_threshold(threshold: float | None) -> None:
    require_option(threshold is None or 0 <= threshold < 1, "threshold", threshold, "an IoU from 0 to below 1")


def parse_list(names: list[str] | str | None) -> list[str] | None:
    """Split a comma-separated string. Return any other value unchanged."""
    if not isinstance(names, str):
        return names
    return [name.strip() for name in names.split(",") if name.strip()]
