"""LoRA adapters on any model, through peft."""

import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import peft
import torch
from safetensors.torch import load_file

from wmir.models.dropout import Dropout
from wmir.models.model import Model
from wmir.models.pretrained import report_load_errors
from wmir.models.weights import TrainedWeights
from wmir.settings import LoraSettings


class Adapter(TrainedWeights):
    """Adapters inside a model's network, which is modified in place. They are float32 at every precision."""

    def __init__(self, model: Model[Any], config: peft.PeftConfig) -> None:
        self.config = config
        self.peft_model: Any = peft.get_peft_model(model.network, config, revision=model.settings.revision)
        modules = self.peft_model.modules()
        self._layers = [module for module in modules if isinstance(module, peft.tuners.lora.LoraLayer)]
        for layer in self._layers:
            for name, dropout in list(layer.lora_dropout.items()):
                if type(dropout) is torch.nn.Dropout:
                    layer.lora_dropout[name] = Dropout(dropout.p)
        self.peft_model.eval()
        model.adapter = self

    @classmethod
    def create(cls, model: Model[Any], settings: LoraSettings, labels: Sequence[str]) -> Self:
        """Add adapters for training data with these `labels`. They start as those that `model` has, if it has any."""
        initial_weights = {}
        if model.adapter:
            initial_weights = {name: weight for name, weight in model.adapter.get_weights().items() if ".lora_" in name}
            model.adapter.peft_model.unload()
        model.set_labels(labels)
        patterns = [pattern for part, pattern in model.lora_targets.items() if getattr(settings, part)]
        config = peft.LoraConfig(
            r=settings.rank,
            lora_alpha=settings.alpha,
            lora_dropout=settings.dropout,
            target_modules="|".join(patterns),
            modules_to_save=list(model.head_modules) or None,
        )
        adapter = cls(model, config)
        if initial_weights:
            adapter.set_weights(adapter.get_weights() | initial_weights)
        return adapter

    @classmethod
    def load(cls, model: Model[Any], weights_path: Path, labels: Sequence[str]) -> Self:
        """Add the adapters in `weights_path`, whose directory has peft's config. Without `labels`, the model's stay."""
        if labels:
            model.set_labels(labels)
        with report_load_errors(weights_path.parent):
            adapter = cls(model, peft.PeftConfig.from_pretrained(str(weights_path.parent)))
            adapter.set_weights(load_file(weights_path))
        return adapter

    def get_weights(self) -> dict[str, torch.Tensor]:
        """Return the trained weights on the CPU, under the names of peft's file format."""
        weights = peft.get_peft_model_state_dict(self.peft_model, save_embedding_layers=False)
        return {name: weight.detach().cpu().contiguous() for name, weight in weights.items()}

    def set_weights(self, weights: dict[str, torch.Tensor]) -> None:
        self.require_same_names(weights)
        peft.set_peft_model_state_dict(self.peft_model, weights)

    def save_config(self, path: Path) -> None:
        """Write peft's `adapter_config.json`."""
        config = replace(self.config, inference_mode=True)
        if getattr(config, "modules_to_save", None):
            # Loaders that follow this name would give the new head's classes the base model's labels.
            config.base_model_name_or_path = None
        with tempfile.TemporaryDirectory() as directory:
            config.save_pretrained(directory)
            shutil.copyfile(Path(directory, peft.utils.CONFIG_NAME), path)

    def get_parameter_groups(self) -> dict[str, list[torch.nn.Parameter]]:
        groups: dict[str, list[torch.nn.Parameter]] = {}
        for name, parameter in self.peft_model.named_parameters():
            if parameter.requires_grad:
                groups.setdefault("body" if ".lora_" in name else "head", []).append(parameter)
        return groups

    def set_training(self, is_training: bool) -> None:
        """Switch the adapters' dropout. The frozen network stays in evaluation mode."""
        for layer in self._layers:
            layer.lora_dropout.train(is_training)
            # In training, autocast would immediately undo peft's cast of the input to float32.
            layer.cast_input_dtype_enabled = not is_training
