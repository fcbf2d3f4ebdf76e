"""What a training run needs to resume, and the checks of its checkpoint against that."""

import io
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save

from wmir.errors import WmirError
from wmir.runs.checkpoint import ADAPTER_FILES, COMPARISON, CURVES, RETENTION, STATE, TEST_RUNS, WeightFiles
from wmir.runs.files import write_bytes
from wmir.runs.history import History


@dataclass
class State:
    """All that a run needs to resume from `step`. The data's order and all randomness follow from the step.

    Lightning's checkpoints are not used: they restore its loops' counters, which skip batches when a run stopped at the
    end of an epoch or next to a validation.
    """

    step: int = 0
    finished: bool = False
    history: dict[int, dict[str, float]] = field(default_factory=dict)
    unlogged: list[tuple[float, int, float]] = field(default_factory=list)  # each batch's loss, rows and seconds
    adapter: dict[str, torch.Tensor] = field(default_factory=dict)
    optimizer: dict[str, Any] = field(default_factory=dict)
    loss_scale: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def read_from(cls, directory: Path, files: WeightFiles = ADAPTER_FILES) -> Self:
        """Return the saved state, or that of a new run."""
        if not (directory / STATE).exists():
            if (directory / files.weights).exists():
                raise WmirError(
                    f"{directory} has {files.weights} but no {STATE} to continue from; specify another --out"
                )
            return cls()
        try:
            return cls(**torch.load(directory / STATE, map_location="cpu", weights_only=True))
        except Exception as error:  # the unpickler raises many types, and advises an unsafe way to load the file
            raise WmirError(
                f"cannot load {directory / STATE}: it is damaged ({type(error).__name__}). Restore it, or train again "
                "with another --out"
            ) from error

    def write_to(self, directory: Path) -> None:
        content = io.BytesIO()
        torch.save(vars(self), content)  # on a full disk, torch's file writer raises no OSError
        write_bytes(directory / STATE, content.getbuffer())

    def require_no_foreign_results(self, directory: Path, history: History) -> None:
        """Raise `WmirError` for a file that the run will write later, and so has not written."""
        pending_names = [] if self.finished else [COMPARISON, RETENTION, TEST_RUNS]
        if not history.list_validated_steps():
            pending_names.append(CURVES)
        for name in pending_names:
            if (directory / name).exists():
                raise WmirError(
                    f"{directory} has a {name} that this run did not write; move it, and repeat the command"
                )

    def repair_best_weights(self, path: Path, history: History) -> None:
        """Restore missing or damaged best weights from this state. Raise `WmirError` if they are of an earlier step."""
        if not history.list_validated_steps():
            return
        try:
            load_file(path)
        except FileNotFoundError, SafetensorError:
            if (best_step := history.find_best_step()) != self.step:
                raise WmirError(
                    f"{path} is missing or damaged. It had step {best_step:,}, but {STATE} "
                    f"has only step {self.step:,}: restore the file, or train again with another --out"
                ) from None
            write_bytes(path, save(self.adapter, {"format": "pt"}))
