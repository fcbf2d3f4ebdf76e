"""The result table, in Markdown. Each row is printed as soon as it is measured."""

from benchmarks.measurement import Measurement

_COLUMNS = ("Work", "Input", "wmir, s", "Rows per s", "Peak GB", "Baseline", "Baseline, s", "Ratio", "With imports")


def print_header() -> None:
    _print_cells(_COLUMNS)
    _print_cells(tuple("---" if name in ("Work", "Input", "Baseline") else "---:" for name in _COLUMNS))


def print_row(
    benchmark_name: str,
    input_label: str,
    wmir_time: Measurement | float,
    row_count: int = 0,
    baseline_name: str = "",
    baseline_time: Measurement | float | None = None,
) -> None:
    """Each time is a `Measurement`, whose imports count only in the last column, or a number of seconds."""
    wmir_seconds, baseline_seconds = (
        time.seconds_without_imports if isinstance(time, Measurement) else time for time in (wmir_time, baseline_time)
    )
    assert wmir_seconds is not None
    cells = [
        benchmark_name,
        input_label,
        _format_number(wmir_seconds),
        _format_number(row_count / wmir_seconds) if row_count else "",
    ]
    cells += [f"{wmir_time.peak_bytes / 1e9:.1f}" if isinstance(wmir_time, Measurement) else "", baseline_name]
    cells += (
        [_format_number(baseline_seconds), f"{_format_number(baseline_seconds / wmir_seconds)}x"]
        if baseline_seconds
        else ["", ""]
    )
    if isinstance(wmir_time, Measurement) and isinstance(baseline_time, Measurement):
        cells.append(f"{_format_number(baseline_time.seconds / wmir_time.seconds)}x")
    else:
        cells.append("")
    _print_cells(tuple(cells))


def _format_number(value: float) -> str:
    return f"{value:,.{2 if value < 10 else 1 if value < 100 else 0}f}"


def _print_cells(cells: tuple[str, ...]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)
