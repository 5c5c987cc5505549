"""CARD as published: predict each clean token from the corrupted tokens before it."""

from functools import lru_cache

import torch
from torch import Tensor

from card.models.config import Architecture
from card.objectives.ar import next_token_loss
from card.objectives.task import Examples, Task
from card.settings import ObjectiveSettings


def soft_tail_mask(noise_level: Tensor, priority: Tensor, tail_factor: float) -> Tensor:
    """m [B, L]: N = max(1, ⌊L·t⌋) masks among the last W = min(L, ⌊λ·N⌋) positions.

    `noise_level` [B] is t. The N positions of lowest `priority` [B, L] are chosen, so uniform
    priorities choose uniformly.
    """
    length = priority.size(1)
    count = (length * noise_level.double()).floor().clamp(min=1)[:, None]
    window = (tail_factor * count).floor().clamp(max=length)
    position = torch.arange(length)
    order = priority.masked_fill(position < length - window, torch.inf).argsort(dim=1)
    return torch.empty_like(priority, dtype=torch.bool).scatter_(1, order, position < count)


def context_weights(masked: Tensor, decay: float, smoothing: float) -> Tensor:
    """w [B, L] of the prediction made at each position, that is, of the token after it.

    C_i = m_i · (1 + m_{i−1});  S_n = Σ_{i<n} C_i · (1 − p)^(n−1−i);  w_n = 1 / (β + S_n).
    """
    cost = masked.float()
    cost[:, 1:] *= 1 + masked[:, :-1]
    return 1 / (smoothing + cost @ _fading(masked.size(1), decay))


@lru_cache(maxsize=4)
def _fading(length: int, decay: float) -> Tensor:
    """(1 − p)^(j − i) at [i, j] for j ≥ i."""
    distance = torch.arange(length) - torch.arange(length)[:, None]
    fading = ((1 - decay) ** distance.clamp(min=0)).triu()
    # Subnormal numbers slow a matrix product down many times over.
    return fading.masked_fill(fading < 1e-20, 0)


def task(settings: ObjectiveSettings, shape: Architecture) -> Task:
    def examples(windows: Tensor, generator: torch.Generator) -> Examples:
        clean = windows[:, :-1]
        noise_level = torch.rand(len(clean), generator=generator)
        masked = soft_tail_mask(noise_level, torch.rand(clean.shape, generator=generator), settings.tail_factor)
        weights = context_weights(masked, settings.decay, settings.smoothing)
        return clean.masked_fill(masked, shape.mask_token), windows[:, 1:], weights / weights.sum()

    return Task(examples, next_token_loss)
