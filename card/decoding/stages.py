"""A pass of a larger model, as compiled stages between matrix products that run on every core.

Compiled code cannot call the threaded kernels, so it takes all that lies between two of them. A stage reads one
product and readies the next one's rows. Under int8 the rows' scales follow each, as a last tensor.
"""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from card.decoding.native import Graph
from card.models.cache import Cache
from card.models.transformer import Attention, Transformer, gated

# A layer's number travels as a tensor's length, which must pass the lengths that the compiler treats specially.
FIRST_LAYER = 2


class _Stage(nn.Module):
    def __init__(self, following: nn.Module) -> None:
        super().__init__()
        self.rows = getattr(following, "rows", None)

    def readied(self, x: Tensor) -> tuple[Tensor, ...]:
        return self.rows(x) if self.rows else (x.contiguous(),)


def _scaled(product: Tensor, scale: Sequence[Tensor]) -> Tensor:
    return product * scale[0] if scale else product


class Enter(_Stage):
    """Adds a half-block's result to the stream `x`, and norms that for the next."""

    def __init__(self, norm: nn.Module, following: nn.Module) -> None:
        super().__init__(following)
        self.norm = norm

    def forward(self, x: Tensor, product: Tensor, *scale: Tensor) -> tuple[Tensor, ...]:
        x = x + _scaled(product, scale)
        return x, *self.readied(self.norm(x))


class Attend(_Stage):
    def __init__(self, attention: Attention, looped: bool) -> None:
        super().__init__(attention.out)
        self.attention, self.looped = attention, looped

    def forward(
        self, store: Tensor, columns: Tensor, rotation: Tensor, mask: Tensor, layer: Tensor, qkv: Tensor, *scale: Tensor
    ) -> tuple[Tensor, ...]:
        cache, number = Cache(store, columns, mask.size(-1)), layer.size(0) - FIRST_LAYER
        return self.readied(self.attention.mixed(_scaled(qkv, scale), rotation, mask, cache, number, self.looped))


class Gate(_Stage):
    def forward(self, gate_up: Tensor, *scale: Tensor) -> tuple[Tensor, ...]:
        return self.readied(gated(_scaled(gate_up, scale)))


def stages_of(block: Any, looped: bool) -> list[tuple[str, nn.Module, Any]]:
    """In order: each stage's graph, its module, and the layer whose product follows it."""
    attention, feed_forward = block.attention, block.feed_forward
    return [
        ("enter", Enter(block.attention_norm, attention.qkv), attention.qkv),
        ("attend" if looped else "attend_many", Attend(attention, looped), attention.out),
        ("enter", Enter(block.feed_forward_norm, feed_forward.gate_up), feed_forward.gate_up),
        ("gate", Gate(feed_forward.out), feed_forward.out),
    ]


def graphs_for(int8: bool) -> list[str]:
    """Int8 attends in loops alone, so that a row's result does not depend on how a prompt is cut into passes."""
    return ["attend", "enter", "gate", *["attend_many"] * (not int8)]


class StagedTransformer:
    """Stands in for a packed `model` in a cached pass. `bind` gives a stage's compiled form."""

    def __init__(self, model: Transformer, bind: Callable[[str, nn.Module], Graph]) -> None:
        self._model, self.shape, self.output = model, model.shape, model.output
        self._scales = hasattr(model.output, "rows")

        def steps(number: int, looped: bool) -> list[Any]:
            pairs = [(bind(name, stage), then.product) for name, stage, then in stages_of(model.blocks[number], looped)]
            return [torch.empty(FIRST_LAYER + number), *chain(*pairs)]

        self._looped = [steps(number, True) for number in range(model.shape.layers)]
        self._many = self._looped if self._scales else [steps(number, False) for number in range(model.shape.layers)]

    def __call__(self, tokens: Tensor, positions: Tensor, mask: Tensor, cache: Cache) -> Tensor:
        x, places = self._model.embedding(tokens), (cache.store, cache.columns, self._model.rotations[positions], mask)
        product, scale = torch.zeros_like(x), [x.new_ones(*tokens.shape, 1)] * self._scales
        # For one row of each sequence, attention in plain loops beats SDPA.
        blocks = self._looped if tokens.size(1) == 1 else self._many
        for layer, enter, qkv, attend, out, go_on, gate_up, gate, down in blocks:
            x, rows, *scale = enter(x, product, *scale)
            rows, *scale = attend(*places, layer, qkv(rows), *scale)
            x, rows, *scale = go_on(x, out(rows), *scale)
            rows, *scale = gate(gate_up(rows), *scale)
            product = down(rows)
        return self._model.norm(x + _scaled(product, scale))
