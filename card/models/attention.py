"""Attention kernels, and the masks that go with them."""

import torch
import torch.nn.functional as F
from torch import Tensor

# Past this many keys the score matrix falls out of the CPU's cache, and the tiled kernel wins.
_LONGEST_EXPLICIT = 1024


def attend(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, looped: bool = False) -> Tensor:
    """Attention of query [B, H, T, D] over key and value [B, G, S, D].

    `mask` [..., R, S] is True where a row may look. It covers the last R rows; the rows before
    them, or all rows without a mask, are causal, which keeps them on the flash kernel.
    A mask without dimensions lets every row see everything. `looped` asks the native decoder for plain loops.
    """
    if torch.compiler.is_exporting() and mask is not None:
        return (_looped if looped else _folded)(query, key, value, mask)
    if mask is None or not mask.ndim or not (causal_rows := query.size(2) - mask.size(-2)):
        return _kernel(query, key, value, mask)
    causal = _kernel(query[:, :, :causal_rows], key[:, :, :causal_rows], value[:, :, :causal_rows], None)
    return torch.cat([causal, _kernel(query[:, :, causal_rows:], key, value, mask)], dim=2)


def _kernel(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> Tensor:
    grouped = query.size(1) != key.size(1)
    if query.is_cpu and value.dtype == torch.bfloat16 and not grouped and key.size(2) <= _LONGEST_EXPLICIT:
        return _explicit(query, key, value, mask)
    listed = mask if mask is not None and mask.ndim else None
    return F.scaled_dot_product_attention(query, key, value, listed, is_causal=mask is None, enable_gqa=grouped)


def _explicit(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> Tensor:
    """On a CPU in bf16, two matrix products and their gradients are three times faster than SDPA."""
    if mask is None:
        mask = torch.ones(query.size(2), key.size(2), dtype=torch.bool).tril()
    bias = torch.where(mask, 0.0, -torch.inf).to(value.dtype)
    scores = (query * query.size(-1) ** -0.5) @ key.transpose(-1, -2) + bias
    return scores.softmax(-1) @ value


def _folded(query: Tensor, key: Tensor, value: Tensor, mask: Tensor) -> Tensor:
    """The heads of a group become rows of one head, so that their keys and values are read once."""
    group = query.size(1) // key.size(1)
    rows = query.unflatten(1, (-1, group)).flatten(2, 3)
    mixed = F.scaled_dot_product_attention(rows, key, value, mask.repeat(1, 1, group, 1))
    return mixed.unflatten(2, (group, -1)).flatten(1, 2)


def _looped(query: Tensor, key: Tensor, value: Tensor, mask: Tensor) -> Tensor:
    """For the native decoder. Products and sums compile to plain loops, which beat SDPA on a few rows."""
    scores = (query.unflatten(1, (key.size(1), -1))[..., None, :] * key[:, :, None, None]).sum(-1)
    scores = (scores * query.size(-1) ** -0.5).where(mask[:, None], -torch.inf)
    weights = (scores - scores.amax(-1, keepdim=True)).exp()[..., None]
    # Four sums in one loop do not wait for each other, as the terms of one sum must.
    sums = [(weights * part).sum(-2) for part in value[:, :, None, None].chunk(4, dim=-1)]
    return (torch.cat(sums, dim=-1) / weights.sum(-2)).flatten(1, 2)


def branch_layout(anchors: Tensor, depth: int, length: int) -> tuple[Tensor, Tensor]:
    """Positions [..., A·depth] and mask [..., A·depth, length + A·depth] of branches at `anchors` [..., A].

    A branch takes the `depth` positions after its anchor in a clean sequence of `length`. It sees
    the clean text up to and including the anchor, and itself causally.
    """
    row = torch.arange(anchors.size(-1) * depth, device=anchors.device)
    branch = row // depth
    anchor = anchors[..., branch]
    sees_clean = torch.arange(length, device=anchors.device) <= anchor[..., None]
    sees_own = (branch == branch[:, None]) & (row <= row[:, None])
    return anchor + 1 + row % depth, torch.cat([sees_clean, sees_own.expand(*anchor.shape, -1)], dim=-1)
