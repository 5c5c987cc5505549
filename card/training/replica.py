"""A worker's replica of the model: compiled, recomputed, and joined to the others by DDP or FSDP."""

import copy
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint

from card.models.tracformer import Level
from card.models.transformer import Block, Transformer
from card.training.method import Method
from card.training.team import Team, whole

# A Tracformer's levels differ, and each has its own graph for each size of micro-batch.
_MOST_GRAPHS = 128


class _Loss(nn.Module):
    """DDP and FSDP synchronise what runs inside `forward`, so the whole loss is one."""

    def __init__(self, model: nn.Module, loss: Callable[..., Tensor]) -> None:
        super().__init__()
        self.model, self.loss = model, loss

    def forward(self, *rows: Tensor) -> Tensor:
        return self.loss(self.model, *rows)


class Replica:
    """`model` is a twin of the original, which stays as it is and shares its weights unless they are sharded."""

    def __init__(self, original: nn.Module, loss: Callable[..., Tensor], method: Method, team: Team) -> None:
        self.original, self.method, self.team = original, method, team
        tensors = *original.parameters(), *original.buffers()
        self.model = copy.deepcopy(original, {id(tensor): tensor for tensor in tensors})
        self._loss: nn.Module = _Loss(self.model, loss)
        if method.compiled:
            self._compile()
        if method.recompute:
            for block in self._all(Block):
                block.forward = partial(checkpoint, block.forward, use_reentrant=False, preserve_rng_state=False)
        if method.sharded:
            self._shard()
        elif team.joined:
            # Looking for unused weights keeps DDP from rearranging its sums, whose order decides the last bit.
            exact = method.device.type == "cpu" and team.size > 2
            self._loss = DistributedDataParallel(self._loss, gradient_as_bucket_view=True, find_unused_parameters=exact)

    def add_gradients(self, rows: list[Tensor], counts: bool, last: bool) -> Tensor:
        """Of one micro-batch; returns its part of the batch's loss. After the `last`, the workers' are joined."""
        waits = isinstance(self._loss, DistributedDataParallel) and not last
        method, loss_of = self.method, self._loss
        with loss_of.no_sync() if waits else nullcontext():  # type: ignore[operator]
            with torch.autocast(method.device.type, torch.bfloat16, enabled=method.dtype == torch.bfloat16):
                loss = loss_of(*rows) * counts
            # DDP and FSDP average over workers, where the parts must add up.
            (loss * self.team.size).backward()
        return loss.detach()

    @torch.no_grad()
    def publish(self) -> None:
        """Bring the original up to date."""
        if self.method.sharded:
            self.original.to(self.method.device)
            for weight, trained in zip(self.original.parameters(), self.model.parameters(), strict=True):
                weight.copy_(whole(trained))

    def _all(self, *kinds: type) -> list[Any]:
        return [module for module in self.model.modules() if isinstance(module, kinds)]

    def _compile(self) -> None:
        from torch._dynamo import config

        config.recompile_limit, config.optimize_ddp = _MOST_GRAPHS, False
        parts: list[Any] = [self._loss]
        if self.method.by_block and isinstance(self.model, Transformer):
            parts = [*self._all(Block, Level), self.model.norm, self.model.output_loss.piece]
            parts += [] if self.method.in_pieces else [self.model.output_loss]
        for part in parts:
            part.forward = torch.compile(part.forward, dynamic=False)

    def _shard(self) -> None:
        from torch.distributed.device_mesh import init_device_mesh
        from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

        mesh = init_device_mesh(self.method.device.type, (self.team.size,))
        policy = MixedPrecisionPolicy(self.method.dtype, torch.float32, cast_forward_inputs=False)
        for block in self._all(Block):
            fully_shard(block, mesh=mesh, mp_policy=policy)
        fully_shard(self._loss, mesh=mesh)
        self.original.cpu()
