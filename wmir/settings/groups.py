"""The groups of options that several commands share."""

import re
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, Literal

from wmir.errors import WmirError
from wmir.settings.validation import parse_list, require_minimum, require_option

ScoringProtocol = Literal["instance", "study"]
Precision = Literal["auto", "bf16", "fp16", "fp32"]
Accelerator = Literal["auto", "cpu", "cuda", "mps"]
BoxFormat = Literal[
    "xyxy_pixels", "xywh_pixels", "cxcywh_pixels", "xyxy_fractions", "xywh_fractions", "cxcywh_fractions"
]
Crowds = Literal["regions", "objects"]
Zoom = Literal["none", "refine", "parent", "tiles", "auto"]
SizeName = Literal["tiny", "small", "medium", "large"]
Outcome = Literal["match", "no_answer", "loose_box", "another_object", "elsewhere"]

SAMPLE = "sample"
DEFAULT_TASK = "grounding"


@dataclass
class DataSettings:
    """Which rows to score, and how to phrase them.

    Args:
        root: A directory of homes, a COCO JSON, a table of phrases or of questions, NLVR's or CLEVR's directory,
            a directory that a labelling tool exported, one of
            the study's row CSVs, a hub name, or "sample" for the six bundled homes, which evaluation uses by default.
        images: The directory that a file's image paths start from. By default the file's directory, or images/ in it.
        box_format: How a table of phrases writes its boxes: two corners, a corner and a size, or a centre and a size.
        split: Which environments to use; splits are 70/15/15. By default evaluation takes all that the model has
            not been trained or validated on, and training takes each split for its purpose.
        split_seed: Seeds the splits.
        unseen_by: Leave out the environments that this checkpoint has seen, as its evaluation does.
        limit: Use a sample of this many rows, in which every row is equally likely; in training, of each split.
        sample_by: Whether the limit draws the rows of few images, which is faster, or single rows as the study did.
        seed: Seeds the limit's sample and the choice of lexical words. It never moves the splits.
        prompt: "entity" (the default), "parent", "lexical", or a template with {entity}, {parent} and {word}.
        fallback: The template for rows that lack a field of the prompt, such as a parent. By default {entity}.
        words: Whether a prompt with {word} asks one seeded lexical reference per row, or each of them.
        children: Whether to score objects that stand on other objects.
        entities: Score only these entity types, separated by commas.
        min_size: Score only targets that cover at least this fraction of the image, from 0 to 1.
        max_skipped: Stop if more than this fraction of the rows has a bad box or image.
        crowds: What iscrowd 1 marks in COCO JSON: regions, in which boxes are ignored, or single objects. By default
            regions, except for CVAT's masks.
        captions: Whether the captions of a COCO JSON's images are the phrases to ask. By default the layout tells.
        absent: Also query each image for this many entity types that it lacks, to measure false alarms. "all" also
            gives COCO's AP. In training, this applies to the test.
        columns: Your table's column for each of wmir's, as in phrase=caption,box=solution.
        shuffle_images: Give each row the image of another environment, to measure how much a model uses the image.
    """

    root: str | None = None
    images: str | None = None
    box_format: BoxFormat | None = None
    split: Literal["all", "train", "validation", "test"] | None = None
    split_seed: int = 0
    unseen_by: str | None = None
    limit: int | None = None
    sample_by: Literal["image", "row"] = "image"
    seed: int = 42
    prompt: str | None = None
    fallback: str | None = None
    words: Literal["one", "all"] = "one"
    children: bool = True
    entities: list[str] | str | None = None
    min_size: float = 0.0
    max_skipped: float = 0.05
    crowds: Crowds | None = None
    captions: bool | None = None
    absent: int | Literal["all"] | None = None
    columns: list[str] | str | None = None
    shuffle_images: bool = False

    def __post_init__(self) -> None:
        require_option(self.root != "", "data.root", self.root, "a path")
        require_minimum(1, {"data.limit": self.limit, "data.absent": None if self.absent == "all" else self.absent})
        require_option(0 <= self.min_size <= 1, "data.min_size", self.min_size, "a fraction of the image from 0 to 1")
        require_option(
            0 <= self.max_skipped <= 1, "data.max_skipped", self.max_skipped, "a fraction of the rows from 0 to 1"
        )
        self.columns = parse_list(self.columns)
        self.entities = parse_list(self.entities)
        require_option(self.entities != [], "data.entities", self.entities, "one or more entity types")


