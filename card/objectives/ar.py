"""The autoregressive baseline: every next token, equally weighted."""

import torch
from torch import Tensor

from card.models.config import Architecture
from card.models.transformer import Transformer
from card.objectives.task import Examples, Task
from card.settings import ObjectiveSettings


def next_token_loss(model: Transformer, inputs: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """Σ w_n · CE_n, where the output at each position of `inputs` [B, L] predicts `targets` there."""
    return model.loss(model(inputs), targets, weights)


def task(settings: ObjectiveSettings, shape: Architecture) -> Task:
    def examples(windows: Tensor, generator: torch.Generator) -> Examples:
        targets = windows[:, 1:]
        return windows[:, :-1], targets, torch.full(targets.shape, 1 / targets.numel())

    return Task(examples, next_token_loss)
