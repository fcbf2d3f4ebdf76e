"""Tiny random checkpoints of the real architectures, in the published layouts."""

import string
from dataclasses import replace
from pathlib import Path

import torch
import transformers
from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers, pre_tokenizers

from benchmarks.random_models import save_llama_tokenizer
from wmir.models.registry import resolve_model
from wmir.settings import ModelSettings

KOSMOS2_TAGS = [
    *("</doc>", "</chunk>", "</line>", "<image>", "</image>", "<phrase>", "</phrase>", "<object>", "</object>"),
    *("</delimiter_of_multi_objects/>", "<grounding>"),
    *(f"<patch_index_{cell:04d}>" for cell in range(1024)),
]
COGVLM_VECTORS = Path(__file__).parents[1] / "vectors/cogvlm"
LABELS = ["N/A", "chair", "mug", "dining table"]


def load_grounder(model, protocol="instance", **options):
    """A grounder in float32 on the CPU, through the production loader."""
    settings = model if isinstance(model, ModelSettings) else ModelSettings(pretrained=str(model))
    return resolve_model(replace(settings, **{"precision": "fp32"} | options)).load(
        torch.device("cpu"), protocol=protocol
    )


def create_tokenizer(specials, pieces=()):
    """SentencePiece-like: single characters, and a few longer pieces."""
    letters = ["▁", *string.ascii_letters, *string.digits, *string.punctuation, *pieces]
    vocabulary = [(token, 0.0) for token in specials] + [(piece, -1.0) for piece in letters]
    backend = Tokenizer(models.Unigram(vocabulary, unk_id=specials.index("<unk>")))
    backend.normalizer = normalizers.NFKC()
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    names = {"<s>": "bos_token", "</s>": "eos_token", "<pad>": "pad_token", "<unk>": "unk_token"}
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **{names[token]: token for token in specials})


def create_kosmos2_network(vocabulary_size=1138):
    """The same weights on every call. They are large enough for answers to depend on image and prompt."""
    torch.manual_seed(0)
    config = transformers.Kosmos2Config(
        text_config={"vocab_size": vocabulary_size, "embed_dim": 32, "layers": 2, "ffn_dim": 64, "attention_heads": 4},
        vision_config={
            "hidden_size": 32,
            "intermediate_size": 64,
            "num_hidden_layers": 2,
            "num_attention_heads": 2,
            "image_size": 28,
            "patch_size": 14,
        },
    )
    network = transformers.Kosmos2ForConditionalGeneration(config).eval()
    with torch.no_grad():
        for name, weight in network.named_parameters():
            if "norm" in name or "_ln" in name:
                weight.add_(torch.randn_like(weight) * 0.1)
            else:
                weight.normal_(std=0.05 if "embed_tokens" in name or "bias" in name else 0.4)
    return network


def save_kosmos2(directory):
    tokenizer = create_tokenizer(["<s>", "<pad>", "</s>", "<unk>"], ["▁Chair", "▁Mug", "▁on", "▁the"])
    tokenizer.add_tokens([AddedToken(tag, lstrip=True, normalized=False) for tag in KOSMOS2_TAGS])
    images = transformers.CLIPImageProcessor(size={"height": 28, "width": 28}, do_center_crop=False)
    transformers.Kosmos2Processor(images, tokenizer).save_pretrained(directory)
    create_kosmos2_network().save_pretrained(directory)
    return directory


def save_cogvlm(directory):
    """Returns model settings: the golden vectors' model, and a tokenizer for it."""
    save_llama_tokenizer(directory, 160, ["Mug on the Dining Table", "Chair", "Desk"])
    return ModelSettings(pretrained=str(COGVLM_VECTORS / "tiny"), tokenizer=str(directory))


def save_detector(directory):
    """Returns model settings, since a detector is two checkpoints."""
    torch.manual_seed(0)
    backbone = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], out_features=["stage2"])
    config = transformers.DetrConfig(
        backbone_config=backbone,
        d_model=16,
        num_queries=12,
        id2label=dict(enumerate(LABELS)),
        init_std=0.3,
        **{f"{side}_{size}": value for side in ("encoder", "decoder") for size, value in _DETR_SIZES.items()},
    )
    network = transformers.DetrForObjectDetection(config)
    with torch.no_grad():
        network.model.query_position_embeddings.weight.normal_(std=3)
        for layer in network.bbox_predictor.layers:  # so that proposals differ
            layer.weight.normal_(std=0.4)
    network.save_pretrained(directory / "detr")
    transformers.DetrImageProcessor(size={"shortest_edge": 64, "longest_edge": 128}).save_pretrained(directory / "detr")

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "chair", "mug", "dining", "table", "on", "the"]
    transformers.BertTokenizer(vocab={word: index for index, word in enumerate(words)}).save_pretrained(
        directory / "bert"
    )
    bert = transformers.BertConfig(
        vocab_size=len(words), hidden_size=32, num_hidden_layers=1, num_attention_heads=2, intermediate_size=32
    )
    transformers.BertModel(bert).save_pretrained(directory / "bert")
    # A random encoder finds a phrase similar only to itself.
    return ModelSettings(
        pretrained=str(directory / "detr"), phrase_encoder=str(directory / "bert"), min_similarity=0.999
    )


_DETR_SIZES = {"layers": 2, "ffn_dim": 32, "attention_heads": 2}
