"""Jordan et al.'s Muon optimizer, with AdamW for the parameters that are not hidden matrices.

torch's takes no convolutions, and it and timm's compute in bf16, which is 20 times slower on a CPU that emulates it.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import torch

_MOMENTUM = 0.95
_NEWTON_SCHULZ_STEPS = 5
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)
_UPDATE_RMS = 0.2  # about AdamW's, so that one learning rate serves both


class Muon(torch.optim.AdamW):
    """Orthogonalizes the Nesterov momentum of each of `matrices`, which are among the parameters of `groups`."""

    def __init__(self, groups: list[dict[str, Any]], matrices: Sequence[torch.Tensor], **options: Any) -> None:
        super().__init__(groups, **options)
        self._matrices = set(matrices)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update the weights. This consumes the matrices' gradients, which is how AdamW skips them."""
        loss = closure() if closure else None
        for group in self.param_groups:
            weights_by_shape = defaultdict(list)
            for weight in group["params"]:
                if weight in self._matrices and weight.grad is not None:
                    weights_by_shape[weight.shape].append(weight)
            for weights in weights_by_shape.values():
                self._update_matrices(weights, group)
        super().step()
        return loss

    @torch.no_grad()
    def _update_matrices(self, weights: Sequence[torch.Tensor], group: dict[str, Any]) -> None:
        """`weights` have one shape, and are one batch, since small matrices cost mostly the overhead of each call."""
        updates = _orthogonalize(torch.stack([self._consume_gradient(weight).flatten(1) for weight in weights]))
        step_size = group["lr"] * _UPDATE_RMS * max(updates.shape[1:]) ** 0.5
        for weight, update in zip(weights, updates, strict=True):
            weight.mul_(1 - group["lr"] * group["weight_decay"])
            weight.sub_(update.reshape(weight.shape), alpha=step_size)

    def _consume_gradient(self, weight: torch.Tensor) -> torch.Tensor:
        """Return the Nesterov momentum."""
        gradient, weight.grad = weight.grad, None
        assert gradient is not None
        state = self.state[weight]
        if not state:  # AdamW expects a step in every state that it loads
            state.update(step=torch.zeros(()), momentum=torch.zeros_like(weight))
        return gradient.lerp(state["momentum"].lerp_(gradient, 1 - _MOMENTUM), _MOMENTUM)


def _orthogonalize(matrices: torch.Tensor) -> torch.Tensor:
    """Return a batch of `matrices` with all their singular values near 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalize(matrices.mT).mT
    a, b, c = _NEWTON_SCHULZ_COEFFICIENTS
    matrices = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    for _ in range(_NEWTON_SCHULZ_STEPS):
        grams = matrices @ matrices.mT
        matrices = torch.baddbmm(matrices, torch.baddbmm(grams, grams, grams, beta=b, alpha=c), matrices, beta=a)
    return matrices
