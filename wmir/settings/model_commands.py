"""The options of the commands that load a model."""

import re
from dataclasses import dataclass, field
from typing import ClassVar, Literal

from wmir.errors import WmirError
from wmir.settings.groups import Accelerator, DataSettings, ModelSettings, ScoringProtocol, SizeBuckets, Zoom
from wmir.settings.training import FitSettings, LoraSettings, WebSettings
from wmir.settings.validation import require_minimum, require_option, validate_threshold


@dataclass
class RunSettings:
    """What evaluation and training share.

    Args:
        model: Which model to use.
        data: Which rows to use.
        zoom: How to look for small objects in crops of the image. By default as in the checkpoint, else "none".
        threshold: A row matches when its IoU is greater than this.
        buckets: Upper bounds of the size buckets.
        accelerator: The kind of device. "auto" takes a GPU where there is one.
        devices: How many devices share the images, with one process and one copy of the model each.
        workers: Threads that prepare images. By default none on a CPU and up to eight for a GPU.
        wandb: Log to this Weights & Biases project.
        out: The directory to write. By default one under runs/ or checkpoints/, named after the run's settings.
        task: What the model is queried for. By default as in the checkpoint, else "grounding".
    """

    model: ModelSettings = field(default_factory=ModelSettings)
    data: DataSettings = field(default_factory=DataSettings)
    zoom: Zoom | None = None
    threshold: float = 0.5
    buckets: SizeBuckets = field(default_factory=SizeBuckets)
    accelerator: Accelerator = "auto"
    devices: int = 1
    workers: int | None = None
    wandb: str | None = None
    out: str | None = None
    task: str | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        validate_threshold(self.threshold)
        require_option(self.out != "", "out", self.out, "a path")
        require_minimum(1, {"devices": self.devices})
        require_minimum(0, {"workers": self.workers})
        is_valid_project = not self.wandb or re.fullmatch(r"[^/\\#?%:]{1,128}", self.wandb) is not None
        expected = "a project name of up to 128 characters without /\\#?%: (WANDB_ENTITY names a team)"
        require_option(is_valid_project, "wandb", self.wandb, expected)


@dataclass
class EvaluateSettings(RunSettings):
    """Ask a model for every row of a dataset and score its answers.

    Args:
        checkpoint: A directory that training or peft wrote, or its hub name. It supplies the task, the model, the
            prompt and the zoom, unless they are set.
        protocol: How answers are scored. By default "instance", and "study" for the study's CSVs.
        spread: CogVLM only: share one copy of the model among the devices, for GPUs that are too small.
        batch_size: Images per batch. By default the model chooses for the device.
        batch_tokens: Language models only: fill each batch with images up to this many tokens.
        predictions: Score this file of COCO results from another tool, instead of querying a model.
    """

    checkpoint: str | None = None
    protocol: ScoringProtocol | None = None
    spread: bool = False
    batch_size: int | None = None
    batch_tokens: int | None = None
    predictions: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require_option(self.checkpoint != "", "checkpoint", self.checkpoint, "a path")
        if self.predictions is not None and (
            self.checkpoint or self.model != ModelSettings() or self.zoom not in (None, "none")
        ):
            raise WmirError("--predictions replaces a model, so it takes no --model option, --checkpoint or --zoom")
        require_minimum(1, {"batch_size": self.batch_size, "batch_tokens": self.batch_tokens})
        require_option(
            not (self.batch_size and self.batch_tokens), "batch_size", self.batch_size, "null with batch_tokens"
        )
        require_option(self.devices > 1 or not self.spread, "devices", self.devices, "at least 2 with spread")


