"""Linear layers with weights packed once, for inference on a CPU. The private operators stay in this file."""

import copy
import warnings
from typing import TypeVar

import torch
from torch import Tensor, nn

Module = TypeVar("Module", bound=nn.Module)


class ThreadedLinear(nn.Module):
    """fbgemm with fp16 weights and fp32 arithmetic, on every core. Rows do not affect each other."""

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        self.packed = torch.ops.quantized.linear_prepack_fp16(weight, None)

    def forward(self, x: Tensor) -> Tensor:
        return torch.ops.quantized.linear_dynamic_fp16.default(x, self.packed)


class SerialLinear(nn.Module):
    """The same kernel on one core, in the form that compiled code can call."""

    packed: Tensor

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        self.out_features = len(weight)
        # Both operators warn once that they are deprecated; met here first, the warning can be caught.
        with warnings.catch_warnings(action="ignore"):
            self.register_buffer("packed", torch.fbgemm_pack_gemm_matrix_fp16(weight))
            torch.fbgemm_linear_fp16_weight_fp32_activation(weight[:1], self.packed, None)

    def forward(self, x: Tensor) -> Tensor:
        return torch.ops._quantized.wrapped_fbgemm_linear_fp16_weight.default(x, self.packed, None, self.out_features)


def packable(module: nn.Module) -> bool:
    """Whether this machine has the kernel, and fp16 holds every weight exactly."""
    return "fbgemm" in torch.backends.quantized.supported_engines and all(
        weight.is_cpu and torch.equal(weight, weight.half().float()) for weight in module.parameters()
    )


def packed(module: Module, kernel: type[ThreadedLinear | SerialLinear] = ThreadedLinear) -> Module:
    """A copy of `module` on `kernel` that shares its other weights; `module` itself if it is not packable."""
    if not packable(module):
        return module
    replaced: dict[int, object] = {id(tensor): tensor for tensor in (*module.parameters(), *module.buffers())}
    replaced |= {id(layer): kernel(layer.weight.detach()) for layer in module.modules() if isinstance(layer, nn.Linear)}
    return copy.deepcopy(module, replaced)
