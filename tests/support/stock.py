"""Tiny random checkpoints of stock architectures, and a reference implementation on unmodified transformers."""

import re

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from wmir.settings import ModelSettings

SPECIAL_TOKENS = [
    *("<pad>", "<s>", "<end>", "<stop>", "<image>", "<video>", "<vision_start>", "<vision_end>"),
    *("<fake_token_around_image>", "<global-img>", "<end_of_utterance>"),
    *(f"<row_{row}_col_{column}>" for row in (1, 2) for column in (1, 2)),
]
PAD, START, END, STOP, IMAGE, VIDEO, VISION_START, VISION_END = range(8)
MERGES = [("Ġ", "["), ("Ġ", "M"), ("u", "g")]
VOCABULARY = [*SPECIAL_TOKENS, *sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, MERGES)]

TEXT_CONFIG = {
    "vocab_size": len(VOCABULARY) + 2048,  # reserves IDs for the tokens that processors add
    "hidden_size": 48,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "pad_token_id": PAD,
    "bos_token_id": START,
    "eos_token_id": END,
}
VISION_CONFIG = {
    "hidden_size": 16,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "image_size": 32,
    "patch_size": 8,
}
SQUARE = {"height": 32, "width": 32}


def create_tokenizer(**extra_tokens):
    backend = Tokenizer(models.BPE({token: index for index, token in enumerate(VOCABULARY)}, MERGES))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens(SPECIAL_TOKENS)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend,
        pad_token="<pad>",
        bos_token="<s>",
        eos_token="<end>",
        extra_special_tokens={"image_token": "<image>", "video_token": "<video>", **extra_tokens},
    )


def create_chat_template(image_text):
    return (
        "<s>User:{% for part in messages[0].content %}"
        "{% if part.type == 'image' %}" + image_text + "{% else %}{{ part.text }}{% endif %}"
        "{% endfor %}<end>Assistant:"
    )


def create_idefics3(prefix="Idefics3", **processor_parts):
    config = getattr(transformers, f"{prefix}Config")(
        text_config=TEXT_CONFIG | {"model_type": "llama"},
        vision_config=VISION_CONFIG,
        scale_factor=2,
        image_token_id=IMAGE,
        pad_token_id=PAD,
    )
    image_processor = getattr(transformers, f"{prefix}ImageProcessor")(
        size={"longest_edge": 64}, max_image_size={"longest_edge": 32}
    )
    processor = getattr(transformers, f"{prefix}Processor")(
        image_processor,
        create_tokenizer(),
        image_seq_len=4,
        chat_template=create_chat_template("<image>"),
        **processor_parts,
    )
    return config, processor


def create_llava(text_model_type="llama", **text_options):
    config = transformers.LlavaConfig(
        text_config=TEXT_CONFIG | {"model_type": text_model_type} | text_options,
        vision_config=VISION_CONFIG,
        image_token_index=IMAGE,
        vision_feature_layer=-1,
    )
    processor = transformers.LlavaProcessor(
        transformers.CLIPImageProcessor(size=SQUARE, do_center_crop=False),
        create_tokenizer(),
        patch_size=8,
        vision_feature_select_strategy="default",
        num_additional_image_tokens=1,
        chat_template=create_chat_template("<image> "),
    )
    return config, processor


def create_qwen(prefix, video_processor_class, **vision_options):
    """Multimodal rotary positions, and a prefix whose length depends on the image."""
    rope_parameters = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [2, 2, 2]}
    config = getattr(transformers, f"{prefix}Config")(
        text_config=TEXT_CONFIG | {"head_dim": 12, "rope_parameters": rope_parameters},
        vision_config={"depth": 2, "num_heads": 2, "patch_size": 8} | vision_options,
        image_token_id=IMAGE,
        video_token_id=VIDEO,
        vision_start_token_id=VISION_START,
        vision_end_token_id=VISION_END,
    )
    processor = getattr(transformers, f"{prefix}Processor")(
        transformers.Qwen2VLImageProcessor(patch_size=8, size={"shortest_edge": 1024, "longest_edge": 4096}),
        create_tokenizer(),
        video_processor_class(),
        chat_template=create_chat_template("<vision_start><image><vision_end>"),
    )
    return config, processor


def create_gemma3():
    """Sliding windows, and bidirectional attention within an image."""
    config = transformers.Gemma3Config(
        text_config=TEXT_CONFIG | {"head_dim": 12, "sliding_window": 16},
        vision_config=VISION_CONFIG,
        mm_tokens_per_image=4,
        boi_token_index=VISION_START,
        eoi_token_index=VISION_END,
        image_token_index=IMAGE,
    )
    processor = transformers.Gemma3Processor(
        transformers.Gemma3ImageProcessor(size=SQUARE),
        create_tokenizer(boi_token="<vision_start>", eoi_token="<vision_end>"),
        chat_template=create_chat_template("<vision_start>"),
        image_seq_length=4,
    )
    return config, processor