@dataclass
class TrainSettings(RunSettings):
    """Fine-tune a model with LoRA, or train a network, then test it on held-out data.

    Args:
        lora: Where adapters go, and how large they are.
        train: How to train.
        nodes: How many machines take part, each with `devices` devices.
        strategy: How devices share the work. Only "ddp" is supported.
        checkpoint: Train this checkpoint further. It supplies the task, the model, the adapters' shape, the prompt and
            the zoom, and is the base model of the comparison.
        retention: A second dataset, on which the base model and the adapter are also compared.
        web: A second stage of training.
    """

    lora: LoraSettings = field(default_factory=LoraSettings)
    train: FitSettings = field(default_factory=FitSettings)
    nodes: int = 1
    strategy: str = "ddp"
    checkpoint: str | None = None
    retention: DataSettings = field(default_factory=DataSettings)
    web: WebSettings = field(default_factory=WebSettings)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_minimum(1, {"nodes": self.nodes})
        require_option(self.checkpoint != "", "checkpoint", self.checkpoint, "a path")
        if self.retention.root is None and self.retention != DataSettings():
            raise WmirError("the options under retention need --retention.root")
        if self.web.root is None and self.web != WebSettings():
            raise WmirError("the options under web need --web.root")
        is_valid = self.train.epochs > 0 or bool(self.checkpoint and self.web.root)
        expected = "a positive number, or 0 with --checkpoint and --web.root"
        require_option(is_valid, "train.epochs", self.train.epochs, expected)
        if self.data.root is None:
            raise WmirError("training needs --data.root: a dataset, or `sample` for the bundled homes")
        require_option(self.data.split in (None, "all"), "data.split", self.data.split, 'null, or "all" to overfit')
        require_option(self.data.unseen_by is None, "data.unseen_by", self.data.unseen_by, "null in training")
        require_option(not self.data.shuffle_images, "data.shuffle_images", True, "false in training")
        if self.strategy != "ddp":
            raise WmirError(
                f"strategy {self.strategy!r} is not supported: wmir does no sharded training, only ddp. "
                "For a model that does not fit, use --model.quantization and --train.gradient_checkpointing"
            )


@dataclass
class MergeSettings:
    """Fold a checkpoint's adapter into its base model, to get a model that needs no peft.

    Args:
        checkpoint: A directory that training wrote.
        out: The new directory for the merged model.
        pretrained: Where the base model is now, if its directory has moved.
        precision: Of the merged weights. bf16 halves their size, but rounds small changes away.
    """

    checkpoint: str
    out: str
    pretrained: str | None = None
    precision: Literal["bf16", "fp16", "fp32"] = "fp32"


@dataclass
class GroundSettings:
    """Find phrases in one image and draw their boxes, or in a directory of images and write COCO files.

    Args:
        image: The image file, or a directory.
        phrases: What to find.
        model: Which model to use.
        checkpoint: A directory that training wrote. It supplies the model and the zoom, unless they are set.
        zoom: How to look for small objects in crops of the image.
        top: Give each phrase its first so many boxes. By default, those that the model claims, which may be none.
        json: Print JSON instead of a table.
        accelerator: The kind of device. "auto" takes a GPU where there is one.
        out: The image or the directory to write. By default one under runs/, named after the input.
    """

    positional: ClassVar = {"image": "IMAGE", "phrases": "PHRASE..."}
    image: str
    phrases: list[str]
    model: ModelSettings = field(default_factory=ModelSettings)
    checkpoint: str | None = None
    zoom: Zoom | None = None
    top: int | None = None
    json: bool = False
    accelerator: Accelerator = "auto"
    out: str | None = None

    def __post_init__(self) -> None:
        require_minimum(1, {"top": self.top})


@dataclass
class AskSettings:
    """Query a model for one example of any task but grounding.

    Args:
        images: The image file. For a placement, the destination's colour and depth images, then the held object's.
        text: The question or, for keywords, the document around the image.
        model: Which model to use.
        checkpoint: A directory that training wrote, or its hub name. It supplies the task and the model.
        task: What the model is queried for. By default as in the checkpoint, else "questions".
        json: Print JSON instead of text.
        accelerator: The kind of device. "auto" takes a GPU where there is one.
        title: Keywords only: the document's title.
    """

    positional: ClassVar = {"images": "IMAGE..."}
    images: list[str]
    text: str = ""  # with None in its type, "null" and "# Heading" would be parsed as YAML
    model: ModelSettings = field(default_factory=ModelSettings)
    checkpoint: str | None = None
    task: str | None = None
    json: bool = False
    accelerator: Accelerator = "auto"
    title: str = ""


@dataclass
class SweepSettings:
    """Evaluate several methods on several datasets, and write one table.

    Args:
        file: The YAML file that names the models, checkpoints, trainings, prompts, zooms, datasets and seeds.
        out: The directory to write. By default one under runs/, named after the file.
        wandb: Log each run and the table to this Weights & Biases project.
    """

    positional: ClassVar = {"file": "SWEEP"}
    file: str
    out: str | None = None
    wandb: str | None = None

    def __post_init__(self) -> None:
        EvaluateSettings(out=self.out, wandb=self.wandb)  # validates both
