"""One optimizer step, on one worker or on several."""

from collections.abc import Callable

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from card.data.batches import Batches
from card.objectives.task import Task


class _Loss(nn.Module):
    """DDP synchronises what runs inside `forward`, so the whole loss is one."""

    def __init__(self, model: nn.Module, loss: Callable[..., Tensor]) -> None:
        super().__init__()
        self.model, self.loss = model, loss

    def forward(self, *rows: Tensor) -> Tensor:
        return self.loss(self.model, *rows)


class Gradients:
    """Called with a step's number, leaves that step's gradients on the model and returns its loss.

    Every worker draws the whole batch and takes its own rows, so their number does not change the result.
    """

    def __init__(self, model: nn.Module, task: Task, batches: Batches, dtype: torch.dtype, compiled: bool) -> None:
        self.task, self.batches, self.dtype = task, batches, dtype
        self.device = next(model.parameters()).device
        self.rank, self.workers = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
        loss = _Loss(model, task.loss)
        shared = DistributedDataParallel(loss, gradient_as_bucket_view=True) if self.workers > 1 else loss
        self._loss = torch.compile(shared, dynamic=False) if compiled else shared

    def __call__(self, step: int) -> Tensor:
        seed = np.random.SeedSequence(self.batches.seed, spawn_key=[step]).generate_state(1)
        examples = self.task.examples(self.batches[step], torch.Generator().manual_seed(int(seed[0])))
        rows = [whole[self.rank :: self.workers].contiguous().to(self.device, non_blocking=True) for whole in examples]
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.dtype == torch.bfloat16):
            # DDP averages over workers, where the shares must add up.
            loss = self._loss(*rows) * self.workers
        loss.backward()
        return loss.detach()

    def agreed(self, seconds: float) -> float:
        """The first worker's clock, so that all draw the same conclusion from it."""
        if self.workers == 1:
            return seconds
        shared = torch.tensor(seconds, dtype=torch.float64, device=self.device)
        dist.broadcast(shared, src=0)
        return shared.item()
