"""`wmir merge`: adding a checkpoint's adapter to the weights of its base model."""

import shutil
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from wmir.engine.loading import open_checkpoint, resolve_trained_model
from wmir.errors import WmirError, get_first_line
from wmir.models.registry import ResolvedModel
from wmir.runs.checkpoint import SEEN_HASHES
from wmir.runs.trained import DATASTORE, PREVIOUS_MODEL
from wmir.settings import MergeSettings, ModelSettings


def merge(settings: MergeSettings) -> Path:
    """Write a directory for `--model.pretrained`. It is computed on the CPU, and appears only when it is complete."""
    checkpoint = open_checkpoint(settings.checkpoint)
    if checkpoint.record.get("has_all_weights"):
        raise WmirError(f"{settings.checkpoint} has a full network and no adapter, so there is nothing to merge")
    output_directory = Path(settings.out).expanduser()
    if output_directory.exists() and (not output_directory.is_dir() or any(output_directory.iterdir())):
        raise WmirError(f"{output_directory} already exists; specify another --out")
    overrides = ModelSettings(pretrained=settings.pretrained, precision=settings.precision)
    if checkpoint.record["model"].get("quantization"):
        overrides.quantization = "none"
    resolved = resolve_trained_model(overrides, "cpu", checkpoint.task, checkpoint)

    output_directory.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=output_directory.parent, prefix=f".{output_directory.name}.") as temporary:
        staging_directory = Path(temporary, "model")
        try:
            _write_model(resolved, staging_directory)
            if not checkpoint.is_from_peft:
                shutil.copy(checkpoint.directory / SEEN_HASHES, staging_directory)
                checkpoint.write_merged_record(staging_directory)
        except WmirError:
            raise
        except Exception as error:  # safetensors and tokenizers raise no OSError on a full disk
            raise WmirError(
                f"cannot write the merged model to {output_directory}: {get_first_line(error)}. "
                "If the disk is full, free space or specify another --out"
            ) from error
        staging_directory.replace(output_directory)
    return output_directory


def _write_model(resolved: ResolvedModel, directory: Path) -> None:
    """A model with a datastore still queries the one that its training started from, so that is written too."""
    model = replace(resolved, datastore=None).load(torch.device("cpu"))
    if not hasattr(model.network, "save_pretrained"):
        raise WmirError(f"a {resolved.settings.family} model cannot be merged: its network has no save_pretrained")
    network: Any = model.adapter.peft_model.merge_and_unload() if model.adapter else model.network
    network.to(model.dtype).save_pretrained(directory)
    model.save_processor(directory)
    if resolved.datastore:
        path, previous = resolved.datastore
        shutil.copyfile(path, directory / DATASTORE)
        assert previous
        _write_model(previous, directory / PREVIOUS_MODEL)
