"""Replays a decoding graph as one CUDA launch."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

_MOST_GRAPHS = 512


class CudaGraphs:
    """Stands in for `module`. A set of input shapes is captured when it is met a second time.

    The first `in_place` inputs are used where they lie; the others are copied in.
    """

    def __init__(self, module: nn.Module, in_place: int = 0) -> None:
        self.module, self.in_place = module, in_place
        self._pool = torch.cuda.graph_pool_handle()
        self._captured: dict[object, tuple[torch.cuda.CUDAGraph, list[Tensor], Sequence[Tensor]] | None] = {}

    def __call__(self, *inputs: Tensor) -> Sequence[Tensor]:
        fixed, moving = inputs[: self.in_place], inputs[self.in_place :]
        key = (*(tensor.shape for tensor in inputs), *(tensor.data_ptr() for tensor in fixed))
        if key not in self._captured:
            if len(self._captured) >= _MOST_GRAPHS:
                self._captured, self._pool = {}, torch.cuda.graph_pool_handle()
            self._captured[key] = None
            return self.module(*inputs)
        if (captured := self._captured[key]) is None:
            graph, buffers = torch.cuda.CUDAGraph(), [tensor.clone() for tensor in moving]
            # A server loads its next model in another thread meanwhile.
            with torch.cuda.graph(graph, pool=self._pool, capture_error_mode="thread_local"):
                captured = self._captured[key] = graph, buffers, self.module(*fixed, *buffers)
        graph, buffers, outputs = captured
        for buffer, tensor in zip(buffers, moving, strict=True):
            buffer.copy_(tensor)
        graph.replay()
        return [output.clone() for output in outputs]