def create_paligemma():
    """No chat template, and an image that attends to its prompt."""
    config = transformers.PaliGemmaConfig(
        text_config=TEXT_CONFIG | {"head_dim": 12},
        vision_config=VISION_CONFIG,
        image_token_index=IMAGE,
        projection_dim=48,
        hidden_size=48,
    )
    image_processor = transformers.SiglipImageProcessor(size=SQUARE)
    image_processor.image_seq_length = 16
    return config, transformers.PaliGemmaProcessor(image_processor, create_tokenizer())


def create_florence2():
    """An encoder and a decoder, whose answers start with a forced token."""
    sizes = {"layers": 1, "ffn_dim": 32, "attention_heads": 2}
    text_config = {f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in sizes.items()}
    text_config |= {name: TEXT_CONFIG[name] for name in ("vocab_size", "pad_token_id", "bos_token_id", "eos_token_id")}
    text_config |= {"model_type": "bart", "d_model": 48, "decoder_start_token_id": END, "forced_eos_token_id": None}
    vision_config = {"depths": [1] * 4, "embed_dim": [8] * 4, "num_heads": [2] * 4, "num_groups": [2] * 4}
    config = transformers.Florence2Config(
        text_config=text_config, vision_config=vision_config | {"projection_dim": 48}, image_token_id=IMAGE
    )
    image_processor = transformers.CLIPImageProcessor(size={"height": 64, "width": 64}, do_center_crop=False)
    image_processor.image_seq_length = 5
    tokenizer = create_tokenizer()
    tokenizer.add_tokens([f"<loc_{index}>" for index in range(1000)], special_tokens=True)
    return config, transformers.Florence2Processor(
        image_processor, tokenizer, post_processor_config={"phrase_grounding": {}}
    )


QWEN_VISION_CONFIG = {"hidden_size": 16, "intermediate_size": 32, "out_hidden_size": 48}
PACKED_ARCHITECTURES = {
    "idefics3": create_idefics3,
    "smolvlm": lambda: create_idefics3("SmolVLM", video_processor=transformers.SmolVLMVideoProcessor()),
    "llava": create_llava,
    "llava-qwen2": lambda: create_llava("qwen2"),
    "qwen2_vl": lambda: create_qwen("Qwen2VL", transformers.Qwen2VLVideoProcessor, embed_dim=16, hidden_size=48),
    "qwen2_5_vl": lambda: create_qwen(
        "Qwen2_5_VL", transformers.Qwen2VLVideoProcessor, window_size=32, **QWEN_VISION_CONFIG
    ),
    "qwen3_vl": lambda: create_qwen(
        "Qwen3VL",
        transformers.Qwen3VLVideoProcessor,
        num_position_embeddings=16,
        deepstack_visual_indexes=[0],
        **QWEN_VISION_CONFIG,
    ),
}
UNPACKED_ARCHITECTURES = {
    "gemma3": create_gemma3,
    "llava-sliding": lambda: create_llava("qwen2", use_sliding_window=True, sliding_window=8, max_window_layers=0),
    "paligemma": create_paligemma,
}
ENCODER_DECODER_ARCHITECTURES = {"florence2": create_florence2}


def save_stock_model(directory, architecture="idefics3"):
    """Return model settings. The weights are large enough for answers to depend on the image and the prompt."""
    config, processor = (PACKED_ARCHITECTURES | UNPACKED_ARCHITECTURES | ENCODER_DECODER_ARCHITECTURES)[architecture]()
    torch.manual_seed(0)
    network = transformers.AutoModelForImageTextToText.from_config(config)
    with torch.no_grad():
        for name, weight in network.named_parameters():
            if "norm" not in name:
                weight.normal_(std=0.05 if "embed_tokens" in name or "bias" in name else 0.2)
    network.generation_config.eos_token_id = [STOP, END]
    network.generation_config.pad_token_id = PAD
    network.save_pretrained(directory)
    processor.save_pretrained(directory)
    return ModelSettings(pretrained=str(directory), dialect="digits")


