"""The transformer as a denoiser, for MDLM and BD3LM: the output at a mask predicts the token under it."""

import torch
import torch.nn.functional as F
from torch import Tensor

from card.models.transformer import Transformer


def denoised(model: Transformer, noisy: Tensor, clean: Tensor) -> Tensor:
    """Hidden states of `noisy` [B, L], where each block sees itself and the `clean` blocks before it."""
    length, size = noisy.size(1), model.shape.attention_block
    if size >= length:
        return model(noisy, mask=torch.ones((), dtype=torch.bool, device=noisy.device))
    position = torch.arange(length, device=noisy.device)
    # No block comes after the last, so its clean copy is left out.
    earlier = (length - 1) // size * size
    positions = torch.cat([position[:earlier], position])
    block, is_clean = positions // size, torch.arange(earlier + length, device=noisy.device) < earlier
    visible = ((block == block[:, None]) & (is_clean == is_clean[:, None])) | (is_clean & (block < block[:, None]))
    return model(torch.cat([clean[:, :earlier], noisy], 1), positions, visible)[:, earlier:]


def in_blocks(values: Tensor, size: int) -> Tensor:
    """[B, L] as [B, blocks, size], padded with zeros."""
    size = min(size, values.size(1))
    return F.pad(values, (0, -values.size(1) % size)).unflatten(1, (-1, size))


def mask_weights(noise_level: Tensor, priority: Tensor, unknown: Tensor) -> Tensor:
    """n / k at each mask and 0 elsewhere, for k = ⌊n·t⌋ + 1 masks among a block's n `unknown` [..., size] tokens.

    `noise_level` [...] is t, and the tokens of lowest `priority` are masked. Over uniform t and priorities,
    Σ weight · CE has the mean of (1 / t) Σ CE over masks drawn with probability t, with less variance.
    """
    slots = unknown.sum(-1, keepdim=True)
    masks = (noise_level[..., None].double() * slots).floor() + 1
    rank = priority.masked_fill(~unknown, torch.inf).argsort(-1).argsort(-1)
    return (slots / masks).float() * (unknown & (rank < masks))
