"""The groups of options that only training has."""

import math
from dataclasses import dataclass
from typing import Literal

from wmir.errors import WmirError
from wmir.settings.validation import parse_list, require_minimum, require_option


@dataclass
class LoraSettings:
    """Where adapters go, and how large they are.

    Args:
        rank: The inner width of each adapter.
        alpha: An adapter's output is multiplied by alpha / rank.
        dropout: On the adapters' inputs. The frozen model has none.
        language: Adapt the language model, or a detector's transformer.
        projection: Adapt what connects the vision encoder to it.
        vision: Adapt the vision encoder. That is much slower, since its features cannot be cached.
    """

    rank: int = 16
    alpha: int = 32
    dropout: float = 0.05
    language: bool = True
    projection: bool = True
    vision: bool = False

    def __post_init__(self) -> None:
        require_minimum(1, {"lora.rank": self.rank, "lora.alpha": self.alpha})
        require_option(0 <= self.dropout < 1, "lora.dropout", self.dropout, "from 0 to below 1")
        if not (self.language or self.projection or self.vision):
            raise WmirError("one of lora.language, lora.projection and lora.vision must be true")


@dataclass
class FitSettings:
    """How to train. A step is one update of the weights.

    Args:
        epochs: Passes over the training images. With 0, a checkpoint is trained on `web.root` alone.
        steps: Train for this many steps instead.
        batch_size: Images per batch on each device, each with all its queries.
        accumulate: Batches per step.
        learning_rate: The peak rate of the adapters or of the network.
        head_learning_rate: The peak rate of a detector's new label head.
        weight_decay: Decoupled from the gradient, as in AdamW.
        warmup: The fraction of the steps over which the rate rises. It then falls to 0 along a cosine.
        clip: The largest norm of the gradient; 0 for no limit.
        gradient_checkpointing: Compute each layer again in the backward pass, to save memory.
        prompts: A mix to draw from for each image, such as "entity,parent". By default data.prompt alone.
        flip: Mirror half of the images, unless the data has free phrases or a name says left or right.
        crop: Crop each image at random, to between this fraction of its sides and all of them. As for flip.
        validate_every: Validate every so many steps. By default after each epoch.
        validation_rows: Validate on a fixed sample of at most this many rows.
        patience: Stop after this many validations in a row without a better one; null never stops early.
        save_every: Save what resuming needs every so many steps, and at each validation.
        seed: Seeds the adapters, the order of the images, augmentation and dropout.
        absent: Also ask each image for this many objects that it lacks, so that a language model learns to give no
            box. Only for data that annotates every object of each entity type.
        recolor: NLVR only: permute yellow, blue and black in the image and in the sentence.
        synthetic: NLVR only: for each training image, add this many generated ones with generated sentences.
        optimizer: By default AdamW. Muon updates the hidden matrices, and leaves the other weights to AdamW.
    """

    epochs: float = 3
    steps: int | None = None
    batch_size: int = 4
    accumulate: int = 1
    learning_rate: float = 2e-4
    head_learning_rate: float = 3e-3
    weight_decay: float = 0.01
    warmup: float = 0.05
    clip: float = 1.0
    gradient_checkpointing: bool = False
    prompts: list[str] | str | None = None
    flip: bool = True
    crop: float = 1.0
    validate_every: int | None = None
    validation_rows: int = 2000
    patience: int | None = 5
    save_every: int = 50
    seed: int = 0
    absent: int | None = None
    recolor: bool | None = None
    synthetic: float | None = None
    optimizer: Literal["adamw", "muon"] | None = None

    def __post_init__(self) -> None:
        counts = ("steps", "batch_size", "accumulate", "validate_every", "validation_rows", "patience", "save_every")
        require_minimum(1, {f"train.{name}": getattr(self, name) for name in counts})
        require_minimum(1, {"train.absent": self.absent})
        require_minimum(0, {f"train.{name}": getattr(self, name) for name in ("weight_decay", "clip", "seed")})
        for name in ("learning_rate", "head_learning_rate"):
            require_option(
                0 < getattr(self, name) < math.inf, f"train.{name}", getattr(self, name), "a positive number"
            )
        require_option(0 <= self.epochs < math.inf, "train.epochs", self.epochs, "a positive number")
        require_option(0 <= (self.synthetic or 0) < math.inf, "train.synthetic", self.synthetic, "at least 0")
        require_option(0 <= self.warmup < 1, "train.warmup", self.warmup, "a fraction of the steps from 0 to below 1")
        require_option(0 < self.crop <= 1, "train.crop", self.crop, "above 0 and at most 1")
        self.prompts = parse_list(self.prompts)


@dataclass
class WebSettings:
    """Questions only: a second stage of training, on questions that are generated from tagged images.

    Args:
        root: A table with the columns image and tags. Without one, there is no second stage.
        images: The directory that its image paths start from. By default the table's.
        epochs: Passes over its images.
        rate_factor: Multiplies train.learning_rate.
        reverse_weight: The weight of the reverse cross-entropy in the network's loss. 0 leaves plain cross-entropy.
        curriculum: Start with the third of the images whose rarest tag is the most frequent in data.root, and then add
            the other thirds.
        questions: About how many to generate for each image.
    """

    root: str | None = None
    images: str | None = None
    epochs: float = 3
    rate_factor: float = 0.1
    reverse_weight: float = 1.0
    curriculum: bool = True
    questions: int = 12

    def __post_init__(self) -> None:
        require_option(self.root != "", "web.root", self.root, "a path")
        for name in ("epochs", "rate_factor"):
            require_option(0 < getattr(self, name) < math.inf, f"web.{name}", getattr(self, name), "a positive number")
        require_option(0 <= self.reverse_weight < math.inf, "web.reverse_weight", self.reverse_weight, "at least 0")
        require_minimum(1, {"web.questions": self.questions})
