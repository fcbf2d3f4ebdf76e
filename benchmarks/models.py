"""The comparisons that run a model."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from benchmarks.baselines.cogvlm import TOKENS_PER_BOX
from benchmarks.inputs import Case, Inputs
from benchmarks.measurement import Measurement
from benchmarks.table import print_row
from wmir.hardware import list_gpus
from wmir.models.kosmos2.grounder import Kosmos2
from wmir.runs.directory import ANSWERS

# One epoch, so that the vision feature cache has no effect. No dropout, which would slow the baselines more.
_TRAIN_COMMAND = ("train", "--train.epochs=1", "--train.validation_rows=1", "--lora.dropout=0")
_COGVLM_FLAGS = ("--model.precision=bf16", f"--model.max_tokens={TOKENS_PER_BOX}")


@dataclass
class Baseline:
    """A function in `baselines`. It receives a table path, a time limit, a batch size and `arguments`."""

    title: str
    function: str
    arguments: Sequence[object] = ()
    batch_sizes: Sequence[int] = (1,)
    requires_homes: bool = False

    def measure_fastest(self, inputs: Inputs, case: Case) -> tuple[str, Measurement]:
        """Return the title and measurement of the fastest batch size, which later calls reuse."""
        measurements = {}
        for batch_size in self.batch_sizes:
            measurement = inputs.measure_call(
                f"baselines.{self.function}", case.table, inputs.options.seconds, batch_size, *self.arguments
            )
            measurements[batch_size] = replace(measurement, seconds=measurement.seconds + measurement.result)
        batch_size = min(measurements, key=lambda batch_size: measurements[batch_size].seconds_without_imports)
        self.batch_sizes = [batch_size]
        return self.title.format(batch_size), measurements[batch_size]


def benchmark_detr(inputs: Inputs) -> None:
    baselines = [
        Baseline(f"{dtype} pipeline, batches of {{}}", "detr:run_pipeline", [dtype], _select_batch_sizes(1, 4))
        for dtype in ("float32", "bfloat16")
    ]
    _compare_with_baselines(
        inputs, "DETR evaluation", ["evaluate", "--config=detr"], inputs.generate_cases(2000, 60), baselines
    )


def benchmark_kosmos2(inputs: Inputs) -> None:
    model = inputs.prepare_model("kosmos2")
    baselines = [
        Baseline("the study's loop", "kosmos2:generate_answers", [model, "float32", 5], requires_homes=True),
        Baseline(
            "generate, batches of {}", "kosmos2:generate_answers", [model, "bfloat16", 4], _select_batch_sizes(4, 8, 16)
        ),
    ]
    command = ["evaluate", f"--model.pretrained={model}", "--model.precision=bf16"]
    _compare_with_baselines(
        inputs, "Kosmos-2 evaluation", command, inputs.generate_cases(1000, 48), baselines, box_count=1
    )


def benchmark_kosmos2_training(inputs: Inputs) -> None:
    model = inputs.prepare_model("kosmos2")
    targets = [Kosmos2.lora_targets[part] for part in ("language", "projection")]
    batch_sizes = _select_batch_sizes(8, 16)
    baseline = Baseline("peft, batches of {}", "kosmos2:train_with_peft", [model, "|".join(targets)], batch_sizes)
    command = [*_TRAIN_COMMAND, f"--model.pretrained={model}", "--model.precision=bf16"]
    _compare_with_baselines(inputs, "Kosmos-2 training", command, inputs.generate_cases(500, 12), [baseline])


def benchmark_cogvlm(inputs: Inputs) -> None:
    model = inputs.prepare_model("cogvlm")
    command = ["evaluate", f"--model.pretrained={model}", *_COGVLM_FLAGS]
    baseline = Baseline("row by row", "cogvlm:generate_answers", [model])
    _compare_with_baselines(inputs, "CogVLM evaluation", command, inputs.generate_cases(140, 4), [baseline])


def benchmark_cogvlm_training(inputs: Inputs) -> None:
    model = inputs.prepare_model("cogvlm")
    command = [*_TRAIN_COMMAND, f"--model.pretrained={model}", *_COGVLM_FLAGS, "--train.batch_size=1"]
    baseline = Baseline("row by row", "cogvlm:train_adapter", [model])
    _compare_with_baselines(inputs, "CogVLM training", command, inputs.generate_cases(110, 3), [baseline])


def benchmark_gpu(inputs: Inputs) -> None:
    """Measure the GPU-specific code paths, and CogVLM at full size. They have no baseline."""
    kosmos2_flag = f"--model.pretrained={inputs.prepare_model('kosmos2')}"
    cogvlm_flags = ["--config=cogvlm", f"--model.pretrained={inputs.prepare_model('cogvlm-full')}", *_COGVLM_FLAGS]
    commands = {
        "Kosmos-2 training in bf16": [*_TRAIN_COMMAND, kosmos2_flag, "--model.precision=bf16"],
        "Kosmos-2 training in fp16": [*_TRAIN_COMMAND, kosmos2_flag, "--model.precision=fp16"],
        "Full CogVLM evaluation": ["evaluate", *cogvlm_flags],
        "Full CogVLM evaluation in 4 bits": ["evaluate", *cogvlm_flags, "--model.quantization=4bit"],
        "Full CogVLM training": [*_TRAIN_COMMAND, *cogvlm_flags],
        "Full CogVLM training in 4 bits": [*_TRAIN_COMMAND, *cogvlm_flags, "--model.quantization=4bit"],
    }
    case = next(inputs.generate_cases(50, 7))
    for benchmark_name, command in commands.items():
        print_row(benchmark_name, case.title, _measure_wmir(inputs, command, case), case.row_count)


def benchmark_arithmetic(inputs: Inputs) -> None:
    """The baseline is the time of the model's matrix products at the peak FLOPS."""
    case = next(inputs.generate_cases(110, 16))
    seconds, flop_count, peak_flops = inputs.measure_call(
        "flops:measure_kosmos2", case.table, inputs.prepare_model("kosmos2")
    ).result
    benchmark_name = f"Kosmos-2's arithmetic: {flop_count / seconds / 1e9:,.0f} GFLOPS"
    print_row(
        benchmark_name,
        case.title,
        seconds,
        case.row_count,
        f"the matrix peak: {peak_flops / 1e9:,.0f} GFLOPS",
        flop_count / peak_flops,
    )


def _compare_with_baselines(
    inputs: Inputs,
    benchmark_name: str,
    command: list[str],
    cases: Iterable[Case],
    baselines: list[Baseline],
    box_count: int = 0,
) -> None:
    for case in cases:
        measurement = _measure_wmir(inputs, command, case, box_count)
        for baseline in baselines:
            if not (baseline.requires_homes and case.name.isdigit()):
                print_row(
                    benchmark_name, case.title, measurement, case.row_count, *baseline.measure_fastest(inputs, case)
                )


def _measure_wmir(inputs: Inputs, command: list[str], case: Case, box_count: int = 0) -> Measurement:
    """If set, `box_count` is required of every answer, so that wmir and the baseline decode equally many tokens."""
    output_directory = inputs.create_directory()
    measurement = inputs.measure_call("wmir_command:run_command", *command, *case.flags, f"--out={output_directory}")
    if box_count and any(
        len(json.loads(line)["boxes"]) != box_count for line in (output_directory / ANSWERS).read_text().splitlines()
    ):
        raise SystemExit(f"the model must return {box_count} box per answer")
    return measurement


def _select_batch_sizes(*cpu_batch_sizes: int) -> Sequence[int]:
    return (8, 32, 64) if list_gpus() else cpu_batch_sizes
