"""Terminal output: escaping, plurals, and suppression of library messages."""

import logging
import os
import warnings

_QUIET_ENVIRONMENT = {
    "TRANSFORMERS_VERBOSITY": "error",
    "HF_HUB_VERBOSITY": "error",
    "DATASETS_VERBOSITY": "error",
    "HF_DATASETS_DISABLE_PROGRESS_BARS": "1",
    "TOKENIZERS_PARALLELISM": "false",
    "PYTHONWARNINGS": "ignore",  # for the processes of further devices
}


def escape_text(text: str) -> str:
    r"""Return `text` as one line, with its control characters escaped.

    >>> print(escape_text("Mug\x1b[2J"))
    Mug\x1b[2J
    """
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def format_count(count: int, noun: str) -> str:
    """Return `count` with the singular or plural of `noun`.

    >>> format_count(1, "row"), format_count(1200, "home")
    ('1 row', '1,200 homes')
    """
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def quiet_libraries() -> None:
    """Hide the libraries' tips, warnings and progress bars, except those of downloads. Call before importing them."""
    for name, value in _QUIET_ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)  # Lightning sets its log level when it is imported
