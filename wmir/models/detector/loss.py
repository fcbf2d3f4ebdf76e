"""DETR's set loss, summed over the decoder's layers."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torchvision.ops import box_convert

from wmir.answers import Target

_TERM_KEYS = {"class": "loss_ce", "box": "loss_bbox", "giou": "loss_giou"}


def build_labels(
    targets_by_prompt: Mapping[str, Sequence[Target]], class_ids: Mapping[str, int], device: torch.device
) -> dict[str, torch.Tensor]:
    """Return one image's labels for transformers. Each target counts once, whichever prompts denote it.

    One whose entity type has no class, as may happen in validation data, is left out.
    """
    targets = sorted(
        {target for targets in targets_by_prompt.values() for target in targets if target.entity in class_ids}
    )
    classes = torch.tensor([class_ids[target.entity] for target in targets], dtype=torch.long)
    corners = torch.tensor([target.box for target in targets]).reshape(-1, 4)
    return {"class_labels": classes.to(device), "boxes": box_convert(corners, "xyxy", "cxcywh").to(device)}


def compute_set_loss(
    network: Any, outputs: Any, labels: list[dict[str, torch.Tensor]]
) -> tuple[torch.Tensor, dict[str, torch.Tensor]]:
    """Return the loss of `outputs`, which include the hidden states, and the last layer's unweighted terms.

    Raise `FloatingPointError` if `outputs` are not finite.

    transformers' `auxiliary_loss` also sums over the layers, but it inserts a norm between them. Adapters trained
    with it would be wrong on the unchanged base model.
    """
    config = copy.copy(network.config)
    config.auxiliary_loss = False
    predictions = [(outputs.logits, outputs.pred_boxes)]
    for hidden in outputs.decoder_hidden_states[1:-1]:
        normalized = network.model.decoder.layernorm(hidden.float())
        predictions.append((network.class_labels_classifier(normalized), network.bbox_predictor(normalized).sigmoid()))
    try:
        results = [network.loss_function(logits, labels, logits.device, boxes, config) for logits, boxes in predictions]
    except ValueError as error:  # from the Hungarian matcher
        raise FloatingPointError("the detector's outputs are not finite") from error
    terms = {name: results[0][1][key].detach() for name, key in _TERM_KEYS.items()}
    return torch.stack([loss for loss, *_ in results]).sum(), terms
