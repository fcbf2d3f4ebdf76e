"""Checkpoints of the real architectures with random weights. They measure speed and equality, never accuracy."""

import json
import string
from collections.abc import Iterable
from pathlib import Path

import sentencepiece
import torch
from transformers import AutoProcessor, Kosmos2Config, Kosmos2ForConditionalGeneration

from wmir.models.cogvlm.config import CogVLMConfig
from wmir.models.cogvlm.network import CogVLMForCausalLM
from wmir.models.kosmos2.codec import DELIMITER


def save_full_size_kosmos2(directory: Path | str, processor: str) -> None:
    """Save a bf16 model that generates one box per answer, as the published one mostly does.

    Args:
        directory: The output directory; it receives 3.4 GB.
        processor: The hub name or directory of Kosmos-2's processor.
    """
    loaded_processor = AutoProcessor.from_pretrained(processor)
    torch.manual_seed(0)
    model = Kosmos2ForConditionalGeneration._from_config(Kosmos2Config(), dtype=torch.bfloat16)
    close_id, delimiter_id = loaded_processor.tokenizer.convert_tokens_to_ids(["</object>", DELIMITER])
    with torch.no_grad():
        # The two tokens then tie, and the first, `</object>`, wins. The step that selects it still runs.
        model.text_model.lm_head.weight[[close_id, delimiter_id]] = 0
    model.save_pretrained(directory)
    loaded_processor.save_pretrained(directory)


def save_llama_tokenizer(directory: Path, vocabulary: int, phrases: Iterable[str]) -> None:
    """Train a small tokenizer on `phrases`, and save it in the form that Vicuna's is published in."""
    texts = [f"Where is the {phrase}?" for phrase in phrases] + list(string.ascii_letters + string.digits + "[],;.")
    directory.mkdir(exist_ok=True)
    with (directory / "tokenizer.model").open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(texts),
            model_writer=file,
            model_type="bpe",
            vocab_size=vocabulary,
            hard_vocab_limit=False,
            character_coverage=1.0,
            split_digits=True,
            normalization_rule_name="identity",
            minloglevel=2,
        )
    tokens = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
    (directory / "tokenizer_config.json").write_text(
        json.dumps({"tokenizer_class": "LlamaTokenizer", "legacy": False} | tokens)
    )


def save_random_cogvlm(directory: Path | str, phrases: Iterable[str], full: bool = False) -> None:
    """Save a bf16 CogVLM of the real width and image size: `full`, 35 GB, or with a sixteenth of the layers, 3 GB.

    Its tokenizer is trained on `phrases`. It never ends an answer, so `model.max_tokens` sets their length.
    """
    torch.manual_seed(0)
    config = CogVLMConfig() if full else CogVLMConfig(num_hidden_layers=2, vision_config={"num_hidden_layers": 4})
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        model = CogVLMForCausalLM._from_config(config, dtype=torch.bfloat16)
    with torch.no_grad():
        model.lm_head.weight[:1000] = 0  # no token in the tokenizer's vocabulary can be the argmax
    model.save_pretrained(directory, max_shard_size="1GB")
    save_llama_tokenizer(Path(directory), 1000, phrases)
