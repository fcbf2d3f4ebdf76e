"""Measures a function in a separate process, so that wmir and a baseline have no imports or allocator in common.

python -m benchmarks.measurement MODULE:FUNCTION ARGUMENTS_AS_JSON
"""

import gc
import json
import os
import re
import resource
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

_OUTERMOST_IMPORT = re.compile(r"^import time: +\d+ \| +(\d+) \| \S", re.MULTILINE)


@dataclass(frozen=True)
class Measurement:
    """The resource usage of a process.

    Attributes:
        seconds: The wall time.
        import_seconds: The part of `seconds` spent on imports.
        peak_bytes: The peak GPU memory if CUDA was initialized, else the peak resident set size.
        result: The function's return value.
    """

    seconds: float
    import_seconds: float
    peak_bytes: int
    result: Any

    @property
    def seconds_without_imports(self) -> float:
        """The duration of a call from a Python program that has finished its imports."""
        return self.seconds - self.import_seconds


def measure_call(function: str, *arguments: object, cache_directory: Path) -> Measurement:
    """Call `function` in a new process, whose `datasets` cache is `cache_directory`."""
    command = [sys.executable, "-X", "importtime", "-m", __name__, function, json.dumps(arguments, default=str)]
    environment = os.environ | {"HF_DATASETS_CACHE": str(cache_directory)}
    start_time = time.perf_counter()
    process = subprocess.run(command, capture_output=True, text=True, env=environment, check=False)
    seconds = time.perf_counter() - start_time
    if process.returncode:
        error_lines = [line for line in process.stderr.splitlines() if not line.startswith("import time:")]
        raise SystemExit("\n".join([*error_lines, f"{function} failed with status {process.returncode}"]))
    import_seconds = sum(map(int, _OUTERMOST_IMPORT.findall(process.stderr))) / 1e6
    return Measurement(seconds, import_seconds, *json.loads(process.stdout.splitlines()[-1]))


def _call_and_report(function: str, arguments: str) -> None:
    result = resolve_name(function)(*json.loads(arguments))
    peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        peak_bytes = torch.cuda.max_memory_allocated()
    print("\n" + json.dumps([peak_bytes, result]))
    gc.freeze()  # excludes garbage collection at exit from every measurement


if __name__ == "__main__":
    _call_and_report(*sys.argv[1:])
