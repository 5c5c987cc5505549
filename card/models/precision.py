"""From `decode.precision` to a model whose matrices lie on this machine's kernel for it."""

import copy
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from card import hardware
from card.errors import UserError
from card.models.linear import FullLinear, HalfLinear, Int8Linear, PlainLinear, has_fbgemm
from card.models.transformer import TokenEmbedding

Kernel = Callable[[Tensor], nn.Module]
# Less than a sum of some hundred products loses in fp32.
_NEGLIGIBLE = 2**-20
_CHECKED_ROWS = 2048


def kernels_on(device: torch.device) -> dict[str, Kernel]:
    kernels: dict[str, Kernel] = {"fp32": partial(PlainLinear, dtype=torch.float32)}
    if hardware.fastest_dtype(device) == torch.bfloat16:
        kernels["bf16"] = partial(PlainLinear, dtype=torch.bfloat16)
    if device.type == "cuda":
        return kernels | {"fp16": partial(PlainLinear, dtype=torch.float16)}
    if has_fbgemm():
        kernels |= {"fp16": HalfLinear, "int8": Int8Linear}
    return kernels | ({"fp32": FullLinear} if has_fbgemm() and torch.backends.mkldnn.is_available() else {})


def require_kernel(precision: str, device: torch.device) -> None:
    if precision not in ("auto", *(present := kernels_on(device))):
        raise UserError(
            f"This machine ({hardware.describe(device)}) has no {precision} kernel. "
            f"Set decode.precision to auto, {' or '.join(present)}."
        )


def resolved(precision: str, module: nn.Module) -> str:
    """`auto` is fp16 on a CPU if that holds the weights, as it does those stored in fp16 and most in bf16."""
    device = next(module.parameters()).device
    require_kernel(precision, device)
    if precision != "auto":
        return precision
    matrices = (layer.weight for layer in module.modules() if isinstance(layer, nn.Linear))
    return "fp16" if device.type == "cpu" and has_fbgemm() and all(map(_fits_fp16, matrices)) else "fp32"


def packed[Module: nn.Module](module: Module, kernel: Kernel) -> Module:
    """A copy of `module` on `kernel` that keeps nothing of it alive, so a mapped file can be let go.

    The model's embedding, which is large and only looked up, stays in the type that it has.
    """
    copies: dict[int, object] = {}
    for layer in module.modules():
        if isinstance(layer, nn.Linear):
            copies[id(layer)] = kernel(layer.weight.detach())
        else:
            for weight in layer.parameters(recurse=False):
                dtype = weight.dtype if isinstance(layer, TokenEmbedding) else torch.float32
                copies[id(weight)] = nn.Parameter(weight.detach().to(dtype, copy=True), requires_grad=False)
    return copy.deepcopy(module, copies)


def _fits_fp16(weight: Tensor) -> bool:
    if weight.dtype == torch.float16:
        return True
    parts = (part.float() for part in weight.split(_CHECKED_ROWS))
    return all((part - part.half()).norm() <= _NEGLIGIBLE * part.norm() for part in parts)
