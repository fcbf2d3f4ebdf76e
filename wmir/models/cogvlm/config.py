"""The published `config.json`. Defaults are those of the 17B grounding model."""

from typing import Any

from transformers import PreTrainedConfig

_VISION = {
    "hidden_size": 1792,
    "image_size": 490,
    "in_channels": 3,
    "intermediate_size": 15360,
    "layer_norm_eps": 1e-6,
    "num_heads": 16,
    "num_hidden_layers": 63,
    "num_positions": 1226,
    "patch_size": 14,
}


class CogVLMConfig(PreTrainedConfig):
    """Sizes of the decoder, and in `vision_config` of the vision encoder."""

    model_type = "cogvlm"

    vocab_size: int = 32000
    hidden_size: int = 4096
    intermediate_size: int = 11008
    num_hidden_layers: int = 32
    num_attention_heads: int = 32
    hidden_act: str = "silu"
    mlp_bias: bool = False
    rms_norm_eps: float = 1e-5
    initializer_range: float = 0.02
    template_version: str = "base"
    bos_token_id: int = 1
    eos_token_id: int = 2
    pad_token_id: int = 0
    tie_word_embeddings: bool = False
    vision_config: Any = None

    def __post_init__(self, **kwargs: Any) -> None:
        self.vision_config = _VISION | (self.vision_config or {})
        kwargs.pop("auto_map", None)  # it names the checkpoint's remote code, which a saved copy will not have
        super().__post_init__(**kwargs)
