"""Access to the logits of the packed decoding loop."""

import torch

from wmir.models.decoding import Decoder
from wmir.models.language import normalize_for_clip


class RecordingDecoder(Decoder):
    """Decodes as another decoder does, and keeps every step's full logits."""

    def __init__(self, inner, head):
        self.inner, self.head, self.logits = inner, head, {}

    def append_forced_tokens(self, query):
        self.inner.append_forced_tokens(query)

    def choose_tokens(self, hidden, queries):
        for query, logits in zip(queries, self.head(hidden), strict=True):
            self.logits.setdefault(id(query), []).append(logits.cpu())
        return self.inner.choose_tokens(hidden, queries)

    def is_finished(self, tokens):
        return self.inner.is_finished(tokens)

    def get_logits(self, query):
        return torch.stack(self.logits[id(query)])


def generate_tokens(grounder, images, phrases):
    prompts = [[grounder.encode_prompt(phrase) for phrase in image_phrases] for image_phrases in phrases]
    return grounder.generate_tokens([grounder.preprocess(image) for image in images], prompts)


def build_cogvlm_inputs(grounder, image, text):
    """One sequence in the published model's format."""
    image_slots = len(grounder.prefix_positions) - 1
    ids = torch.tensor([[1] + [0] * image_slots + text], device=grounder.device)
    types = torch.tensor([[0] + [1] * image_slots + [0] * len(text)], device=grounder.device)
    pixels = normalize_for_clip(grounder.preprocess(image))[None].to(grounder.device, grounder.dtype)
    return {"input_ids": ids, "token_type_ids": types, "attention_mask": torch.ones_like(ids), "images": pixels}


@torch.no_grad()
def compute_unpacked_cogvlm_logits(grounder, image, query):
    """The logits that choose each of a query's tokens, from one uncached pass over that query alone."""
    inputs = build_cogvlm_inputs(grounder, image, query.prompt + query.tokens[:-1])
    return grounder.network(**inputs).logits[0, -len(query.tokens) :].cpu()
