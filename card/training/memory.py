"""The memory that a training step holds between its forward and its backward pass."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from card.models.config import Architecture
from card.models.tracformer import network_of
from card.objectives import OBJECTIVES
from card.settings import Settings


def saved_bytes(forward: Callable[[], object]) -> int:
    """What autograd keeps of a call, weights included."""
    saved: dict[int, Tensor] = {}

    def keep(tensor: Tensor) -> None:
        saved[tensor.untyped_storage().data_ptr()] = tensor

    with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(keep, lambda _: torch.empty(0)):
        forward()
    return sum(tensor.untyped_storage().nbytes() for tensor in saved.values())


def activation_bytes(settings: Settings, shape: Architecture, device: torch.device) -> int:
    """Of the whole batch, uncompiled and in fp32. Counted on one and two windows, since each more adds as much."""
    model, task = network_of(shape).to(device), OBJECTIVES[settings.objective.name].task(settings.objective, shape)

    def of_windows(count: int) -> int:
        examples = task.examples(torch.zeros(count, shape.context + 1).long(), torch.Generator().manual_seed(0))
        return saved_bytes(partial(task.loss, model, *(each.to(device) for each in examples)))

    return settings.train.batch_size * (of_windows(2) - of_windows(1))
