"""Tracformer: a prefix and a suffix encoder with a scope for each level, and a decoder that only reads them.

As in a causal model, row p holds token p and predicts token p + 1. Its suffix begins at token p + 2.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from card.models.cache import Cache
from card.models.config import Architecture
from card.models.sparse_attention import Reach, attend_cached, attend_strided
from card.models.transformer import Block, FeedForward, RMSNorm, Transformer, rotated

# Only a power of two divides a level's distance evenly, so 9 keys are the most within the paper's 16.
_ENCODER_STEPS, _DECODER_KEYS = 8, 8
# A level's three layers of the cache.
_ENCODER, _PREFIX, _SUFFIX = range(3)


def encoder_reach(level: int) -> Reach:
    """From 0 to 2^(level − 1), which gives the features of `level` (from 1) a scope of 2^level tokens."""
    farthest = 2 ** (level - 1)
    steps = min(_ENCODER_STEPS, farthest)
    return Reach(farthest // steps, steps + 1)


def decoder_reach(level: int, context: int) -> Reach:
    """Features a scope apart, which cover the nearby text once."""
    return Reach(2**level, min(_DECODER_KEYS, -(-context // 2**level)))


class SparseBlock(Block):
    def __init__(self, shape: Architecture, reach: Reach) -> None:
        super().__init__(shape)
        self.reach = reach

    def forward(self, x: Tensor, rotation: Tensor, mask: Tensor | None, cache: Cache | None, layer: int) -> Tensor:
        query, *pair = self.attention.heads(self.attention.qkv(self.attention_norm(x)), rotation)
        if cache is None:
            mixed = attend_strided(query, torch.stack(pair, 2), None, self.reach)
        else:
            cache.update(layer, torch.stack(pair, 2))
            columns = cache.columns[..., None] - self.reach.distances(x.device)
            layers = torch.full((self.reach.keys,), layer, device=x.device)
            mixed = attend_cached(query, cache.store, layers, columns, columns >= 0, null=False)
        x = x + self.attention.out(mixed)
        return x + self.feed_forward(self.feed_forward_norm(x))


class Memory(nn.Module):
    """An encoder's features [B, T, width], as the decoder's keys and values [B, T, 2, G, D]."""

    def __init__(self, shape: Architecture) -> None:
        super().__init__()
        self.norm, self.key_norm = RMSNorm(shape.width, shape.norm_eps), RMSNorm(shape.head_width, shape.norm_eps)
        self.key_value = nn.Linear(shape.width, 2 * shape.kv_heads * shape.head_width, bias=False)
        self.layout = 2, shape.kv_heads, shape.head_width

    def forward(self, features: Tensor, rotation: Tensor) -> Tensor:
        key, value = self.key_value(self.norm(features)).unflatten(-1, self.layout).unbind(2)
        return torch.stack(torch.broadcast_tensors(rotated(self.key_norm(key), rotation), value), 2)


class Level(nn.Module):
    """A block of each encoder, and the decoder's block that reads them."""

    def __init__(self, shape: Architecture, level: int) -> None:
        super().__init__()
        self.shape, self.reach, self.first_layer = shape, decoder_reach(level, shape.context), 3 * (level - 1)
        self.prefix, self.suffix = (
            Block(shape) if shape.encoder == "dense" else SparseBlock(shape, encoder_reach(level)) for _ in range(2)
        )
        self.prefix_memory, self.suffix_memory = Memory(shape), Memory(shape)
        self.attention_norm, self.feed_forward_norm = (RMSNorm(shape.width, shape.norm_eps) for _ in range(2))
        self.query, self.out = (nn.Linear(shape.width, shape.width, bias=False) for _ in range(2))
        self.query_norm = RMSNorm(shape.head_width, shape.norm_eps)
        self.feed_forward = FeedForward(shape.width, shape.feed_forward)

    def forward(self, x: Tensor, rotation: Tensor, prefix: Tensor, suffix: Tensor | Cache) -> Tensor:
        """The decoder's step. `prefix` holds features, and `suffix` keys and values, or the cache that has them."""
        query = self.query(self.attention_norm(x)).unflatten(-1, (self.shape.heads, -1))
        query, earlier = rotated(self.query_norm(query), rotation), self.prefix_memory(prefix, rotation)
        if isinstance(suffix, Cache):
            suffix.update(self.first_layer + _PREFIX, earlier)
            distances = self.reach.distances(x.device)
            columns = suffix.columns[..., None] + torch.cat([-distances, distances])
            layers = self.first_layer + _PREFIX + torch.arange(2 * self.reach.keys, device=x.device) // self.reach.keys
            within = (columns >= 0) & (columns < self.shape.context)
            mixed = attend_cached(query, suffix.store, layers, columns, within, null=True)
        else:
            mixed = attend_strided(query, earlier, suffix, self.reach)
        x = x + self.out(mixed)
        return x + self.feed_forward(self.feed_forward_norm(x))


