"""The likelihood bound of MDLM and BD3LM: the mean of −log q over the orders in which masks may be filled."""

import torch
import torch.nn.functional as F
from torch import Tensor

from card.models.denoising import denoised, in_blocks, mask_weights
from card.models.transformer import Transformer

_STRATA = 16


def bound_nats(model: Transformer, windows: Tensor, unknown: Tensor) -> Tensor:
    """An unbiased estimate [B, L], from one draw in each sixteenth of the noise levels. The text seeds the draws."""
    generator = torch.Generator().manual_seed(int(windows.sum()))
    blocks, nats = in_blocks(unknown.cpu(), model.shape.attention_block), torch.zeros_like(windows, dtype=torch.float32)
    for stratum in range(_STRATA):
        noise_level = (stratum + torch.rand(blocks.shape[:2], generator=generator).double()) / _STRATA
        weights = mask_weights(noise_level, torch.rand(blocks.shape, generator=generator), blocks)
        weights = weights.flatten(1)[:, : windows.size(1)].to(windows.device)
        hidden = denoised(model, windows.masked_fill(masked := weights > 0, model.shape.mask_token), windows)
        surprise = F.cross_entropy(model.output(hidden[masked]), windows[masked], reduction="none")
        nats[masked] += surprise * weights[masked] / _STRATA
    return nats
