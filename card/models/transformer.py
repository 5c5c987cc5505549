"""The one transformer, in the Llama and Qwen3 shape. Positions and the attention mask are arguments."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from card.models.attention import attend
from card.models.cache import Cache
from card.models.config import Architecture
from card.models.output_loss import OutputLoss


class Attention(nn.Module):
    def __init__(self, shape: Architecture) -> None:
        super().__init__()
        self.shape = shape
        self.qkv = nn.Linear(shape.width, (shape.heads + 2 * shape.kv_heads) * shape.head_width, bias=False)
        self.qkv_bias = nn.Parameter(torch.zeros(self.qkv.out_features)) if shape.qkv_bias else None
        self.out = nn.Linear(shape.heads * shape.head_width, shape.width, bias=False)
        self.query_norm, self.key_norm = (
            RMSNorm(shape.head_width, shape.norm_eps) if shape.qk_norm else nn.Identity() for _ in range(2)
        )

    def forward(self, x: Tensor, rotation: Tensor, mask: Tensor | None, cache: Cache | None, layer: int) -> Tensor:
        return self.out(self.mixed(self.qkv(x), rotation, mask, cache, layer))

    def heads(self, qkv: Tensor, rotation: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Queries [B, T, H, D], and keys and values [B, T, G, D]."""
        shape = self.shape
        qkv = qkv if self.qkv_bias is None else qkv + self.qkv_bias.to(qkv.dtype)
        heads = qkv.unflatten(-1, (-1, shape.head_width))
        query, key, value = heads.split([shape.heads, shape.kv_heads, shape.kv_heads], dim=2)
        return rotated(self.query_norm(query), rotation), rotated(self.key_norm(key), rotation), value

    def mixed(
        self, qkv: Tensor, rotation: Tensor, mask: Tensor | None, cache: Cache | None, layer: int, looped: bool = True
    ) -> Tensor:
        """All that lies between the two matrix products."""
        query, key, value = self.heads(qkv, rotation)
        if cache is None:
            key, value = key.transpose(1, 2), value.transpose(1, 2)
        else:
            key, value = cache.update(layer, torch.stack([key, value], dim=2))
            # Int8's rounded `rows` would blow a last bit up into another text. Compiled loops sum in one order
            # whatever the other rows; SDPA does not, but in fp64 no order changes a bit of fp32.
            if hasattr(self.out, "rows") and not torch.compiler.is_exporting():
                query, key, value = query.double(), key.double(), value.double()
        return attend(query.transpose(1, 2), key, value, mask, looped).to(qkv.dtype).transpose(1, 2).flatten(2)


class RMSNorm(nn.RMSNorm):
    """Keeps its input's type, so that bf16 activations stay bf16 beside fp32 weights."""

    def forward(self, x: Tensor) -> Tensor:
        return F.rms_norm(x, self.normalized_shape, self.weight.to(x.dtype), self.eps)


class FeedForward(nn.Module):
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.gate_up = nn.Linear(width, 2 * hidden, bias=False)
        self.out = nn.Linear(hidden, width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.out(gated(self.gate_up(x)))


def gated(gate_up: Tensor) -> Tensor:
    gate, up = gate_up.chunk(2, dim=-1)
    return F.silu(gate) * up


class Block(nn.Module):
    def __init__(self, shape: Architecture) -> None:
        super().__init__()
        self.attention_norm = RMSNorm(shape.width, shape.norm_eps)
        self.attention = Attention(shape)
        self.feed_forward_norm = RMSNorm(shape.width, shape.norm_eps)
        self.feed_forward = FeedForward(shape.width, shape.feed_forward)

    def forward(self, x: Tensor, rotation: Tensor, mask: Tensor | None, cache: Cache | None, layer: int) -> Tensor:
        x = x + self.attention(self.attention_norm(x), rotation, mask, cache, layer)
        return x + self.feed_forward(self.feed_forward_norm(x))


class TokenEmbedding(nn.Embedding):
    """Gives fp32, whatever type it is held in."""

    def forward(self, tokens: Tensor) -> Tensor:
        return super().forward(tokens).float()


class Transformer(nn.Module):
    rotations: Tensor

    def __init__(self, shape: Architecture) -> None:
        super().__init__()
        self.shape = shape
        self.embedding = TokenEmbedding(shape.vocab_size + 1, shape.width)
        self.blocks = nn.ModuleList(self.new_blocks())
        self.norm = RMSNorm(shape.width, shape.norm_eps)
        self.output = nn.Linear(shape.width, shape.vocab_size, bias=False)
        self.output_loss = OutputLoss()
        self.register_buffer("rotations", _rotations(shape), persistent=False)
        for name, weight in self.named_parameters():
            # Every block starts as the identity and the output as uniform, so no warm-up is wasted.
            if name.endswith(("out.weight", "output.weight")):
                nn.init.zeros_(weight)

    def new_blocks(self) -> Iterator[nn.Module]:
        return (Block(self.shape) for _ in range(self.shape.layers))

    def forward(
        self,
        tokens: Tensor,
        positions: Tensor | None = None,
        mask: Tensor | None = None,
        cache: Cache | None = None,
    ) -> Tensor:
        """Final hidden states [B, T, width] of tokens [B, T]; `output` turns them into logits.

        `positions` is [T] or [B, T], by default 0, 1, …; `mask` is as in `attend`.
        """
        rotation = self.rotations[: tokens.size(1)] if positions is None else self.rotations[positions]
        x = self.embedding(tokens)
        for layer, block in enumerate(self.blocks):
            # Without a cache every block gets equal arguments, and so shares one compiled graph.
            x = block(x, rotation, mask, cache, layer if cache else 0)
        return self.norm(x)

    def loss(self, hidden: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        """See `OutputLoss`."""
        return self.output_loss(hidden, self.output.weight, targets, weights)

    def new_cache_store(self, batch: int, capacity: int) -> Tensor:
        shape = self.shape
        return self.norm.weight.new_zeros(batch, shape.cache_layers, 2, shape.kv_heads, capacity, shape.head_width)


def _rotations(shape: Architecture) -> Tensor:
    """Cosines and sines [context, 2, head_width / 2] of the rotary position angles."""
    # On the CPU by name, since a model that is about to be loaded is made without storage.
    with torch.device("cpu"):
        frequencies, gain = 1 / shape.rope_theta ** (torch.arange(0, shape.head_width, 2) / shape.head_width), 1.0
        if scaling := shape.rope_scaling:
            frequencies, gain = torch.tensor(scaling.frequencies), scaling.gain
        angles = torch.outer(torch.arange(shape.context), frequencies)
    return gain * torch.stack([angles.cos(), angles.sin()], dim=1)


def rotated(x: Tensor, rotation: Tensor) -> Tensor:
    cos, sin = rotation.to(x.dtype).chunk(2, dim=-2)
    first, second = x.chunk(2, dim=-1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], dim=-1)
