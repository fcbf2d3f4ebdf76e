"""The box dialects, by name. A model declares its dialect; none is selected by how well it scores."""

from wmir.errors import WmirError
from wmir.models.stock.codec import BoxCodec
from wmir.models.stock.dialects import FlorenceCodec, PaliGemmaCodec, Qwen3Codec, Qwen25Codec
from wmir.models.stock.digits import DigitCodec

CODECS: dict[str, type[BoxCodec]] = {
    "digits": DigitCodec,
    "qwen3": Qwen3Codec,
    "qwen2.5": Qwen25Codec,
    "paligemma": PaliGemmaCodec,
    "florence2": FlorenceCodec,
}
DIALECTS_BY_MODEL_TYPE = {
    **dict.fromkeys(("idefics3", "smolvlm"), "digits"),
    **dict.fromkeys(("qwen3_vl", "qwen3_vl_moe"), "qwen3"),
    "qwen2_5_vl": "qwen2.5",
    "paligemma": "paligemma",
    "florence2": "florence2",
}


def get_codec_class(dialect: str | None, model_name: str | None) -> type[BoxCodec]:
    if dialect is None:
        raise WmirError(
            f"the box format of {model_name} is unknown. Set --model.dialect to one of: {', '.join(CODECS)}. "
            "A model that was not trained on that dialect needs fine-tuning for it"
        )
    if dialect not in CODECS:
        raise WmirError(f"model.dialect must be one of {', '.join(CODECS)}, not {dialect!r}")
    return CODECS[dialect]
