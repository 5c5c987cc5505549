"""The workers of a run, and tensors that may be sharded among them."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor


class Team:
    """Outside a process group, this process is the only worker."""

    def __init__(self) -> None:
        self.joined = dist.is_initialized()
        self.rank, self.size = (dist.get_rank(), dist.get_world_size()) if self.joined else (0, 1)
        self.leads = self.rank == 0

    def summed(self, *values: float) -> list[float]:
        if not self.joined:
            return list(values)
        shared = torch.tensor(values, dtype=torch.float64)
        dist.all_reduce(shared)
        return shared.tolist()

    def meet(self) -> None:
        self.summed(0)


def is_sharded(tensor: Tensor) -> bool:
    # Asked this way, a run on one worker never imports DTensor, which takes a second.
    return hasattr(tensor, "device_mesh")


def own_part(tensor: Any) -> Tensor:
    return tensor.to_local() if is_sharded(tensor) else tensor


def whole(tensor: Any) -> Tensor:
    """Every worker must ask for it."""
    return tensor.full_tensor() if is_sharded(tensor) else tensor


def fill(tensor: Any, source: Tensor) -> None:
    """Copy this worker's part of the whole `source`."""
    if is_sharded(tensor):
        from torch.distributed.tensor import distribute_tensor

        source = distribute_tensor(source, tensor.device_mesh, tensor.placements, src_data_rank=None)
    own_part(tensor).copy_(own_part(source))