class ReferenceModel:
    """Runs one query at a time, with transformers' default attention, processor call and `generate`."""

    def __init__(self, settings):
        options = settings.processor_options or {}
        self.settings = settings
        self.processor = transformers.AutoProcessor.from_pretrained(settings.pretrained, **options)
        self.network = transformers.AutoModelForImageTextToText.from_pretrained(
            settings.pretrained, dtype=torch.float32
        )

    def build_inputs(self, image, phrase):
        text = self.settings.template.replace("{phrase}", phrase)
        if not self.processor.chat_template:
            return self.processor(text=text, images=image, return_tensors="pt")
        message = {"role": "user", "content": [{"type": "image", "image": image}, {"type": "text", "text": text}]}
        return self.processor.apply_chat_template(
            [message], add_generation_prompt=True, tokenize=True, return_dict=True, return_tensors="pt"
        )

    def generate_tokens(self, image, phrase, max_tokens):
        inputs = self.build_inputs(image, phrase)
        output = self.network.generate(**inputs, max_new_tokens=max_tokens, do_sample=False)
        return output[0, inputs["input_ids"].shape[1] :].tolist()

    @torch.no_grad()
    def generate_texts(self, image, phrases, max_tokens):
        """Decode freely, with one left-padded sequence per phrase. Only the vision encoder's output is shared."""
        sequences = [self.build_inputs(image, phrase) for phrase in phrases]
        features = self.network.get_image_features(sequences[0]["pixel_values"])
        features.pooler_output *= len(phrases)
        token_ids = [sequence["input_ids"][0].tolist() for sequence in sequences]
        inputs = self.processor.tokenizer.pad({"input_ids": token_ids}, padding_side="left", return_tensors="pt")
        output = self.network.generate(**inputs, mm_encoder_outputs={"image": features}, max_new_tokens=max_tokens)
        texts = self.processor.batch_decode(output[:, inputs["input_ids"].shape[1] :], skip_special_tokens=True)
        return [text.strip() for text in texts]

    def generate_boxes(self, image, phrase, min_boxes, max_boxes):
        """Return the text under the `digits` grammar, and for each box the log-probability that the answer has it."""
        inputs = self.build_inputs(image, phrase)
        prompt_length = inputs["input_ids"].shape[1]
        tokenizer = self.processor.tokenizer
        end_tokens = torch.tensor(self.network.generation_config.eos_token_id).flatten().tolist()

        def get_allowed_tokens(_, token_ids):
            text = tokenizer.decode(token_ids[prompt_length:])
            continuations = list_continuations(text, max_boxes)
            is_complete = text.count("[") == text.count("]") >= min_boxes
            return [
                tokenizer.encode(continuation, add_special_tokens=False)[0] for continuation in continuations
            ] + end_tokens * is_complete

        output = self.network.generate(
            **inputs,
            max_new_tokens=13 * max_boxes + 1,
            do_sample=False,
            prefix_allowed_tokens_fn=get_allowed_tokens,
            output_scores=True,
            return_dict_in_generate=True,
        )
        scores, total = [], 0.0
        tokens = output.sequences[0, prompt_length:-1]
        for token, logits in zip(tokens, output.scores, strict=False):
            if tokenizer.decode(token) == " [":
                total += logits[0].log_softmax(-1)[token].item()
                scores.append(total)
        return tokenizer.decode(tokens).strip(), scores

    def compute_loss(self, network, image, phrase, answer_tokens):
        """Return the summed cross-entropy of one answer."""
        inputs = self.build_inputs(image, phrase)
        answer = torch.tensor([answer_tokens])
        appended = {"input_ids": answer, "attention_mask": torch.ones_like(answer)}
        appended |= dict.fromkeys(("token_type_ids", "mm_token_type_ids"), torch.zeros_like(answer))
        if self.network.config.model_type == "paligemma":  # as its processor marks a suffix
            appended["token_type_ids"] = torch.ones_like(answer)
            inputs.pop("labels", None)
        for name in appended.keys() & inputs.keys():
            inputs[name] = torch.cat([inputs[name], appended[name]], dim=1)
        logits = network(**inputs).logits[0, -len(answer_tokens) - 1 : -1]
        return torch.nn.functional.cross_entropy(logits, answer[0], reduction="sum")


def list_continuations(text, max_boxes):
    """Return the tokens after which `text` can still become valid boxes, by trying its extreme completion."""
    if text.count("[") == text.count("]"):
        return [" ["] if text.count("[") < max_boxes else []
    started_box = text.rpartition("[")[2]
    continuations = []
    for continuation in "0123456789,]":
        completed_box = started_box + continuation + "00,00,99,99]"[len(started_box) + 1 :]
        match = re.fullmatch(r"(\d\d),(\d\d),(\d\d),(\d\d)\]", completed_box)
        if match and match[1] < match[3] and match[2] < match[4]:
            continuations.append(continuation)
    return continuations
