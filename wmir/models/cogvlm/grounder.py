"""CogVLM on the packed path."""

from collections.abc import Sequence
from types import MappingProxyType
from typing import Any, ClassVar

import torch

from wmir.boxes import Box, BoxSpan
from wmir.errors import WmirError
from wmir.models.cogvlm.codec import GROUP_END, read_boxes, write_boxes
from wmir.models.cogvlm.config import CogVLMConfig
from wmir.models.cogvlm.network import CogVLMForCausalLM, compute_position_ids
from wmir.models.decoding import FreeDecoder
from wmir.models.language import LanguageGrounder, Stretch
from wmir.models.language.memory_plan import Footprint, load_language_network
from wmir.models.language.packing import PackedAttention
from wmir.models.pretrained import Pretrained, load_component, load_tokenizer
from wmir.settings import ModelSettings, ScoringProtocol

_TOKENS_PER_BOX = 20  # 16 characters, and optional spaces


class CogVLM(LanguageGrounder):
    """Decodes freely: to its first `]]` or, under the study protocol, to the end of its answer."""

    defaults: ClassVar[dict[str, Any]] = {
        "pretrained": "zai-org/cogvlm-grounding-generalist-hf",
        "template": "Where is the {phrase}?",
        "tokenizer": "lmsys/vicuna-7b-v1.5",
        "max_tokens": None,
        "quantization": "none",
    }
    companion_options = ("tokenizer",)
    architectures = ("CogVLMForCausalLM",)
    can_spread = True
    lora_targets = MappingProxyType(
        {
            # Without the vision expert, as in the authors' recipe.
            "language": r"model\.layers\.\d+\.(self_attn\.language_expert_\w+|mlp\.language_mlp\.\w+_proj)",
            "projection": r"model\.vision\.linear_proj\.(\w+_proj|dense_\w+)",
            "vision": r"model\.vision\.transformer\.layers\.\d+\.attention\.(query_key_value|dense)",
        }
    )
    network: Any

    @classmethod
    def get_defaults(cls, pretrained: Pretrained | None, settings: ModelSettings, answer_size: int) -> dict[str, Any]:
        """The published checkpoint has no tokenizer, but a model directory may contain one."""
        defaults = super().get_defaults(pretrained, settings, answer_size)
        if pretrained and pretrained.has_local_tokenizer():
            return defaults | {"tokenizer": pretrained.name}
        return defaults

    def __init__(self, settings: ModelSettings, devices: Sequence[torch.device], protocol: ScoringProtocol) -> None:
        super().__init__(settings, devices, protocol)
        config = load_component(CogVLMConfig, settings.pretrained, settings.revision)
        self.tokenizer = load_tokenizer(settings.tokenizer)
        if len(self.tokenizer) > config.vocab_size or self.tokenizer.eos_token_id != config.eos_token_id:
            raise WmirError(f"model.tokenizer {settings.tokenizer} is not the vocabulary of {settings.pretrained}")

        token_types = torch.tensor([0] + [1] * (config.vision_config["num_positions"] + 1))
        self.prefix_positions = compute_position_ids(token_types, torch.ones_like(token_types)).tolist()
        self.preprocess = Stretch(config.vision_config["image_size"])
        self.network, self.batch_budget = load_language_network(
            CogVLMForCausalLM, config, estimate_footprint(config), settings, devices, strict=True, use_safetensors=True
        )
        self.body = self.network.model.vision.transformer, self.network.model
        self.head = self.network.lm_head
        self.vision_encoder = self.network.model.vision.encode_images
        self.decoder = FreeDecoder(self.head, self.get_max_free_tokens(_TOKENS_PER_BOX), self._is_end)

    def _is_end(self, tokens: list[int]) -> bool:
        if tokens[-1] == self.tokenizer.eos_token_id:
            return True
        # The two brackets may be one token, two, or parts of longer ones.
        return self.protocol != "study" and GROUP_END in self.tokenizer.decode(tokens[-2:])

    def embed_prefix(self, pixels: torch.Tensor) -> torch.Tensor:
        image_embeddings = self.network.model.vision(pixels, self.vision_encoder)
        bos_ids = torch.full((len(pixels), 1), self.network.config.bos_token_id, device=self.device)
        bos_embeddings = self.embed_tokens(bos_ids)
        return torch.cat([bos_embeddings, image_embeddings.to(bos_embeddings)], dim=1)

    def embed_tokens(self, ids: torch.Tensor) -> torch.Tensor:
        return self.network.model.embed_tokens(ids)

    def transform(
        self,
        embeddings: torch.Tensor,
        positions: torch.Tensor,
        attention: PackedAttention,
        output_indices: torch.Tensor,
    ) -> torch.Tensor:
        is_vision = (positions == 1) | (positions == 2)  # the image's start delimiter and its patches
        return self.network.model(embeddings, positions, is_vision, attention, output_indices)

    def read_boxes(self, text: str) -> list[BoxSpan]:
        return read_boxes(text)

    def answer_ids(self, boxes: Sequence[Box]) -> list[int]:
        """The answer is encoded separately from the prompt, as in CogVLM's pretraining."""
        return [*self.tokenizer.encode(write_boxes(boxes), add_special_tokens=False), self.tokenizer.eos_token_id]


def estimate_footprint(config: CogVLMConfig) -> Footprint:
    layer_names = (f"model.layers.{index}" for index in range(config.num_hidden_layers))
    return Footprint(
        blocks=("model.embed_tokens", "model.vision", *layer_names, "model.norm", "lm_head"),
        prefix_tokens=config.vision_config["num_positions"] + 2,
        cache_per_token=2 * config.num_hidden_layers * config.hidden_size,
        activations_per_token=4 * (config.intermediate_size + 3 * config.hidden_size),
    )
