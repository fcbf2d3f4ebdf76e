"""The `wmir` command as a function that `measure_call` can run."""

from wmir.cli import main


def run_command(*arguments: str) -> None:
    main(arguments)
