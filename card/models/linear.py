"""Linear layers with weights packed once, for inference. The private operators stay in this file.

Each takes and gives fp32, and no row of its input affects another.
"""

import math
import warnings

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# fbgemm adds pairs of products in 16 bits on AVX2, so activations get 7 bits beside the weights' 8.
_WEIGHT_LEVELS, _ROW_LEVELS = 127, 63
_SPREAD = 64
_TINY = 1e-20


class Linear(nn.Module):
    """`product` is the library's kernel alone; the staged decoder compiles whatever else a layer does."""

    def product(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, x: Tensor) -> Tensor:
        return self.product(x)


class PlainLinear(Linear):
    """PyTorch's own product in `dtype`, on any device."""

    weight: Tensor

    def __init__(self, weight: Tensor, dtype: torch.dtype) -> None:
        super().__init__()
        self.register_buffer("weight", weight.to(dtype, copy=True))

    def product(self, x: Tensor) -> Tensor:
        return F.linear(x.to(self.weight.dtype), self.weight).float()


class FullLinear(Linear):
    """oneDNN with fp32 weights. Four rows cost a quarter more than one, where `F.linear` asks three quarters."""

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        self._packed = torch.ops.mkldnn._reorder_linear_weight(weight.float(), 8)
        self._kernel = torch.ops.mkldnn._linear_pointwise.default._op

    def product(self, x: Tensor) -> Tensor:
        return self._kernel(x, self._packed, None, "none", [], "")


class HalfLinear(Linear):
    """fbgemm with fp16 weights and fp32 arithmetic, on every core."""

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        self._packed = torch.ops.quantized.linear_prepack_fp16(weight.float(), None)
        # `_op` skips a search of the arguments, in Python, that takes as long as a small product.
        self._kernel = torch.ops.quantized.linear_dynamic_fp16.default._op

    def product(self, x: Tensor) -> Tensor:
        return self._kernel(x, self._packed)


class SerialLinear(Linear):
    """`HalfLinear`'s kernel on one core, in the form that compiled code can call."""

    packed: Tensor

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        self.out_features, weight = len(weight), weight.float()
        # Both operators warn once that they are deprecated; met here first, the warning can be caught.
        with warnings.catch_warnings(action="ignore"):
            self.register_buffer("packed", torch.fbgemm_pack_gemm_matrix_fp16(weight))
            torch.fbgemm_linear_fp16_weight_fp32_activation(weight[:1], self.packed, None)

    def product(self, x: Tensor) -> Tensor:
        return torch.ops._quantized.wrapped_fbgemm_linear_fp16_weight.default(x, self.packed, None, self.out_features)


class Int8Rows(nn.Module):
    """Rows scaled to the kernel's range, each by itself, and their scales.

    A few channels are far larger than the rest, and would leave those no bits. A Hadamard rotation
    spreads them first; the weights get the same one, so the product is unchanged.
    """

    rotation: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        rotation = torch.ones(1, 1)
        while len(rotation) < math.gcd(width, _SPREAD):
            rotation = torch.kron(rotation, torch.tensor([[1.0, 1.0], [1.0, -1.0]]))
        self.register_buffer("rotation", rotation.double() / len(rotation) ** 0.5)

    def rotated(self, x: Tensor) -> Tensor:
        return (x.reshape(-1, len(self.rotation)) @ self.rotation.to(x.dtype)).view(x.shape)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        # The library orders its sums by the number of rows. In fp64, no order changes a bit of fp32.
        x = self.rotated(x.double()).float()
        scale = x.abs().amax(-1, keepdim=True).clamp(min=_TINY) / _ROW_LEVELS
        return x / scale, scale


class Int8Linear(Linear):
    """fbgemm with int8 weights, and a scale for each output."""

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        self.rows = Int8Rows(weight.size(1))
        weight = self.rows.rotated(weight.float())
        scales = weight.abs().amax(1).clamp(min=_TINY).double() / _WEIGHT_LEVELS
        with warnings.catch_warnings(action="ignore"):
            levels = torch.quantize_per_channel(weight, scales, torch.zeros_like(scales).long(), 0, torch.qint8)
            self._packed = torch.ops.quantized.linear_prepack(levels, None)
        self._kernel = torch.ops.quantized.linear_with_input_q_dq_qweight_dq_output_fp32.default._op

    def product(self, x: Tensor) -> Tensor:
        return self._kernel(x, 1.0, _ROW_LEVELS + 1, self._packed)

    def forward(self, x: Tensor) -> Tensor:
        rows, scale = self.rows(x)
        return self.product(rows).mul_(scale)


def has_fbgemm() -> bool:
    return "fbgemm" in torch.backends.quantized.supported_engines
