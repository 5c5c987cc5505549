"""Tracformer's two losses, on the unknown tokens of random queries."""

import torch
import torch.nn.functional as F
from torch import Tensor

from card.data.queries import geometric_spans
from card.models.config import Architecture
from card.models.transformer import Transformer
from card.objectives.task import Examples, Task
from card.settings import ObjectiveSettings

_SPAN_MEANS = (3.0, 10.0, 50.0)
# Plain generation knows nothing of what follows.
_UNCONDITIONAL_SHARE = 0.25


def conditional_loss(model: Transformer, prefix: Tensor, known: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """Σ w_n · CE_n, where the prefix encoder reads `prefix` [B, L] and the suffix encoder `known` [B, L+1]."""
    return model.loss(model(prefix, known=known), targets, weights)


def task(settings: ObjectiveSettings, shape: Architecture) -> Task:
    def examples(windows: Tensor, generator: torch.Generator) -> Examples:
        batch, length = len(windows), windows.size(1) - 1
        mean = torch.tensor(_SPAN_MEANS)[torch.randint(len(_SPAN_MEANS), (batch,), generator=generator)]
        stratum = torch.randperm(batch, generator=generator) + torch.rand(batch, generator=generator)
        ratio = (stratum / batch / (1 - _UNCONDITIONAL_SHARE)).clamp(max=1)
        unknown = geometric_spans(mean, ratio, length, generator)
        known = windows.masked_fill(F.pad(unknown, (1, 0)), shape.mask_token)
        prefix = windows if settings.loss == "autoregressive" else known
        return prefix[:, :-1], known, windows[:, 1:], unknown / unknown.sum().clamp(min=1)

    return Task(examples, conditional_loss)
