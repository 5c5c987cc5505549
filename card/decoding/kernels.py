"""The fastest form of each decoding graph for one model on this machine."""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from card import hardware
from card.decoding import graphs, native
from card.decoding.cuda_graphs import CudaGraphs
from card.models.bundle import Bundle
from card.models.linear import SerialLinear, packable, packed

# Native code runs its matrix products on one core. It wins while a block has few weights, and
# until a pass has enough rows to keep every core busy.
_NATIVE_BLOCK_WEIGHTS, _NATIVE_BLOCK_WORK = 3_000_000, 100_000_000
# By this many passes, plain PyTorch has lost as much time as a build takes.
_PASSES_WORTH_A_BUILD = 40_000
# A CUDA graph holds fixed shapes, so spans are rounded up to keep the graphs few.
_CUDA_SPAN_STEP = 128


class Kernels:
    """With `compile` None, native code is used if it is cached, and built once the model has run for long."""

    def __init__(self, bundle: Bundle, compile: bool | None = None) -> None:
        self.bundle, self.shape = bundle, bundle.config.architecture
        self.device = bundle.transformer.norm.weight.device
        self.model = packed(bundle.transformer)
        self._modules = self._graph_modules(self.model, bundle.head and packed(bundle.head))
        self._graphs: dict[str, native.Graph] = dict(self._modules)
        self._eager_forward: native.Graph = self._modules["forward"]
        self._native_rows, self._eager_passes = 0, 0
        self._may_compile = compile is not False and self._native_pays()
        self.span = lru_cache(maxsize=4096)(self._span)
        self.every_row = lru_cache(maxsize=1024)(self._every_row)
        if self.device.type == "cuda":
            self._graphs = {name: CudaGraphs(module, name == "forward") for name, module in self._modules.items()}
            self._eager_forward = self._graphs["forward"]
        elif self._may_compile and (compile or all(build.path.exists() for build in self._builds.values())):
            self.compile()

    @property
    def compiled(self) -> bool:
        return self._native_rows > 0

    def compile(self) -> None:
        """Switch to native code where that pays, building it first if the cache lacks it."""
        if self.compiled or not self._may_compile:
            return
        if hardware.can_compile():
            native.ensure_built(self._builds.values())
        if not all(build.path.exists() for build in self._builds.values()):
            return
        head = self.bundle.head and packed(self.bundle.head, SerialLinear)
        modules = self._graph_modules(packed(self.bundle.transformer, SerialLinear), head)
        self._graphs = {name: build.bind(modules[name]) for name, build in self._builds.items()}
        self._native_rows = _NATIVE_BLOCK_WORK // self.shape.block_weights

    def __getitem__(self, name: str) -> native.Graph:
        return self._graphs[name]

    def forward(self, store: Tensor, tokens: Tensor, starts: Tensor, latest: int, wanted: Tensor) -> Sequence[Tensor]:
        """See `graphs.Forward`. `latest` is the largest of `starts`."""
        batch, rows = tokens.shape
        inputs = store, tokens, starts, wanted, self.span(latest + rows, store.size(4))
        if batch * rows <= self._native_rows:
            return self._graphs["forward"](*inputs)
        self._eager_passes += 1
        if self._eager_passes == _PASSES_WORTH_A_BUILD:
            self.compile()
        return self._eager_forward(*inputs)

    def tensor(self, values: Any, dtype: Any = np.int64) -> Tensor:
        made = torch.from_numpy(np.array(values, dtype))
        return made.to(self.device, non_blocking=True) if self.device.type == "cuda" else made

    def _span(self, length: int, capacity: int) -> Tensor:
        if self.device.type == "cuda":
            length += -length % _CUDA_SPAN_STEP
        return self._columns[: min(length, capacity)]

    @cached_property
    def _columns(self) -> Tensor:
        return torch.arange(self.shape.context + 1, dtype=torch.int32, device=self.device)

    def _every_row(self, batch: int, rows: int) -> Tensor:
        return torch.arange(rows, device=self.device).repeat(batch, 1)

    def _native_pays(self) -> bool:
        parts = [self.bundle.transformer, *([self.bundle.head] if self.bundle.head else [])]
        return self.shape.block_weights <= _NATIVE_BLOCK_WEIGHTS and all(map(packable, parts))

    @cached_property
    def _builds(self) -> dict[str, native.Build]:
        shapes = {"forward": self.shape, "draft": self.bundle.config.draft_head}
        return {name: native.Build(name, shapes.get(name) or self.shape.vocab_size) for name in self._modules}

    @staticmethod
    def _graph_modules(model: Any, head: Any) -> dict[str, nn.Module]:
        modules = {"forward": graphs.Forward(model), "verify": graphs.Verify(), "sample": graphs.Sample()}
        return modules | ({"draft": graphs.Draft(head, model.output)} if head else {})
