"""One sequence per query, through transformers' `generate` and `forward`, for decoders that cannot be packed."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from PIL import Image
from torch.nn.utils.rnn import pad_sequence
from transformers import LogitsProcessor, LogitsProcessorList

from wmir.models.batching import split_into_batches
from wmir.models.decoding import Continuation
from wmir.models.language.model import LanguageModel
from wmir.models.stock.inputs import find_token_input_names, run_processor

type Row = tuple[int, str]  # an image's index in the batch, and a prompt

_IGNORED_LABEL = -100
# Greedy decoding, whatever the checkpoint's generation config says.
_GREEDY_OPTIONS = {"do_sample": False, "num_beams": 1, "repetition_penalty": 1.0, "no_repeat_ngram_size": 0}


class _DecoderLogitsProcessor(LogitsProcessor):
    """Lets the model's decoder choose from the logits of `generate`, and makes `generate` follow its choice."""

    def __init__(self, model: LanguageModel[Any], queries: Sequence[Continuation], end_token: int) -> None:
        self._model = model
        self._queries = queries
        self._end_token = end_token
        self._active_rows = list(range(len(queries)))

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        queries, decoder = self._queries, self._model.decoder
        self._model.append_next_tokens(scores[self._active_rows], [queries[row] for row in self._active_rows])
        self._active_rows = [row for row in self._active_rows if not decoder.is_finished(queries[row].tokens)]
        next_tokens = [self._end_token] * len(queries)
        for row in self._active_rows:
            next_tokens[row] = queries[row].tokens[-1]
        token_indices = torch.tensor(next_tokens, device=scores.device)[:, None]
        return torch.full_like(scores, -torch.inf).scatter_(1, token_indices, 0.0)


def decode_prompts(
    model: LanguageModel[Any],
    processor: Any,
    images: Sequence[Image.Image],
    prompts: Sequence[Sequence[str]],
    end_token: int,
) -> list[Continuation]:
    """Return the finished continuation of each prompt of each image, from padded batches."""
    network: Any = model.network
    rows = [(image_index, prompt) for image_index, image_prompts in enumerate(prompts) for prompt in image_prompts]
    queries = [Continuation(image_index, model.encode_prompt(prompt)) for image_index, prompt in rows]
    row_costs = {index: model.estimate_cost([prompt]) for index, (_, prompt) in enumerate(rows)}
    for indices in split_into_batches(row_costs, model.batch_budget):
        logits_processor = _DecoderLogitsProcessor(model, [queries[index] for index in indices], end_token)
        padding_side = "right" if network.config.is_encoder_decoder else "left"
        network.generate(
            **_build_inputs(model, processor, images, [rows[index] for index in indices], padding_side),
            **_GREEDY_OPTIONS,
            logits_processor=LogitsProcessorList([logits_processor]),
            max_new_tokens=model.decoder.max_tokens,
            eos_token_id=end_token,
            pad_token_id=end_token,
        )
    return queries


def compute_loss[TargetT](
    model: LanguageModel[TargetT],
    processor: Any,
    images: Sequence[Image.Image],
    targets: Sequence[Mapping[str, TargetT]],
) -> torch.Tensor:
    """Return the mean cross-entropy of the answers' tokens, from one right-padded batch."""
    rows = [(image_index, prompt) for image_index, image_targets in enumerate(targets) for prompt in image_targets]
    answers = [model.encode_target(targets[image_index][prompt]) for image_index, prompt in rows]
    inputs = _build_inputs(model, processor, images, rows, padding_side="right")
    config: Any = model.network.config
    if config.is_encoder_decoder:
        return _compute_decoder_loss(model.network, inputs, answers)
    prompt_lengths = inputs["attention_mask"].sum(1).tolist()
    max_answer_length = max(map(len, answers))
    for name in find_token_input_names(processor, inputs):
        inputs[name] = torch.nn.functional.pad(inputs[name], (0, max_answer_length))
    labels = torch.full_like(inputs["input_ids"], _IGNORED_LABEL)
    for row, (start, answer) in enumerate(zip(prompt_lengths, answers, strict=True)):
        span = slice(start, start + len(answer))
        labels[row, span] = inputs["input_ids"][row, span] = torch.tensor(answer, device=labels.device)
        inputs["attention_mask"][row, span] = 1
        if config.model_type == "paligemma":  # its tokens of type 0 attend to each other in both directions
            inputs["token_type_ids"][row, start:] = 1
    return model.network(**inputs, labels=labels, use_cache=False).loss


def _compute_decoder_loss(network: Any, inputs: Any, answers: Sequence[list[int]]) -> torch.Tensor:
    device = inputs["input_ids"].device
    labels = pad_sequence(list(map(torch.tensor, answers)), batch_first=True, padding_value=_IGNORED_LABEL).to(device)
    start_token = network.config.get_text_config().decoder_start_token_id
    decoder_ids = torch.nn.functional.pad(labels[:, :-1].clamp(min=0), (1, 0), value=start_token)
    logits = network(**inputs, decoder_input_ids=decoder_ids, use_cache=False).logits
    return torch.nn.functional.cross_entropy(
        logits.float().flatten(0, 1), labels.flatten(), ignore_index=_IGNORED_LABEL
    )


def _build_inputs(
    model: LanguageModel[Any], processor: Any, images: Sequence[Image.Image], rows: Sequence[Row], padding_side: str
) -> Any:
    row_images = [images[image_index] for image_index, _ in rows]
    texts = [model.apply_template(prompt) for _, prompt in rows]
    inputs = run_processor(processor, row_images, texts, padding=True, padding_side=padding_side)
    return inputs.to(model.device, dtype=model.dtype)
