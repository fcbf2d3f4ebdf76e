"""The language model of any task: prompt encoding, packed decoding and the packed loss."""

import re
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from wmir.answers import Answer
from wmir.errors import WmirError
from wmir.models.decoding import Continuation, Decoder
from wmir.models.language.memory_plan import allow_fused_cpu_kernel
from wmir.models.language.packed_batch import PackedBatch, PackedStep
from wmir.models.model import Model
from wmir.models.onednn import prepack_linear_layers
from wmir.settings import ModelSettings, ScoringProtocol

MAX_PROMPT_TOKENS = 256
RESERVED_ANSWER_TOKENS = 8  # per query, in the key-value cache and in a batch's token budget
_TAG = re.compile(r"<.+>")


class LanguageModel[TargetT](Model[TargetT]):
    """A model that reads an image prefix and a prompt, and decodes its answer as tokens.

    An architecture supplies the prefix and the hidden states. A task supplies `encode_target` and `build_answer`.

    Attributes:
        tokenizer: A transformers tokenizer.
        body: The network's modules before the head, starting with the vision encoder's layers.
        head: Maps final hidden states to logits.
        decoder: The rule that chooses tokens.
    """

    generates_text = True
    tokenizer: Any
    body: Sequence[torch.nn.Module]
    head: torch.nn.Module
    decoder: Decoder

    def __init__(self, settings: ModelSettings, devices: Sequence[torch.device], protocol: ScoringProtocol) -> None:
        super().__init__(settings, devices, protocol)
        self._ids_by_prompt: dict[str, list[int]] = {}
        self._allows_empty_answers = False

    @abstractmethod
    def get_prefix_length(self) -> int:
        """Return the number of prefix tokens of a typical image."""

    @abstractmethod
    def get_prefix_positions(self, pixels: Sequence[Any]) -> list[torch.Tensor]:
        """Return the positions of each image's prefix, [rotary axes, tokens], on the CPU."""

    @abstractmethod
    def compute_hidden_states(self, step: PackedStep, pixels: Sequence[Any] | None) -> torch.Tensor:
        """Return the final states at `step.output_indices`. Only a batch's first step has `pixels`."""

    @abstractmethod
    def encode_target(self, target: TargetT) -> list[int]:
        """Return the answer tokens that training expects for `target`, with their end token."""

    @abstractmethod
    def build_answer(self, query: Continuation) -> Answer:
        """Return the answer of a finished `query`."""

    def prepare_for_training(self) -> None:
        allow_fused_cpu_kernel(self.network, is_allowed=False)

    def prepare_for_inference(self) -> None:
        for module in self.body:
            prepack_linear_layers(module)

    def prepare_frozen_encoder(self) -> None:
        prepack_linear_layers(self.body[0])

    def allow_empty_answers(self) -> None:
        self._allows_empty_answers = True

    def save_processor(self, directory: Path) -> None:
        self.tokenizer.save_pretrained(directory)

    def encode_suffix(self, text: str) -> list[int]:
        """Return the tokens that follow the image prefix, for the templated prompt `text`."""
        return self.tokenizer.encode(text, add_special_tokens=False)

    def encode_prompt(self, prompt: str) -> list[int]:
        """Return `encode_suffix` of `prompt` in its template. Raise `WmirError` if the prompt is invalid."""
        if prompt not in self._ids_by_prompt:
            bare_ids = self.tokenizer.encode(prompt, add_special_tokens=False)
            # Tokenizers convert tags to control tokens even inside ordinary text, and after Unicode normalization.
            if tags := [self._control_tokens[token] for token in bare_ids if token in self._control_tokens]:
                raise WmirError(f"the prompt {prompt!r} contains {tags[0]}, a control token of the model")
            suffix_ids = self.encode_suffix(self.apply_template(prompt))
            if not bare_ids or len(suffix_ids) > MAX_PROMPT_TOKENS:
                raise WmirError(f"the prompt {prompt[:60]!r} must be 1 to {MAX_PROMPT_TOKENS} tokens long")
            self._ids_by_prompt[prompt] = suffix_ids
        return self._ids_by_prompt[prompt]

    @cached_property
    def _control_tokens(self) -> dict[int, str]:
        """The special tokens and the model's tags, by id. An added vocabulary word is neither."""
        return {
            token_id: token.content
            for token_id, token in self.tokenizer.added_tokens_decoder.items()
            if token_id != self.tokenizer.unk_token_id and (token.special or _TAG.fullmatch(token.content))
        }

    def has_unknown_tokens(self, prompt: str) -> bool:
        return self.tokenizer.unk_token_id in self.tokenizer.encode(prompt, add_special_tokens=False)

    def estimate_cost(self, prompts: Sequence[str]) -> int:
        """Return the number of tokens in an image's packed sequence, with short answers."""
        query_lengths = (len(self.encode_prompt(prompt)) + RESERVED_ANSWER_TOKENS for prompt in prompts)
        return self.get_prefix_length() + sum(query_lengths)

    def answer(self, pixels: Sequence[Any], prompts: Sequence[Sequence[str]]) -> list[list[Answer]]:
        answers: list[list[Answer]] = [[] for _ in pixels]
        for query in self.decode_prompts(pixels, prompts):
            answers[query.image_index].append(self.build_answer(query))
        return answers

    def decode_prompts(self, pixels: Sequence[Any], prompts: Sequence[Sequence[str]]) -> list[Continuation]:
        """Return the finished continuation of each prompt of each image, in order."""
        prompt_ids = [list(map(self.encode_prompt, image_prompts)) for image_prompts in prompts]
        return self.generate_tokens(pixels, prompt_ids)

    @torch.no_grad()
    def generate_tokens(self, pixels: Sequence[Any], prompt_ids: Sequence[Sequence[list[int]]]) -> list[Continuation]:
        """Decode each encoded prompt of each image. Every image goes through the network once."""
        queries = [
            Continuation(image_index, prompt)
            for image_index, image_prompts in enumerate(prompt_ids)
            for prompt in image_prompts
        ]
        for query in queries:
            self.decoder.append_forced_tokens(query)
        spare_slot_count = RESERVED_ANSWER_TOKENS * max(map(len, prompt_ids))
        batch = PackedBatch(self.get_prefix_positions(pixels), self.device, spare_slot_count)
        step_pixels: Sequence[Any] | None = pixels
        active = dict(enumerate(queries))
        while active:
            hidden = self.compute_hidden_states(batch.build_step(active), step_pixels)
            self.append_next_tokens(hidden, list(active.values()))
            for query in active.values():
                self.decoder.append_forced_tokens(query)
            active = {index: query for index, query in active.items() if not self.decoder.is_finished(query.tokens)}
            step_pixels = None
        return queries

    def append_next_tokens(self, hidden: torch.Tensor, queries: Sequence[Continuation]) -> None:
        """Extend each query by the token that the decoder chooses from its row of `hidden`."""
        tokens, log_probs = self.decoder.choose_tokens(hidden, queries)
        self.require_finite([log_probs])
        for query, token, log_prob in zip(queries, tokens.tolist(), log_probs.tolist(), strict=True):
            query.append_token(token, log_prob)

    def loss(self, pixels: Sequence[Any], targets: Sequence[Mapping[str, TargetT]]) -> torch.Tensor:
        """Return the mean cross-entropy of the answers' tokens. No other token's logits are computed."""
        queries: list[Continuation] = []
        labels: list[int] = []
        for image_index, image_targets in enumerate(targets):
            for prompt, target in image_targets.items():
                answer_ids = self.encode_target(target)
                queries.append(Continuation(image_index, self.encode_prompt(prompt), answer_ids[:-1]))
                labels += answer_ids
        batch = PackedBatch(self.get_prefix_positions(pixels), self.device)
        step = batch.build_step(dict(enumerate(queries)), all_answer_states=True)
        logits = self.head(self.compute_hidden_states(step, pixels))
        return torch.nn.functional.cross_entropy(logits.float(), torch.tensor(labels, device=logits.device))
