"""What the training loop needs from an objective."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

Examples = tuple[Tensor, ...]


@dataclass(frozen=True)
class Task:
    """A loss, in two halves.

    `examples(windows [B, L+1], generator)` draws everything random for the whole batch. Each of its tensors has one
    row for each window, which depends on no other window's tokens, so that workers can share the rows out.
    `loss(model, *rows)` sums over the rows it is given; the sum over all rows is the batch's loss.
    A task whose windows are dear to prepare asks for each `echoes` times.
    """

    examples: Callable[[Tensor, torch.Generator], Examples]
    loss: Callable[..., Tensor]
    echoes: int = 1
