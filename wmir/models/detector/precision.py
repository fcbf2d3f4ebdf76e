"""Mixed precision for a detector: the backbone in the model's dtype, the heads in float32."""

import re

import torch

_HEAD_NAME = re.compile("box|class|score")


class Float32Linear(torch.nn.Linear):
    """`linear`, with its parameters, outside autocast. bf16 would round a box's centre to a 256th of the image."""

    def __init__(self, linear: torch.nn.Linear) -> None:
        super().__init__(linear.in_features, linear.out_features, device="meta")
        self.weight = linear.weight
        self.bias = linear.bias

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        with torch.autocast(input.device.type, enabled=False):
            return super().forward(input.float())


def set_module_dtypes(network: torch.nn.Module, dtype: torch.dtype) -> None:
    """Convert the backbone of the float32 `network` to `dtype`, and exclude its heads from autocast."""
    for name, module in list(network.named_modules(remove_duplicate=False)):
        if name.endswith(".backbone"):  # under autocast alone, its frozen norms would compute in float32
            module.to(dtype)
        elif type(module) is torch.nn.Linear and _HEAD_NAME.search(name):
            network.set_submodule(name, Float32Linear(module))