class Tracformer(Transformer):
    """Text past the end of what is given counts as unknown, up to the context, so its length changes nothing."""

    blocks: Any

    def new_blocks(self) -> Iterator[nn.Module]:
        return (Level(self.shape, level) for level in range(1, self.shape.layers + 1))

    def forward(
        self,
        tokens: Tensor,
        positions: Tensor | None = None,
        mask: Tensor | None = None,
        cache: Cache | None = None,
        known: Tensor | None = None,
    ) -> Tensor:
        """`known` [B, any length] is the text from its first token on, with MASK wherever it is not given.

        A cache must have taken that in through `remember`.
        """
        rows = tokens.size(1)
        tokens = tokens if cache else self._padded(tokens)
        rotation = self.rotations if positions is None else self.rotations[positions]
        prefixes = self.encoded("prefix", tokens, rotation, mask, cache)
        suffixes = [cache] * len(prefixes) if cache else self._suffixes(known, len(tokens))
        x = self.embedding(torch.full_like(tokens, self.shape.mask_token))
        for level, prefix, suffix in reversed(list(zip(self.blocks, prefixes, suffixes, strict=True))):
            x = level(x, rotation, prefix, suffix)
        return self.norm(x[:, :rows])

    def encoded(
        self, side: str, tokens: Tensor, rotation: Tensor, mask: Tensor | None = None, cache: Cache | None = None
    ) -> list[Tensor]:
        """Each level's features. Both encoders look back, so the suffix's gets its tokens reversed."""
        features = [self.embedding(tokens)]
        for level in self.blocks:
            features.append(getattr(level, side)(features[-1], rotation, mask, cache, level.first_layer + _ENCODER))
        return features[1:]

    def remember(self, store: Tensor, known: Tensor | None) -> None:
        for level, pairs in zip(self.blocks, self._suffixes(known, len(store)), strict=True):
            store[:, level.first_layer + _SUFFIX, :, :, : self.shape.context] = pairs.permute(0, 2, 3, 1, 4)

    def _suffixes(self, known: Tensor | None, batch: int) -> list[Any]:
        # Where nothing is known every position has the same features, so one stands for all.
        unknown = torch.full((1, 1), self.shape.mask_token, device=self.rotations.device)
        tokens = unknown if known is None else self._padded(known[:, 2:]).flip(1)
        features = self.encoded("suffix", tokens, self.rotations[: tokens.size(1)])
        return [
            level.suffix_memory(each.flip(1), self.rotations).expand(batch, -1, -1, -1, -1)
            for level, each in zip(self.blocks, features, strict=True)
        ]

    def _padded(self, tokens: Tensor) -> Tensor:
        return nn.functional.pad(tokens, (0, self.shape.context - tokens.size(1)), value=self.shape.mask_token)


def network_of(shape: Architecture) -> Transformer:
    return Tracformer(shape) if shape.encoder else Transformer(shape)
