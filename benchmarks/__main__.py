"""Time wmir and its baselines on the same inputs. docs/speed.md has the method and the current results."""

import argparse
import math
import platform
import tempfile
from importlib.metadata import version
from pathlib import Path

import datasets
import torch

from benchmarks import keywords, models, overhead, placement, questions, scale
from benchmarks.inputs import INPUTS, Inputs
from benchmarks.table import print_header
from wmir.data.dataset import SAMPLE_ROOT
from wmir.data.grounding.homes import find_homes
from wmir.hardware import get_device_name, list_gpus
from wmir.models.kosmos2.grounder import Kosmos2
from wmir.terminal import quiet_libraries

PARTS = {
    "commands": overhead.benchmark_commands,
    "detr": models.benchmark_detr,
    "kosmos2": models.benchmark_kosmos2,
    "arithmetic": models.benchmark_arithmetic,
    "kosmos2-training": models.benchmark_kosmos2_training,
    "cogvlm": models.benchmark_cogvlm,
    "cogvlm-training": models.benchmark_cogvlm_training,
    "questions-training": questions.benchmark_training,
    "keywords": keywords.benchmark_keywords,
    "placement": placement.benchmark_placement,
    "gpu": models.benchmark_gpu,
    "building": overhead.benchmark_table_building,  # late, since its baseline script fails on an invalid home
    "scale": scale.benchmark_scale,
}


def main() -> None:
    default_parts = [part for part in PARTS if part != "scale" and (part != "gpu" or list_gpus())]
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add_argument = parser.add_argument
    add_argument(
        "--parts",
        nargs="+",
        choices=PARTS,
        default=default_parts,
        help="by default all but scale, and gpu only on a GPU",
    )
    add_argument("--inputs", nargs="+", choices=INPUTS, default=INPUTS, help="two samples of homes; queries per image")
    add_argument("--homes", type=Path, default=SAMPLE_ROOT, help="a directory of homes; by default the sample")
    add_argument(
        "--size", type=float, default=14 if list_gpus() else 1, help="a factor on the inputs' rows (%(default)s)"
    )
    add_argument(
        "--seconds", type=float, default=15, help="of a baseline's batches; the rest is extrapolated (%(default)s)"
    )
    add_argument("--processor", default=Kosmos2.defaults["pretrained"], help="Kosmos-2's: a hub name or a directory")
    add_argument("--models", type=Path, help="a directory in which to keep the random models for later runs")
    options = parser.parse_args()
    if not (options.homes.is_dir() and find_homes(options.homes)):
        parser.error(f"--homes {options.homes} is not a directory of homes")
    if not (0 < options.size < math.inf and options.seconds >= 0):
        parser.error("--size must be a number above 0, and --seconds at least 0")
    quiet_libraries()
    datasets.disable_progress_bars()
    libraries = ", ".join(f"{name} {version(name)}" for name in ("torch", "transformers", "peft"))
    cpu_description = (
        f"{torch.cpu.get_capabilities().get('cpu_name', platform.machine())}, {torch.get_num_threads()} threads"
    )
    print(f"{get_device_name(list_gpus()[0]) if list_gpus() else cpu_description}; {libraries}\n")
    with tempfile.TemporaryDirectory() as directory:
        inputs = Inputs(Path(directory), options)
        print_header()
        for part in options.parts:
            PARTS[part](inputs)


if __name__ == "__main__":
    main()
