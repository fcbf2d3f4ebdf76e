"""Wang et al.'s symmetric cross-entropy, for labels of which some are wrong."""

import math

import torch

_MIN_LABEL_PROBABILITY = 1e-4  # replaces the zeros of a one-hot label, whose logarithm the reverse term takes


def compute_loss_terms(logits: torch.Tensor, labels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Return each row's cross-entropy, and its reverse cross-entropy, which is bounded."""
    cross_entropy = torch.nn.functional.cross_entropy(logits.float(), labels, reduction="none")
    return cross_entropy, math.log(_MIN_LABEL_PROBABILITY) * torch.expm1(-cross_entropy)
