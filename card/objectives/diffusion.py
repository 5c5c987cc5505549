"""Masked diffusion in blocks, which is BD3LM. With one block for the whole window it is MDLM."""

import torch
from torch import Tensor

from card.models.config import Architecture
from card.models.denoising import denoised, in_blocks, mask_weights
from card.models.transformer import Transformer
from card.objectives.task import Examples, Task
from card.settings import ObjectiveSettings


def denoising_loss(model: Transformer, clean: Tensor, weights: Tensor) -> Tensor:
    """Σ w_n · CE_n, where `clean` [B, L] is masked wherever its weight is above 0."""
    return model.loss(denoised(model, clean.masked_fill(weights > 0, model.shape.mask_token), clean), clean, weights)


def task(settings: ObjectiveSettings, shape: Architecture) -> Task:
    def examples(windows: Tensor, generator: torch.Generator) -> Examples:
        clean = windows[:, :-1]
        unknown = in_blocks(torch.ones_like(clean, dtype=torch.bool), shape.attention_block)
        # The blocks of a batch share out the noise levels evenly, which steadies the gradient.
        blocks = unknown.shape[:2]
        stratum = torch.randperm(blocks.numel(), generator=generator).view(blocks)
        noise_level = (stratum + torch.rand(blocks, generator=generator).double()) / blocks.numel()
        weights = mask_weights(noise_level, torch.rand(unknown.shape, generator=generator), unknown)
        return clean, weights.flatten(1)[:, : clean.size(1)] / clean.numel()

    return Task(examples, denoising_loss)
