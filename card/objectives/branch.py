"""CARD's branch recipe: a clean sequence, plus short side branches of masks that it teaches."""

import torch
from torch import Tensor

from card.models.attention import branch_layout
from card.models.config import Architecture
from card.models.transformer import Transformer
from card.objectives.task import Examples, Task
from card.settings import ObjectiveSettings

DEPTH_WEIGHTS = (1.0, 0.6, 0.4, 0.3)
DEPTH = len(DEPTH_WEIGHTS)


def branch_loss(model: Transformer, windows: Tensor, anchors: Tensor, weights: Tensor) -> Tensor:
    """The clean rows' next-token loss, plus each mask row's cross-entropy from the clean row at its position.

    `anchors` is [B, A], and `weights` [B, L + A·DEPTH] has the clean rows first.
    """
    clean, length = windows[:, :-1], windows.size(1) - 1
    mask_positions, visible = branch_layout(anchors, DEPTH, length)
    inputs = torch.cat([clean, torch.full_like(mask_positions, model.shape.mask_token)], dim=1)
    positions = torch.cat([torch.arange(length, device=clean.device).expand_as(clean), mask_positions], dim=1)
    text, masks = model(inputs, positions, visible[:, None]).split([length, mask_positions.size(1)], dim=1)
    teacher = text.detach().take_along_dim(mask_positions[..., None], dim=1)
    return model.loss(text, windows[:, 1:], weights[:, :length]) + model.loss(masks, teacher, weights[:, length:])


def task(settings: ObjectiveSettings, shape: Architecture) -> Task:
    by_depth = torch.tensor(DEPTH_WEIGHTS).repeat(settings.branches)
    clean = torch.full((shape.context,), 1 / shape.context)
    weights = torch.cat([clean, settings.branch_weight * by_depth / by_depth.sum()])

    def examples(windows: Tensor, generator: torch.Generator) -> Examples:
        anchors = torch.randint(shape.context - DEPTH, (len(windows), settings.branches), generator=generator)
        return windows, anchors, (weights / len(windows)).expand(len(windows), -1)

    return Task(examples, branch_loss)
