"""Model inputs from a checkpoint's processor and chat template."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import torch
from PIL import Image
from torch.nn import functional
from transformers import AutoProcessor, PaliGemmaProcessor

from wmir.data.pixels import limit_aspect_ratio
from wmir.errors import WmirError
from wmir.models.pretrained import load_component
from wmir.settings import ModelSettings

PROBE_TEXT = "a"
_CACHED_IMAGE_SIZES = 1024


def load_processor(settings: ModelSettings) -> Any:
    """Return the checkpoint's processor, with `settings.processor_options` applied to its image processor."""
    options = settings.processor_options or {}
    processor = load_component(AutoProcessor, settings.pretrained, settings.revision, **options)
    if not (hasattr(processor, "image_processor") and hasattr(processor, "tokenizer")):
        raise WmirError(f"cannot load {settings.pretrained}: it has no processor for both images and text")
    known_options = processor.image_processor.valid_kwargs.__annotations__
    if unknown_options := sorted(options.keys() - known_options.keys()):
        raise WmirError(
            f"model.processor_options has {unknown_options[0]!r}, which {type(processor.image_processor).__name__} "
            f"does not take. Its options are {', '.join(sorted(known_options))}"
        )
    return processor


def format_chat(processor: Any, text: str) -> str:
    """Return the user's turn, an image and then `text`, up to where the answer starts."""
    if not processor.chat_template or isinstance(processor, PaliGemmaProcessor):  # which takes its prompt as it is
        return text
    message = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": text}]}
    return processor.apply_chat_template([message], add_generation_prompt=True)


def run_processor(processor: Any, images: Sequence[Image.Image], texts: Sequence[str], **options: Any) -> Any:
    """Return one unpacked sequence for each image and its text."""
    chats = [format_chat(processor, text) for text in texts]
    bos_token = processor.tokenizer.bos_token
    if bos_token and chats[0].startswith(bos_token):  # as `apply_chat_template` does, so that there is only one
        options["add_special_tokens"] = False
    inputs = processor(
        text=chats, images=[[limit_aspect_ratio(image)] for image in images], return_tensors="pt", **options
    )
    inputs.pop("labels", None)  # PaliGemma's processor adds them
    return inputs


def encode_suffix(processor: Any, text: str) -> list[int]:
    """Return the tokens of the chat for `text` that follow its image."""
    token_ids = processor.tokenizer.encode(format_chat(processor, text), add_special_tokens=False)
    suffix_length = token_ids[::-1].index(processor.image_token_id)
    return token_ids[len(token_ids) - suffix_length :]


def has_separable_prefix(processor: Any, probe_ids: list[int]) -> bool:
    """Return whether `probe_ids`, the processor's sequence for `PROBE_TEXT`, is an image prefix and `encode_suffix`."""
    if not processor.chat_template or not hasattr(processor, "image_token_id"):
        return False
    suffix = encode_suffix(processor, PROBE_TEXT)
    depends_on_text = suffix != encode_suffix(processor, "other")
    return depends_on_text and probe_ids[-len(suffix) :] == suffix


def create_probe_image(size: tuple[int, int] = (640, 480)) -> Image.Image:
    """Return an image that stands in for any other of its size. Token counts do not depend on the content."""
    return Image.new("RGB", size, "white")


@dataclass(frozen=True)
class PreparedImage:
    """The processor's outputs for one image, each with a batch dimension.

    Attributes:
        prefix_inputs: Those with one value per token, such as `input_ids`, up to the last image token.
        image_inputs: The others, such as `pixel_values`.
    """

    prefix_inputs: Mapping[str, torch.Tensor]
    image_inputs: Mapping[str, torch.Tensor]


class ImagePreparer:
    """The `preprocess` of a packed model. The prefix depends on the image's size alone, so it is cached by size."""

    def __init__(self, processor: Any) -> None:
        self._processor = processor
        self._get_prefix_inputs = lru_cache(_CACHED_IMAGE_SIZES)(self._compute_prefix_inputs)

    def __call__(self, image: Image.Image) -> PreparedImage:
        image = limit_aspect_ratio(image)
        image_inputs = self._processor.image_processor(images=[[image]], return_tensors="pt")
        model_input_names = self._processor.image_processor.model_input_names
        selected_inputs = {name: image_inputs[name] for name in model_input_names if name in image_inputs}
        return PreparedImage(self._get_prefix_inputs(image.size), selected_inputs)

    def _compute_prefix_inputs(self, size: tuple[int, int]) -> dict[str, torch.Tensor]:
        inputs = run_processor(self._processor, [create_probe_image(size)], [PROBE_TEXT])
        prefix_length = inputs["input_ids"].shape[1] - len(encode_suffix(self._processor, PROBE_TEXT))
        return {name: inputs[name][:, :prefix_length] for name in find_token_input_names(self._processor, inputs)}


def find_token_input_names(processor: Any, inputs: Mapping[str, torch.Tensor]) -> list[str]:
    """Return the names of the `inputs` that have one value per token."""
    image_input_names = processor.image_processor.model_input_names
    shape = inputs["input_ids"].shape
    return [name for name, values in inputs.items() if name not in image_input_names and values.shape == shape]


def collate_image_inputs(images: Sequence[PreparedImage], device: torch.device) -> dict[str, torch.Tensor]:
    """Concatenate the images' inputs on `device`. Missing tiles are zeros, as in the processors' batches."""
    collated = {}
    for name in images[0].image_inputs:
        tensors = [image.image_inputs[name].to(device) for image in images]
        padded_shape = [max(lengths) for lengths in zip(*(tensor.shape[1:] for tensor in tensors), strict=True)]
        collated[name] = torch.cat([_pad_to_shape(tensor, padded_shape) for tensor in tensors])
    return collated


def _pad_to_shape(tensor: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
    padding: list[int] = []
    for length, padded_length in zip(tensor.shape[1:], shape, strict=True):
        padding = [0, padded_length - length, *padding]
    return functional.pad(tensor, padding) if any(padding) else tensor
