"""Tiny random checkpoints of the detectors other than DETR."""

import string

import torch
import transformers

from wmir.settings import ModelSettings

TRANSFORMER = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
DETECTOR = {"d_model": 32, "num_queries": 12, "encoder_layers": 1, "decoder_layers": 2}
DETECTOR |= {"encoder_ffn_dim": 32, "decoder_ffn_dim": 32, "encoder_attention_heads": 2, "decoder_attention_heads": 2}


def create_owlv2():
    tokens = ["!", *string.ascii_lowercase, *(f"{letter}</w>" for letter in string.ascii_lowercase)]
    tokens += ["<|startoftext|>", "<|endoftext|>"]
    tokenizer = transformers.CLIPTokenizer(
        vocab={token: index for index, token in enumerate(tokens)}, merges=[], pad_token="!", model_max_length=24
    )
    config = transformers.Owlv2Config(
        text_config=TRANSFORMER
        | {"vocab_size": len(tokens), "max_position_embeddings": 24, "bos_token_id": 53, "eos_token_id": 54},
        vision_config=TRANSFORMER | {"image_size": 64, "patch_size": 16},
        projection_dim=32,
    )
    image_processor = transformers.Owlv2ImageProcessor(size={"height": 64, "width": 64})
    return transformers.Owlv2ForObjectDetection(config), transformers.Owlv2Processor(image_processor, tokenizer)


def create_grounding_dino():
    """The model finds the end of a phrase by BERT's token ids."""
    tokens = [f"[unused{index}]" for index in range(1040)]
    for index, token in {0: "[PAD]", 100: "[UNK]", 101: "[CLS]", 102: "[SEP]", 103: "[MASK]", 1012: "."}.items():
        tokens[index] = token
    tokens += ["chair", "mug", "dining", "table", "on", "the"]
    backbone = transformers.SwinConfig(
        embed_dim=8, depths=[1, 1, 1], num_heads=[1, 1, 1], window_size=2, out_indices=[2, 3]
    )
    config = transformers.GroundingDinoConfig(
        backbone_config=backbone,
        text_config=TRANSFORMER | {"model_type": "bert", "vocab_size": len(tokens)},
        num_feature_levels=2,
        max_text_len=16,
        **DETECTOR,
    )
    processor = transformers.GroundingDinoProcessor(
        transformers.GroundingDinoImageProcessor(size={"shortest_edge": 64, "longest_edge": 128}),
        transformers.BertTokenizer(vocab={token: index for index, token in enumerate(tokens)}),
    )
    return transformers.GroundingDinoForObjectDetection(config), processor


def create_rt_detr():
    backbone = transformers.RTDetrResNetConfig(
        embedding_size=8, hidden_sizes=[8] * 4, depths=[1] * 4, out_indices=[2, 3, 4]
    )
    config = transformers.RTDetrConfig(
        backbone_config=backbone,
        encoder_in_channels=[8] * 3,
        encoder_hidden_dim=32,
        decoder_in_channels=[32] * 3,
        id2label=dict(enumerate(["chair", "mug", "dining table"])),
        **DETECTOR,
    )
    return transformers.RTDetrForObjectDetection(config), transformers.RTDetrImageProcessor(
        size={"height": 64, "width": 64}
    )


ARCHITECTURES = {"owlv2": create_owlv2, "grounding_dino": create_grounding_dino, "rt_detr": create_rt_detr}


def save_detector(directory, architecture, phrase_encoder=None):
    """Return model settings. The heads are redrawn, so that proposals differ and probabilities do not saturate."""
    torch.manual_seed(0)
    network, processor = ARCHITECTURES[architecture]()
    with torch.no_grad():
        for name, weight in network.named_parameters():
            if any(part in name for part in ("box", "class_head", "class_embed.", "score")):
                weight.normal_(std=0.1)
    network.save_pretrained(directory)
    processor.save_pretrained(directory)
    return ModelSettings(
        pretrained=str(directory), phrase_encoder=phrase_encoder if architecture == "rt_detr" else None
    )
