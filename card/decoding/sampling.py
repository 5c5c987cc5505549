"""Sampling and verification, as pure functions of logits, settings and positions.

There is no random state: noise is a hash of (seed, position, token). So a request's text depends
neither on its neighbours in the batch nor on how many tokens each pass made.
"""

import hashlib
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

_LOW_32 = 0xFFFFFFFF
# Independent streams of noise at one position.
_DRAW, _RESIDUAL, _ACCEPT = range(3)


class Sampling(NamedTuple):
    """One entry for each sequence. `coupled` marks those whose text must depend on the seed alone."""

    temperature: Tensor
    seed: Tensor
    coupled: Tensor


def scrambled(seed: int) -> int:
    """The 63 bits that `Sampling.seed` needs: unrelated for neighbouring seeds."""
    return int.from_bytes(hashlib.blake2b(str(seed).encode(), digest_size=8).digest()) >> 1


def _mix(x: Tensor) -> Tensor:
    """A bijection of int32 with full avalanche. Products wrap; the masks make the shifts unsigned."""
    x = (x ^ (x >> 16 & 0xFFFF)) * 0x21F0AAAD
    x = (x ^ (x >> 15 & 0x1FFFF)) * 0x735A2D97
    return x ^ (x >> 15 & 0x1FFFF)


def _key(seed: Tensor, positions: Tensor, stream: Tensor | int) -> Tensor:
    """32 random bits for each of `positions` [B, R]. Each nested `_mix` would make compiling eight times slower."""
    offset, stride = (seed & _LOW_32)[:, None], (seed >> 31 | 1)[:, None]
    return _mix(((3 * positions + stream) * stride + offset).int())


def _uniform(bits: Tensor) -> Tensor:
    """In (0, 1), and finest near 0."""
    return ((bits & 0x7FFFFFFF).float() + 0.5) * ((1 - 2**-23) / 2**31)


def _race(weights: Tensor, key: Tensor, temperature: Tensor) -> Tensor:
    """Draw in proportion to `weights` [B, R, V], as argmax(log w + g) for Gumbel g, written as argmax(w / e).

    A group of tokens is drawn first, and then one of its members, which takes noise for 2√V numbers and not V.
    """
    size, noisy = weights.size(-1), temperature[:, None, None] > 0
    groups = 2 ** (size.bit_length() // 2)
    table = F.pad(weights, (0, -size % groups)).unflatten(-1, (-1, groups))

    def winner(shares: Tensor, first_lane: int) -> Tensor:
        lane = torch.arange(first_lane, first_lane + shares.size(-1), dtype=torch.int32, device=shares.device)
        exponential = -torch.log1p(-_uniform(_mix((lane ^ lane >> 3) * 0x3C6EF35F ^ key[..., None])))
        return (shares / torch.where(noisy, exponential, 1.0)).argmax(-1)

    group = winner(torch.where(noisy, table.sum(-2), table.amax(-2)), 0)
    members = table.gather(-1, group[..., None, None].expand(-1, -1, table.size(-2), 1))[..., 0]
    return winner(members, groups) * groups + group


def probabilities(logits: Tensor, temperature: Tensor) -> Tensor:
    """Of `logits` [B, R, V]. A greedy row is left at temperature 1; its draws take no noise."""
    scale = 1 / torch.where(temperature > 0, temperature.clamp(min=1e-6), 1.0)
    return (logits * scale[:, None, None]).softmax(-1)


def truncate(logits: Tensor, temperature: Tensor, top_k: Tensor, top_p: Tensor) -> Tensor:
    """`logits` with −∞ outside the `top_k` likeliest tokens, then outside the fewest that reach `top_p`."""
    # NumPy's vectorised sort is some twenty times faster than PyTorch's on a CPU.
    ranked = -(torch.from_numpy(np.sort(-logits.numpy())) if logits.is_cpu else (-logits).sort().values)
    rank = torch.arange(logits.size(-1), device=logits.device)
    outside = rank >= top_k[:, None, None]
    shares = probabilities(ranked.masked_fill(outside, -torch.inf), temperature)
    outside = outside | ((shares.cumsum(-1) - shares >= top_p[:, None, None]) & (rank > 0))
    least = ranked.masked_fill(outside, torch.inf).amin(-1, keepdim=True)
    return logits.masked_fill(logits < least, -torch.inf)


def draw(shares: Tensor, positions: Tensor, sampling: Sampling) -> Tensor:
    """The tokens [B, R] at `positions`, from their probabilities [B, R, V]."""
    return _race(shares, _key(sampling.seed, positions, _DRAW), sampling.temperature)


def verify(p: Tensor, drafts: Tensor, q: Tensor, positions: Tensor, sampling: Sampling) -> tuple[Tensor, Tensor]:
    """How many drafts [B, 1] stand, and the model's own token [B, 1] after them.

    `p` [B, k+1, V] is the model's distribution at `positions`. `drafts` [B, k] were drawn from `q`
    [B, k, V]. A coupled row accepts a draft that equals what `draw` would give. Any other accepts x
    with probability min(1, p(x)/q(x)), and on rejection draws from max(0, p − q).
    """
    coupled, length = sampling.coupled[:, None], drafts.size(1)
    row = torch.arange(length + 1, device=p.device)
    proposed = q[:, row.clamp(max=length - 1)] * (~coupled & (row < length))[..., None]
    # Where p and q agree to the last bit the residual is empty; the trace of p keeps the draw within p.
    residual = (p - proposed).relu() + 1e-20 * p
    own = _race(residual, _key(sampling.seed, positions, torch.where(coupled, _DRAW, _RESIDUAL)), sampling.temperature)
    chance = _uniform(_key(sampling.seed, positions[:, :length], _ACCEPT))
    likely = chance * q.gather(-1, drafts[..., None])[..., 0] < p[:, :length].gather(-1, drafts[..., None])[..., 0]
    stands = torch.where(coupled, own[:, :length] == drafts, likely)
    accepted = torch.where(stands, length, row[:length]).amin(1, keepdim=True)
    return accepted, own.gather(1, accepted)
