"""Muon for the hidden matrices, and Adam for embeddings, the output matrix and gains.

`torch.optim.Muon` works one matrix at a time and always in bf16, which some CPUs only emulate; and
making any `torch.optim.Optimizer` imports the compiler, which takes over a second of a short run.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from card.settings import TrainSettings
from card.training.team import is_sharded, own_part, whole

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


def _orthogonalize_shards(shards: Any, dtype: torch.dtype) -> Tensor:
    """Each worker holds some rows of every matrix. They trade them for whole matrices, and trade the results back."""
    from torch.distributed.tensor import DTensor, Shard

    dealt = shards.to(dtype).redistribute(placements=[Shard(0)])
    done = orthogonalize(dealt.to_local().float(), dtype).contiguous()
    joined = DTensor.from_local(done, dealt.device_mesh, [Shard(0)], shape=dealt.shape, stride=dealt.stride())
    return joined.redistribute(placements=shards.placements).to_local()


def _parts(tensors: Iterable[Tensor]) -> list[Tensor]:
    return [own_part(tensor) for tensor in tensors]


class _Muon:
    """Matrices of one shape, orthogonalised together."""

    def __init__(self, weights: list[Tensor], weight_decay: float, dtype: torch.dtype) -> None:
        self.weights, self.weight_decay, self.dtype = weights, weight_decay, dtype
        self.state = [torch.zeros_like(torch.stack(weights))]

    def step(self, gradients: list[Tensor], rate: Tensor) -> None:
        stacked = torch.stack(gradients)
        momentum = own_part(self.state[0]).lerp_(own_part(stacked), 1 - _MOMENTUM)
        own = own_part(stacked).lerp_(momentum, _MOMENTUM)
        own.copy_((_orthogonalize_shards if is_sharded(stacked) else orthogonalize)(stacked, self.dtype))
        (rows, columns), weights = self.weights[0].shape, _parts(self.weights)
        torch._foreach_mul_(weights, 1 - rate * self.weight_decay)
        torch._foreach_sub_(weights, own.mul_(rate * max(1, rows / columns) ** 0.5).unbind())


class _Adam:
    def __init__(self, weights: list[Tensor], rate_factor: float) -> None:
        self.weights, self.rate_factor = weights, rate_factor
        self._means, self._squares = ([torch.zeros_like(weight) for weight in weights] for _ in range(2))
        self._steps = [own_part(weight).new_zeros(()) for weight in weights]
        self.state = [*self._means, *self._squares, *self._steps]

    def step(self, gradients: list[Tensor], rate: Tensor) -> None:
        weights, pulls, means, squares = map(_parts, (self.weights, gradients, self._means, self._squares))
        adam(weights, pulls, means, squares, [], self._steps, fused=True, lr=rate * self.rate_factor, **_ADAM)


class _Average:
    """A moving average of the weights. It starts at zero, and is divided by the share that it has gathered."""

    def __init__(self, weights: list[Tensor], decay: float) -> None:
        self.weights, self.decay = [*weights, own_part(weights[0]).new_ones(())], decay
        self.state = [torch.zeros_like(weight) for weight in self.weights]

    def step(self) -> None:
        torch._foreach_lerp_(_parts(self.state), _parts(self.weights), 1 - self.decay)

    def adopt(self) -> None:
        for weight, average in zip(_parts(self.weights), _parts(self.state), strict=True):
            weight.copy_(average / self.state[-1])


class Optimizer:
    """`state` is every tensor that a checkpoint must hold."""

    @torch.no_grad()
    def __init__(self, model: nn.Module, settings: TrainSettings, dtype: torch.dtype) -> None:
        by_shape: dict[torch.Size, list[Tensor]] = defaultdict(list)
        by_rate: dict[float, list[Tensor]] = defaultdict(list)
        for name, weight in model.named_parameters():
            if not weight.requires_grad:
                continue
            if weight.ndim == 1:
                by_rate[_GAIN_RATE].append(weight)
            elif "embedding" in name:
                scale = whole(weight).square().mean().sqrt().item() if settings.init else 1.0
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
        # A tensor, so that a CUDA graph of the step reads its present value.
        self._rate = own_part(trained[0]).new_zeros(())

    def set_rate(self, scale: float) -> None:
        self._rate.fill_(self._peak_rate * scale)

    @torch.no_grad()
    def step(self) -> None:
        """Apply the gradients, and clear them."""
        for group in self._groups:
            group.step([cast(Tensor, weight.grad) for weight in group.weights], self._rate)
            for weight in group.weights:
                weight.grad = None
        for average in self._averages:
            average.step()

    @torch.no_grad()
    def finish(self) -> None:
        for average in self._averages:
            average.adopt()
