"""Reference Kosmos-2 inference: unmodified transformers, one prompt per forward pass, without a cache."""

import torch
from PIL import Image
from transformers import AutoProcessor
from transformers.models.kosmos2.processing_kosmos2 import patch_index_to_coordinate

from tests.support.language import RecordingDecoder, generate_tokens


class ReferenceKosmos2:
    def __init__(self, checkpoint, network, attention="sdpa"):
        self.processor = AutoProcessor.from_pretrained(checkpoint)
        self.network = network
        network.set_attn_implementation({"text_config": attention})
        network.image_to_text_projection.x_attn.is_causal = (
            False  # matches eager attention in every transformers version
        )
        self.get_token_id = self.processor.tokenizer.convert_tokens_to_ids

    def build_inputs(self, image, phrase):
        # Resized here, because the processor's torchvision back end differs from Pillow by a grey level.
        side = self.network.config.vision_config.image_size
        image = image.resize((side, side), Image.Resampling.BICUBIC)
        return self.processor(text=f"<grounding><phrase>{phrase}</phrase>", images=image, return_tensors="pt")

    def build_continued_inputs(self, image, phrase, tokens):
        """Return the inputs with `tokens` after the prompt."""
        inputs = self.build_inputs(image, phrase)
        ids = torch.cat([inputs["input_ids"], torch.tensor([tokens], dtype=torch.long)], dim=1)
        mask = torch.nn.functional.pad(inputs["image_embeds_position_mask"], (0, len(tokens)))
        return {"pixel_values": inputs["pixel_values"], "input_ids": ids, "image_embeds_position_mask": mask}

    @torch.no_grad()
    def compute_logits(self, image, phrase, tokens):
        """Return the logits that predict each of `tokens` and the next token."""
        return self.network(**self.build_continued_inputs(image, phrase, tokens)).logits[0, -len(tokens) - 1 :]

    def generate_tokens(self, image, phrase, max_tokens=64, ngram=3):
        inputs = self.build_inputs(image, phrase)
        ids = self.network.generate(**inputs, max_new_tokens=max_tokens, no_repeat_ngram_size=ngram, do_sample=False)
        return ids[0, inputs["input_ids"].shape[1] :].tolist()

    def decode_boxes(self, image, phrase, max_boxes):
        """Decode greedily under the grammar. Return the boxes and their log-probabilities."""
        first_cell_id, delimiter = (
            self.get_token_id("<patch_index_0000>"),
            self.get_token_id("</delimiter_of_multi_objects/>"),
        )
        tokens, boxes, scores = [self.get_token_id("<object>")], [], []
        while True:
            cells, score = [], 0.0
            for _ in range(2):
                log_probs = (
                    self.compute_logits(image, phrase, tokens)[-1, first_cell_id : first_cell_id + 1024]
                    .log_softmax(0)
                    .tolist()
                )
                row, column = divmod(cells[0], 32) if cells else (0, 0)
                cells.append(
                    max(
                        (cell for cell in range(1024) if cell // 32 >= row and cell % 32 >= column),
                        key=log_probs.__getitem__,
                    )
                )
                score += log_probs[cells[-1]]
                tokens.append(first_cell_id + cells[-1])
            boxes.append(patch_index_to_coordinate(*cells, 32))
            scores.append(score)
            logits = self.compute_logits(image, phrase, tokens)[-1]
            if len(boxes) == max_boxes or logits[self.get_token_id("</object>")] >= logits[delimiter]:
                return boxes, scores
            tokens.append(delimiter)


def assert_packed_equals_reference(grounder, reference, images, phrases, tolerance):
    """Compare the logits of every step, the boxes and the scores with `reference`. Return the packed answers."""
    pixels = [grounder.preprocess(image) for image in images]
    answers = grounder.answer(pixels, phrases)
    grounder.decoder = recording = RecordingDecoder(grounder.decoder, grounder.network.text_model.lm_head)
    queries = iter(generate_tokens(grounder, images, phrases))
    for image, image_phrases, image_answers in zip(images, phrases, answers, strict=True):
        for phrase, answer in zip(image_phrases, image_answers, strict=True):
            query = next(queries)
            packed = recording.get_logits(query)
            expected = reference.compute_logits(image, phrase, query.tokens[:-1])[1:]
            torch.testing.assert_close(packed, expected, atol=tolerance, rtol=0)
            boxes, scores = reference.decode_boxes(image, phrase, grounder.settings.max_boxes)
            assert list(answer.boxes) == boxes
            torch.testing.assert_close(list(answer.scores), scores, atol=tolerance * 4, rtol=0)
    return answers
