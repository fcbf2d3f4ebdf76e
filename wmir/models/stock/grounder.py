"""A stock model with a box codec: the `transformers` family."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import torch

from wmir.answers import Answer, Target
from wmir.boxes import Box, BoxSpan, clip_box, scale_box
from wmir.data.pixels import limit_aspect_ratio
from wmir.errors import WmirError
from wmir.models.decoding import Continuation, Decoder, FreeDecoder
from wmir.models.language.grounder import GenerativeGrounder
from wmir.models.pretrained import Pretrained
from wmir.models.stock.decoder import GrammarDecoder
from wmir.models.stock.model import StockModel
from wmir.models.stock.registry import DIALECTS_BY_MODEL_TYPE, get_codec_class
from wmir.settings import ModelSettings, ScoringProtocol


class StockGrounder(StockModel[list[Target]], GenerativeGrounder):
    """`model.dialect` selects the codec, which supplies the template and the text of boxes."""

    defaults: ClassVar[dict[str, Any]] = StockModel.defaults | {"dialect": None}

    @classmethod
    def get_defaults(cls, pretrained: Pretrained | None, settings: ModelSettings, answer_size: int) -> dict[str, Any]:
        assert pretrained
        defaults = super().get_defaults(pretrained, settings, answer_size)
        default_dialect = DIALECTS_BY_MODEL_TYPE.get(pretrained.config["model_type"])
        codec_class = get_codec_class(settings.dialect or default_dialect, pretrained.name)
        return defaults | {"dialect": default_dialect, "template": codec_class.template}

    def __init__(self, settings: ModelSettings, devices: Sequence[torch.device], protocol: ScoringProtocol) -> None:
        super().__init__(settings, devices, protocol)
        self.codec = get_codec_class(settings.dialect, settings.pretrained)(self.tokenizer)
        if self.codec.pixel_multiple and "image_grid_thw" not in self.processor.image_processor.model_input_names:
            raise WmirError(f"model.dialect {settings.dialect} is in pixels, which needs a processor like Qwen-VL's")
        self.decoder = self._create_decoder()

    def allow_empty_answers(self) -> None:
        super().allow_empty_answers()
        self.decoder = self._create_decoder()

    def answer(self, pixels: Sequence[Any], prompts: Sequence[Sequence[str]]) -> list[list[Answer]]:
        answers = super().answer(pixels, prompts)
        for (width, height), image_answers in zip(map(self._get_coordinate_range, pixels), answers, strict=True):
            for index, answer in enumerate(image_answers):
                boxes = tuple(clip_box(scale_box(box, 1 / width, 1 / height)) for box in answer.boxes)
                image_answers[index] = replace(answer, boxes=boxes)
        return answers

    def loss(self, pixels: Sequence[Any], targets: Sequence[Mapping[str, list[Target]]]) -> torch.Tensor:
        scaled_targets = [
            {
                prompt: [Target(scale_box(box, *size), entity) for box, entity in prompt_targets]
                for prompt, prompt_targets in image_targets.items()
            }
            for size, image_targets in zip(map(self._get_coordinate_range, pixels), targets, strict=True)
        ]
        return super().loss(pixels, scaled_targets)

    def read_boxes(self, text: str) -> list[BoxSpan]:
        return self.codec.read_boxes(text)

    def answer_ids(self, boxes: Sequence[Box]) -> list[int]:
        return [*self.codec.encode_boxes(boxes), self.end_tokens[0]]

    def encode_empty_answer(self) -> list[int]:
        return self.answer_ids([])

    def build_answer(self, query: Continuation) -> Answer:
        if not isinstance(self.decoder, GrammarDecoder):
            return super().build_answer(query)
        text = self.tokenizer.decode(query.tokens[:-1], clean_up_tokenization_spaces=False).strip()
        boxes = tuple(box for box, _ in self.read_boxes(text))
        return Answer(text, boxes, tuple(self.decoder.grammar.compute_box_scores(query.log_probs)))

    def _get_coordinate_range(self, image: Any) -> tuple[int, int]:
        """Return the width and the height of a preprocessed `image`, in the codec's unit."""
        if not self.codec.pixel_multiple:
            return 1, 1
        image_processor = self.processor.image_processor
        inputs = image.image_inputs if self.is_packed else image_processor(images=limit_aspect_ratio(image))
        _, row_count, column_count = map(int, inputs["image_grid_thw"][0])
        return column_count * image_processor.patch_size, row_count * image_processor.patch_size

    def _create_decoder(self) -> Decoder:
        min_boxes = 0 if self._allows_empty_answers else 1
        grammar = self.codec.create_grammar(self.end_tokens, self.max_boxes, min_boxes)
        if grammar and self.protocol != "study":
            return GrammarDecoder(grammar, self.create_logit_function(grammar.vocabulary))
        max_tokens = self.get_max_free_tokens(self.codec.tokens_per_box)
        return FreeDecoder(self.create_logit_function(), max_tokens, lambda tokens: tokens[-1] in self.end_tokens)
