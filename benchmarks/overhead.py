"""The benchmarks that run no model."""

import subprocess
import sys
import time

from benchmarks.inputs import Inputs
from benchmarks.table import print_row


def benchmark_commands(inputs: Inputs) -> None:
    """Measure the wall time of each command, including imports."""
    row_count, runs = inputs.scale_count(10_000), [inputs.create_directory(), inputs.create_directory()]
    data = [f"--data.root={inputs.replicate_homes(row_count)}", f"--data.limit={row_count}"]
    for run, box_count in zip(runs, (20, 19), strict=True):
        inputs.measure_call("stub_model:run_evaluation", *data, f"--model.max_boxes={box_count}", f"--out={run}")
    input_label = f"{row_count:,} rows"
    print_row("`evaluate --help`", "", _time_command("evaluate", "--help"))
    print_row("A usage error", "", _time_command("train", "--data.limt=3", expected_status=1))
    print_row("`report`", input_label, _time_command("report", runs[0], "--out", inputs.create_directory()))
    print_row("`compare`", f"twice {input_label}", _time_command("compare", *runs, "--out", inputs.create_directory()))


def benchmark_table_building(inputs: Inputs) -> None:
    for requested_count in (10_000, 100_000):
        row_count, times = inputs.measure_call(
            "baselines.table:compare_builders", inputs.replicate_homes(inputs.scale_count(requested_count))
        ).result
        input_label = f"homes: {row_count:,} rows"
        for benchmark_name in ("Building the table", "The same, cached"):
            print_row(
                benchmark_name, input_label, times[benchmark_name], row_count, "json and pandas", times["baseline"]
            )
        print_row("`load_benchmark`, cached: also checks each image", input_label, times["benchmark"], row_count)


def _time_command(*arguments: object, expected_status: int = 0) -> float:
    start_time = time.perf_counter()
    process = subprocess.run([sys.executable, "-m", "wmir", *map(str, arguments)], capture_output=True, check=False)
    if process.returncode != expected_status:
        raise SystemExit(process.stderr.decode())
    return time.perf_counter() - start_time
