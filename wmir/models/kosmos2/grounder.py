"""Kosmos-2 on the packed path."""

from collections.abc import Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any, ClassVar

import torch
from torch.nn import functional
from transformers import (
    AttentionInterface,
    CLIPImageProcessor,
    Kosmos2Config,
    Kosmos2ForConditionalGeneration,
    Kosmos2Processor,
)

from wmir.boxes import Box, BoxSpan
from wmir.errors import WmirError
from wmir.models.attention import compute_attention
from wmir.models.decoding import Decoder, FreeDecoder
from wmir.models.kosmos2.codec import GRID_SIZE, build_answer_tokens, format_cell_token, read_boxes
from wmir.models.kosmos2.grammar import BoxGrammar
from wmir.models.language import LanguageGrounder, Stretch
from wmir.models.language.grounder import STUDY_MAX_TOKENS
from wmir.models.language.memory_plan import Footprint, load_language_network
from wmir.models.language.packing import PackedAttention, enable_packing
from wmir.models.pretrained import load_component, load_tokenizer
from wmir.settings import ModelSettings, ScoringProtocol

_VISION_ATTENTION_NAME = "wmir"


class Kosmos2(LanguageGrounder):
    """The modules of transformers, unmodified, with packed attention in the decoder."""

    defaults: ClassVar[dict[str, Any]] = {
        "pretrained": "microsoft/kosmos-2-patch14-224",
        "template": "<grounding><phrase>{phrase}</phrase>",
        "quantization": "none",
    }
    architectures = ("Kosmos2ForConditionalGeneration",)
    lora_targets = MappingProxyType(
        {
            "language": r"text_model\.model\.layers\.\d+\.(self_attn\.(q|k|v|out)_proj|ffn\.fc[12])",
            "projection": r"image_to_text_projection\.(dense|x_attn\.(q|k|v|out)_proj)",
            "vision": r"vision_model\.model\.encoder\.layers\.\d+\.(self_attn\.(q|k|v|out)_proj|mlp\.fc[12])",
        }
    )
    network: Any

    def __init__(self, settings: ModelSettings, devices: Sequence[torch.device], protocol: ScoringProtocol) -> None:
        super().__init__(settings, devices, protocol)
        if protocol != "study" and not str(settings.template).rstrip().endswith("</phrase>"):
            raise WmirError("model.template must end with </phrase>, after which Kosmos-2 writes the phrase's boxes")
        config = load_component(Kosmos2Config, settings.pretrained, settings.revision)
        self.tokenizer = load_tokenizer(settings.pretrained, settings.revision)
        if format_cell_token(GRID_SIZE**2 - 1) not in self.tokenizer.get_added_vocab():
            raise WmirError(f"cannot load {settings.pretrained}: it has no tokenizer with Kosmos-2's box tokens")
        self.network, self.batch_budget = load_language_network(
            Kosmos2ForConditionalGeneration, config, _estimate_footprint(config), settings, devices
        )
        enable_packing(self.network)
        AttentionInterface.register(_VISION_ATTENTION_NAME, _compute_vision_attention)
        self.network.vision_model.set_attn_implementation(_VISION_ATTENTION_NAME)
        self.preprocess = Stretch(config.vision_config.image_size)

        # Ordinary word ids are the image's placeholders. They matter only to trigram blocking.
        start_id, end_id = self.tokenizer.convert_tokens_to_ids(["<image>", "</image>"])
        placeholder_ids = (self.tokenizer.unk_token_id + 1 + index for index in range(config.latent_query_num))
        self.prefix_ids = [self.tokenizer.bos_token_id, start_id, *placeholder_ids, end_id]
        self.prefix_positions = [config.text_config.pad_token_id + 1 + index for index in range(len(self.prefix_ids))]

        self.body = self.network.vision_model, self.network.image_to_text_projection, self.network.text_model.model
        self.head = self.network.text_model.lm_head
        self.vision_encoder = self._encode_images
        self.decoder = self._create_decoder()

    def allow_empty_answers(self) -> None:
        super().allow_empty_answers()
        self.decoder = self._create_decoder()

    def embed_prefix(self, pixels: torch.Tensor) -> torch.Tensor:
        image_embeddings, _ = self.network.image_to_text_projection(self.vision_encoder(pixels).to(self.dtype))
        tag_embeddings = self.embed_tokens(torch.tensor(self.prefix_ids, device=pixels.device))
        tag_embeddings = tag_embeddings.expand(len(pixels), -1, -1)
        return torch.cat([tag_embeddings[:, :2], image_embeddings, tag_embeddings[:, -1:]], dim=1)

    def embed_tokens(self, ids: torch.Tensor) -> torch.Tensor:
        return self.network.text_model.model.embed_tokens(ids)

    def transform(
        self,
        embeddings: torch.Tensor,
        positions: torch.Tensor,
        attention: PackedAttention,
        output_indices: torch.Tensor,
    ) -> torch.Tensor:
        # Each token is a sequence of length 1. For one long sequence, the model would build a quadratic mask.
        outputs = self.network.text_model.model(
            inputs_embeds=embeddings[:, None],
            position_ids=positions[:, None],
            use_cache=False,
            packed_attention=attention,
        )
        return outputs.last_hidden_state[output_indices, 0]

    def read_boxes(self, text: str) -> list[BoxSpan]:
        return read_boxes(text)

    def answer_ids(self, boxes: Sequence[Box]) -> list[int]:
        return self.tokenizer.convert_tokens_to_ids(build_answer_tokens(boxes))

    def save_processor(self, directory: Path) -> None:
        side = self.network.config.vision_config.image_size
        image_processor = CLIPImageProcessor(size={"height": side, "width": side}, do_center_crop=False)
        Kosmos2Processor(image_processor, self.tokenizer).save_pretrained(directory)

    def _create_decoder(self) -> Decoder:
        if self.protocol == "study":
            eos_id = self.tokenizer.eos_token_id
            return FreeDecoder(self.head, STUDY_MAX_TOKENS, lambda tokens: tokens[-1] == eos_id, self.prefix_ids)
        head_weight = self.network.text_model.lm_head.weight
        return BoxGrammar(self.tokenizer, head_weight, self.max_boxes, self._allows_empty_answers)

    def _encode_images(self, pixels: torch.Tensor) -> torch.Tensor:
        vision_model = self.network.vision_model
        hidden = vision_model(pixel_values=pixels).last_hidden_state
        return functional.normalize(vision_model.model.post_layernorm(hidden), dim=-1)


def _compute_vision_attention(
    _: Any, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, *__: Any, **___: Any
) -> tuple[torch.Tensor, None]:
    return compute_attention(query, key, value).transpose(1, 2), None


def _estimate_footprint(config: Any) -> Footprint:
    text_config = config.text_config
    return Footprint(
        blocks=("",),
        prefix_tokens=config.latent_query_num + 3,
        cache_per_token=2 * text_config.layers * text_config.embed_dim,
        activations_per_token=4 * (text_config.ffn_dim + 3 * text_config.embed_dim),
    )
