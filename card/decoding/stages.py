"""A pass of a larger model, as compiled stages between matrix products that run on every core.

Compiled code cannot call the threaded kernels, so it takes all that lies between two of them. A stage reads one
product and readies the next one's rows. Under int8 the rows' scales follow each, as a last tensor.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from card.models.cache import Cache
from card.models.transformer import Attention, Transformer, gated

Stage = Callable[..., Sequence[Tensor]]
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
    def __init__(self, attention: Attention) -> None:
        super().__init__(attention.out)
        self.attention = attention

    def forward(
        self, store: Tensor, columns: Tensor, rotation: Tensor, mask: Tensor, layer: Tensor, qkv: Tensor, *scale: Tensor
    ) -> tuple[Tensor, ...]:
        cache, number = Cache(store, columns, mask.size(-1)), layer.size(0) - FIRST_LAYER
        return self.readied(self.attention.mixed(_scaled(qkv, scale), rotation, mask, cache, number, looped=False))


class Gate(_Stage):
    def forward(self, gate_up: Tensor, *scale: Tensor) -> tuple[Tensor, ...]:
        return self.readied(gated(_scaled(gate_up, scale)))


def stages_of(block: Any) -> list[tuple[str, nn.Module, Any]]:
    """In order: each stage's graph, its module, and the layer whose product follows it."""
    attention, feed_forward = block.attention, block.feed_forward
    return [
        ("enter", Enter(block.attention_norm, attention.qkv), attention.qkv),
        ("attend", Attend(attention), attention.out),
        ("enter", Enter(block.feed_forward_norm, feed_forward.gate_up), feed_forward.gate_up),
        ("gate", Gate(feed_forward.out), feed_forward.out),
    ]


class StagedTransformer:
    """Stands in for a packed `model` in a cached pass. `bind` gives a stage's compiled form."""

    def __init__(self, model: Transformer, bind: Callable[[str, nn.Module], Stage]) -> None:
        self._model, self.shape, self.output = model, model.shape, model.output
        self._scales = hasattr(model.output, "rows")
        self._blocks: list[list[Any]] = [
            [
                torch.empty(FIRST_LAYER + number),
                *(step for name, stage, linear in stages_of(block) for step in (bind(name, stage), linear.product)),
            ]
            for number, block in enumerate(model.blocks)
        ]

    def __call__(self, tokens: Tensor, positions: Tensor, mask: Tensor, cache: Cache) -> Tensor:
        x, places = self._model.embedding(tokens), (cache.store, cache.columns, self._model.rotations[positions], mask)
        product, scale = torch.zeros_like(x), [x.new_ones(*tokens.shape, 1)] * self._scales
        for layer, enter, qkv, attend, out, go_on, gate_up, gate, down in self._blocks:
            x, rows, *scale = enter(x, product, *scale)
            rows, *scale = attend(*places, layer, qkv(rows), *scale)
            x, rows, *scale = go_on(x, out(rows), *scale)
            rows, *scale = gate(gate_up(rows), *scale)
            product = down(rows)
        return self._model.norm(x + _scaled(product, scale))
