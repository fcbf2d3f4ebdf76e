"""Any image-text-to-text model of transformers: packed where its decoder allows, else through `generate`."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import torch
from transformers import CONFIG_MAPPING, MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING, AutoConfig
from transformers.modeling_outputs import BaseModelOutputWithPooling

from wmir.errors import WmirError
from wmir.models.decoding import Continuation
from wmir.models.language.memory_plan import load_language_network
from wmir.models.language.model import LanguageModel
from wmir.models.language.packed_batch import PackedStep
from wmir.models.language.packing import enable_packing
from wmir.models.pretrained import Pretrained, load_component, report_load_errors
from wmir.models.stock import inputs, packed, unpacked
from wmir.models.stock.modules import estimate_footprint, find_lora_targets, find_vision_layers
from wmir.settings import ModelSettings, ScoringProtocol

SMOLVLM_MODEL_TYPES = ("idefics3", "smolvlm")
# One resize, to the vision encoder's square. The processor's tiling would take 17 passes for a square image.
_SMOLVLM_PROCESSOR_OPTIONS = {"do_image_splitting": False, "do_resize": False, "do_pad": False}


class StockModel[TargetT](LanguageModel[TargetT]):
    """The network, processor and chat template of a checkpoint. A task's subclass adds its codec and `decoder`.

    Attributes:
        is_packed: Whether all queries of an image share one pass over it.
        end_tokens: Every token at which `generate` stops. Training targets end with the first.
    """

    defaults: ClassVar[dict[str, Any]] = {
        "pretrained": "HuggingFaceTB/SmolVLM-256M-Instruct",
        "template": None,
        "max_tokens": None,
        "quantization": "none",
        "processor_options": None,
    }
    text_files = ("chat_template.jinja", "merges.txt")
    architectures = ("ForConditionalGeneration",)
    network: Any

    @classmethod
    def get_defaults(cls, pretrained: Pretrained | None, settings: ModelSettings, answer_size: int) -> dict[str, Any]:
        assert pretrained
        model_type = pretrained.config.get("model_type")
        if model_type not in CONFIG_MAPPING or CONFIG_MAPPING[model_type] not in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
            raise WmirError(f"cannot load {pretrained.name}: {model_type} is not an image-text-to-text model")
        defaults = super().get_defaults(pretrained, settings, answer_size)
        if model_type in SMOLVLM_MODEL_TYPES:
            return defaults | {"processor_options": _SMOLVLM_PROCESSOR_OPTIONS}
        return defaults

    def __init__(self, settings: ModelSettings, devices: Sequence[torch.device], protocol: ScoringProtocol) -> None:
        super().__init__(settings, devices, protocol)
        config = load_component(AutoConfig, settings.pretrained, settings.revision)
        self.processor = inputs.load_processor(settings)
        self.tokenizer = self.processor.tokenizer
        with report_load_errors(settings.pretrained):
            probe_inputs = inputs.run_processor(self.processor, [inputs.create_probe_image()], [inputs.PROBE_TEXT])
            self.is_packed = packed.supports_packing(config) and inputs.has_separable_prefix(
                self.processor, probe_inputs["input_ids"][0].tolist()
            )

        self._prefix_length = probe_inputs["input_ids"].shape[1]
        footprint = estimate_footprint(config, self._prefix_length, probe_inputs["pixel_values"].numel() // 3)
        network_class = MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING[type(config)]
        self.network, self.batch_budget = load_language_network(network_class, config, footprint, settings, devices)
        self.lora_targets = find_lora_targets(self.network)
        self.head = self.network.get_output_embeddings()
        self.end_tokens = _find_end_tokens(self.network, self.tokenizer)
        self.body = [torch.nn.ModuleList()]  # an unknown model may read its layers' weights, so none is prepacked
        if self.is_packed:
            enable_packing(self.network)
            self.preprocess = inputs.ImagePreparer(self.processor)
            self.body = [find_vision_layers(self.network), self.network.base_model]
        if config.model_type in SMOLVLM_MODEL_TYPES:
            self._expose_vision_encoder()

    def create_logit_function(self, token_ids: list[int] | None = None) -> Callable[[torch.Tensor], torch.Tensor]:
        """Return the map from a decoder's input to the logits of `token_ids`, or of the full vocabulary.

        That input is hidden states when packed, and the logits of `generate` otherwise.
        """
        if token_ids is None:
            return self.head if self.is_packed else torch.nn.Identity()
        if not self.is_packed:
            return lambda logits: logits[:, token_ids]
        # In float32, because neighbouring digits tie in bf16.
        head_rows = self.network.get_output_embeddings().weight.detach()[token_ids].float()
        return lambda hidden: hidden.float() @ head_rows.T

    def prepare_for_training(self) -> None:
        config = self.network.config
        is_chat_decoder = self.processor.chat_template and not config.is_encoder_decoder
        if not is_chat_decoder and config.model_type not in ("paligemma", "florence2"):
            raise WmirError(
                f"{self.settings.pretrained} is not a decoder with a chat template, so it cannot be trained"
            )
        super().prepare_for_training()

    def save_processor(self, directory: Path) -> None:
        self.processor.save_pretrained(directory)

    def encode_suffix(self, text: str) -> list[int]:
        return inputs.encode_suffix(self.processor, text) if self.is_packed else super().encode_suffix(text)

    def get_prefix_length(self) -> int:
        return self._prefix_length

    def get_prefix_positions(self, pixels: Sequence[inputs.PreparedImage]) -> list[torch.Tensor]:
        return [packed.compute_prefix_positions(self.network, image) for image in pixels]

    def compute_hidden_states(self, step: PackedStep, pixels: Sequence[inputs.PreparedImage] | None) -> torch.Tensor:
        return packed.run_packed_step(self.network, step, pixels)

    def estimate_cost(self, prompts: Sequence[str]) -> int:
        extra_prefix_count = 0 if self.is_packed else len(prompts) - 1
        return super().estimate_cost(prompts) + extra_prefix_count * self._prefix_length

    def decode_prompts(self, pixels: Sequence[Any], prompts: Sequence[Sequence[str]]) -> list[Continuation]:
        if self.is_packed:
            return super().decode_prompts(pixels, prompts)
        return unpacked.decode_prompts(self, self.processor, pixels, prompts, self.end_tokens[0])

    def loss(self, pixels: Sequence[Any], targets: Sequence[Mapping[str, TargetT]]) -> torch.Tensor:
        if self.is_packed:
            return super().loss(pixels, targets)
        return unpacked.compute_loss(self, self.processor, pixels, targets)

    def _expose_vision_encoder(self) -> None:
        """SmolVLM's tiles are never padded, so the encoder's output depends on their pixels alone."""
        encoder = self.network.get_encoder("image")
        original_forward = encoder.forward
        self.vision_encoder = lambda pixels: original_forward(pixels).last_hidden_state
        encoder.forward = lambda pixel_values, **_: BaseModelOutputWithPooling(self.vision_encoder(pixel_values))


def _find_end_tokens(network: Any, tokenizer: Any) -> list[int]:
    configured = network.generation_config.eos_token_id
    if configured is None:
        return [tokenizer.eos_token_id]
    end_tokens = [configured] if isinstance(configured, int) else configured
    return sorted(dict.fromkeys(end_tokens), key=lambda token: token != tokenizer.eos_token_id)
