"""The exception for invalid settings and input files."""


class WmirError(Exception):
    """An error that the user can fix. The command line prints its message without a traceback."""


def get_first_line(error: BaseException) -> str:
    """Return the first non-blank line of the message of `error` or, without one, the name of its type."""
    lines = (line.strip() for line in str(error).splitlines())
    return next(filter(None, lines), type(error).__name__)