@dataclass
class ModelSettings:
    """Which model answers. Options left at null take the model family's default.

    Args:
        family: "kosmos2", "cogvlm", "detector", "open_vocabulary", "endpoint", or "transformers" for SmolVLM and other
            image-text-to-text models. By default the checkpoint tells; without one, "kosmos2". For questions,
            "question_network" or "question_vlm". For keywords, "keyword_ranker", "keyword_relevance" or
            "keyword_baseline". For placement, "placement_network".
        pretrained: A Hugging Face hub name, or a directory in the same layout.
        revision: The hub branch, tag or commit.
        precision: "auto" is bf16 where the hardware has it natively, else fp16 on a GPU, else fp32.
        quantization: Language models only: hold the weights in 8 or 4 bits, with bitsandbytes.
        template: The text that the model puts around each prompt, with the field {phrase}.
        max_boxes: The most boxes in one answer under the instance protocol. By default 20 for a language model, and
            for any other as many more as the data needs.
        max_tokens: The longest freely decoded answer of CogVLM or the transformers family. By default enough for
            max_boxes, and 64 under the study protocol.
        tokenizer: CogVLM only: the tokenizer's hub name or directory. By default that in the model directory,
            else Vicuna's.
        image_size: The length in pixels that a detector scales an image's shorter side to, and any other network
            both sides of an image or a panel.
        phrase_encoder: The sentence-embedding model that picks a detector's label, or embeds a keyword ranker's words.
        min_similarity: Detector only: a phrase that contains no label gets none that is less similar than this.
        dialect: Transformers family and servers only: the text format of boxes, which is "digits", "qwen3", "qwen2.5",
            "paligemma" or "florence2". By default the local model's own.
        processor_options: Transformers family only: overrides for the checkpoint's image processor. By default SmolVLM
            sees an image in one pass, without tiles.
        endpoint: The URL of an OpenAI-compatible server, such as http://localhost:8000/v1, whose model is `pretrained`.
            Its key is read from OPENAI_API_KEY.
        concurrency: Servers only: the most requests at a time. By default 8.
        variant: For a family that is trained from scratch: "full", or one of its ablations and baselines.
        steps: Question network only: the number of modulation steps.
        channels: The width of a question network's visual features, or of a placement network's tokens.
        text_encoder: Question network only: its recurrent layer.
        text_width: Question network only: the width of a word's state, over both directions.
        hops: Question network only: how often it reads its memory.
        panels: Question network only: read the image as this many squares, in no order. NLVR has 3.
        neighbor_weight: Placement network only: the weight of the nearest neighbours' words, from 0 for none to 1. By
            default the one that training selected.
    """

    family: str | None = None
    pretrained: str | None = None
    revision: str | None = None
    precision: Precision = "auto"
    quantization: Literal["none", "8bit", "4bit"] | None = None
    template: str | None = None
    max_boxes: int | None = None
    max_tokens: int | None = None
    tokenizer: str | None = None
    image_size: int | None = None
    phrase_encoder: str | None = None
    min_similarity: float | None = None
    dialect: str | None = None
    processor_options: dict[str, Any] | None = None
    endpoint: str | None = None
    concurrency: int | None = None
    variant: str | None = None
    steps: int | None = None
    channels: int | None = None
    text_encoder: Literal["gru", "lstm"] | None = None
    text_width: int | None = None
    hops: int | None = None
    panels: int | None = None
    neighbor_weight: float | None = None

    def __post_init__(self) -> None:
        require_option(self.pretrained != "", "model.pretrained", self.pretrained, "a hub name or a directory")
        require_minimum(1, {"model.max_boxes": self.max_boxes, "model.max_tokens": self.max_tokens})
        counts = ("concurrency", "steps", "channels", "text_width", "hops", "panels")
        require_minimum(1, {f"model.{name}": getattr(self, name) for name in counts})
        require_option((self.text_width or 0) % 2 == 0, "model.text_width", self.text_width, "even")
        require_option(
            0 <= (self.neighbor_weight or 0) <= 1, "model.neighbor_weight", self.neighbor_weight, "from 0 to 1"
        )
        if self.endpoint is not None and not re.fullmatch(r"https?://[^\s/@?#]+(/[^\s@?#]*)?", self.endpoint):
            # The value is not repeated, since it may contain a key.
            raise WmirError(
                "model.endpoint must be an http or https URL without a login or a query; set OPENAI_API_KEY"
            )
        require_minimum(32, {"model.image_size": self.image_size})
        if self.template is not None:
            is_valid = self.template.count("{phrase}") == 1
            require_option(is_valid, "model.template", self.template, "a text with one {phrase}")
        if self.min_similarity is not None:
            is_valid = -1 <= self.min_similarity <= 1
            require_option(is_valid, "model.min_similarity", self.min_similarity, "a cosine from -1 to 1")


@dataclass
class SizeBuckets:
    """Upper bounds of the size buckets, as fractions of the image. Anything bigger is "large".

    Args:
        tiny: Targets below this fraction are tiny.
        small: Other targets below this fraction are small.
        medium: Other targets below this fraction are medium.
    """

    tiny: float = 0.001
    small: float = 0.01
    medium: float = 0.1

    def __post_init__(self) -> None:
        bounds = (self.tiny, self.small, self.medium)
        is_increasing = all(low < high for low, high in pairwise((0, *bounds, 1)))
        require_option(
            is_increasing, "buckets.tiny, .small and .medium", bounds, "increasing fractions between 0 and 1"
        )


@dataclass(frozen=True)
class ScoringSettings:
    """The options with which stored answers are scored. A task's scorer reads those that apply to it."""

    protocol: ScoringProtocol = "instance"
    threshold: float = 0.5
    buckets: SizeBuckets = field(default_factory=SizeBuckets)
