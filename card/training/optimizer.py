"""Muon for the hidden matrices, and Adam for embeddings, the output matrix and gains.

`torch.optim.Muon` works one matrix at a time and always in bf16, which some CPUs only emulate; and
making any `torch.optim.Optimizer` imports the compiler, which takes over a second of a short run.
"""

from collections import defaultdict
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from card.settings import TrainSettings

_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
_MOMENTUM = 0.9
_ADAM: dict[str, Any] = {
    "beta1": 0.8,
    "beta2": 0.95,
    "eps": 1e-10,
    "weight_decay": 0,
    "amsgrad": False,
    "maximize": False,
}
# Adam's rates, as multiples of Muon's. Embeddings start at unit scale, so they need large steps;
# those of a `train.init` get steps in proportion to their own scale.
_EMBEDDING_RATE, _OUTPUT_RATE, _GAIN_RATE = 5.0, 0.4, 0.4


def orthogonalize(matrices: Tensor, dtype: torch.dtype) -> Tensor:
    """Push the singular values of `matrices` [N, rows, columns] near 1, by five Newton-Schulz steps."""
    tall = matrices.size(1) > matrices.size(2)
    x = (matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)).to(dtype)
    x = x.mT if tall else x
    a, b, c = _NEWTON_SCHULZ
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x.mT if tall else x


class _Muon:
    """Matrices of one shape, orthogonalised together."""

    def __init__(self, weights: list[Tensor], weight_decay: float, dtype: torch.dtype) -> None:
        self.weights, self.weight_decay, self.dtype = weights, weight_decay, dtype
        self.state = [weights[0].new_zeros(len(weights), *weights[0].shape)]

    def step(self, gradients: list[Tensor], rate: float) -> None:
        stacked = torch.stack(gradients)
        momentum = self.state[0].lerp_(stacked, 1 - _MOMENTUM)
        updates = orthogonalize(stacked.lerp_(momentum, _MOMENTUM), self.dtype)
        rows, columns = self.weights[0].shape
        torch._foreach_mul_(self.weights, 1 - rate * self.weight_decay)
        torch._foreach_add_(self.weights, updates.unbind(), alpha=-rate * max(1, rows / columns) ** 0.5)


class _Adam:
    def __init__(self, weights: list[Tensor], rate_factor: float) -> None:
        self.weights, self.rate_factor = weights, rate_factor
        self._means, self._squares = ([torch.zeros_like(weight) for weight in weights] for _ in range(2))
        self._steps = [weight.new_zeros(()) for weight in weights]
        self.state = [*self._means, *self._squares, *self._steps]

    def step(self, gradients: list[Tensor], rate: float) -> None:
        tensors = self.weights, gradients, self._means, self._squares
        adam(*tensors, [], self._steps, fused=True, lr=rate * self.rate_factor, **_ADAM)


class _Average:
    """A moving average of the weights. It starts at zero, and is divided by the share that it has gathered."""

    def __init__(self, weights: list[Tensor], decay: float) -> None:
        self.weights, self.decay = [*weights, weights[0].new_ones(())], decay
        self.state = [torch.zeros_like(weight) for weight in self.weights]

    def step(self) -> None:
        torch._foreach_lerp_(self.state, self.weights, 1 - self.decay)

    def adopt(self) -> None:
        for weight, average in zip(self.weights, self.state, strict=True):
            weight.copy_(average / self.state[-1])


class Optimizer:
    """`state` is every tensor that a checkpoint must hold."""

    def __init__(self, model: nn.Module, settings: TrainSettings, dtype: torch.dtype) -> None:
        by_shape: dict[torch.Size, list[Tensor]] = defaultdict(list)
        by_rate: dict[float, list[Tensor]] = defaultdict(list)
        for name, weight in model.named_parameters():
            if not weight.requires_grad:
                continue
            if weight.ndim == 1:
                by_rate[_GAIN_RATE].append(weight)
            elif "embedding" in name:
                scale = weight.detach().square().mean().sqrt().item() if settings.init else 1.0
                by_rate[_EMBEDDING_RATE * scale].append(weight)
            elif "output" in name:
                by_rate[_OUTPUT_RATE * (128 / weight.size(1)) ** 0.5].append(weight)
            else:
                by_shape[weight.shape].append(weight)
        self._peak_rate = settings.learning_rate
        self._groups: list[_Muon | _Adam] = [
            *(_Muon(weights, settings.weight_decay, dtype) for weights in by_shape.values()),
            *(_Adam(weights, factor) for factor, weights in by_rate.items()),
        ]
        trained = [weight for group in self._groups for weight in group.weights]
        self._averages = [_Average(trained, settings.averaging)] if settings.averaging else []
        self.state = [tensor for group in self._groups for tensor in group.state]
        self.state += [tensor for average in self._averages for tensor in average.state]

    @torch.no_grad()
    def step(self, rate_scale: float) -> None:
        """Apply the gradients, and clear them."""
        for group in self._groups:
            group.step([cast(Tensor, weight.grad) for weight in group.weights], self._peak_rate * rate_scale)
            for weight in group.weights:
                weight.grad = None
        for average in self._averages:
            average.step()

    @torch.no_grad()
    def finish(self) -> None:
        for average in self._averages:
            average.adopt()
