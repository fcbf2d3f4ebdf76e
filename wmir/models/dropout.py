"""Dropout with cheap masks on a CPU, where torch's masks take a twelfth of a Kosmos-2 training step."""

import numpy as np
import torch

_LEVELS = 2**16


class Dropout(torch.nn.Dropout):
    """Draws 16 bits per element, from a generator that torch seeds, so `torch.manual_seed` reproduces its masks."""

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if not (self.training and input.is_cpu):
            return super().forward(input)
        threshold = min(round(self.p * _LEVELS), _LEVELS - 1)
        generator = np.random.PCG64(int(torch.randint(2**62, ())))
        samples = generator.random_raw(input.numel() // 4 + 1).view(np.uint16)[: input.numel()]
        mask = torch.from_numpy((samples >= threshold).view(np.uint8)).view(input.shape)
        return input * mask.to(input.dtype) * (_LEVELS / (_LEVELS - threshold))
