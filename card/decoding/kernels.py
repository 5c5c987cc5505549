"""The fastest form of each decoding graph for one model on this machine."""

import sys
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from card import hardware
from card.decoding import graphs, native, stages
from card.decoding.cuda_graphs import CudaGraphs
from card.models.bundle import Bundle
from card.models.linear import SerialLinear, has_fbgemm
from card.models.precision import kernels_on, packed, resolved

# A small model's whole pass is one graph on one core, until a pass has enough rows to keep every core busy.
_NATIVE_BLOCK_WORK = 100_000_000
# By this many passes through a block, plain PyTorch has lost as much time as a build takes.
_BLOCK_PASSES_WORTH_A_BUILD = 160_000
# A wider head drafts sooner on every core, uncompiled.
_WIDEST_NATIVE_HEAD = 1024
# Attention in loops holds every score, so under int8 a prompt is read in pieces of this many tokens.
_INT8_PIECE = 128
# A span that ends within a vector would be summed in another order.
_INT8_SPAN_STEP = 16
# A CUDA graph holds fixed shapes, so spans are rounded up to keep the graphs few.
_CUDA_SPAN_STEP = 128


class Kernels:
    """With `compile` None, native code is used if it is cached, and built once the model has run for long.

    `model` is the bundle's transformer, packed. Nothing of the original is kept, so its file can be let go.
    """

    def __init__(self, bundle: Bundle, compile: bool | None = None, precision: str = "auto") -> None:
        self.shape, self.device = bundle.config.architecture, bundle.transformer.norm.weight.device
        self.precision, kernels = resolved(precision, bundle.transformer), kernels_on(self.device)
        self.model = packed(bundle.transformer, kernels[self.precision])
        self._int8, self._whole = self.precision == "int8", self.shape.small and self.precision == "fp16"
        self.longest_piece, self.span_step = (_INT8_PIECE, _INT8_SPAN_STEP) if self._int8 else (sys.maxsize, 1)
        self.span = lru_cache(maxsize=4096)(self._span)
        self.every_row = lru_cache(maxsize=1024)(self._every_row)

        self._eager_forward: native.Graph = graphs.Forward(self.model)
        self._graphs: dict[str, Any] = {"verify": graphs.Verify(), "sample": graphs.Sample()}
        if head := bundle.head:
            self._graphs["draft"] = graphs.Draft(
                packed(head, kernels[resolved("auto", head)]), head.borrowed(self.model)
            )
        self._native_rows, self._eager_passes = 0, 0
        may_compile = compile is not False and self.device.type == "cpu" and has_fbgemm()
        # Only a transformer can be compiled in stages.
        may_compile &= self._whole or not self.shape.encoder
        self._serial = self._serial_graphs(bundle) if may_compile else {}
        if self.device.type == "cuda":
            self._graphs = {name: CudaGraphs(module) for name, module in self._graphs.items()}
            self._eager_forward, self.span_step = CudaGraphs(graphs.Forward(self.model), in_place=1), _CUDA_SPAN_STEP
        elif may_compile and (compile or self._built):
            self.compile()

    @property
    def compiled(self) -> bool:
        return self._native_rows > 0

    @property
    def needs_build(self) -> bool:
        """Whether `compile` would run the compiler."""
        return bool(self._serial) and not self._built and hardware.can_compile()

    def compile(self) -> None:
        """Switch to native code, building it first if the cache lacks it."""
        if self.compiled or not self._serial:
            return
        if self.needs_build:
            native.ensure_built(self._builds.values())
        if not self._built:
            return
        bind = {name: build.load() for name, build in self._builds.items()}
        self._graphs |= {name: bind[name](module) for name, module in self._serial.items()}
        if "forward" in self._serial:
            self._native_rows = _NATIVE_BLOCK_WORK // self.shape.block_weights
        else:
            staged = stages.StagedTransformer(self.model, lambda name, stage: bind[name](stage))
            self._graphs["forward"], self._native_rows = graphs.Forward(staged), sys.maxsize

    def __getitem__(self, name: str) -> native.Graph:
        return self._graphs[name]

    def forward(self, store: Tensor, tokens: Tensor, starts: Tensor, latest: int, wanted: Tensor) -> Sequence[Tensor]:
        """See `graphs.Forward`. `latest` is the largest of `starts`."""
        batch, rows = tokens.shape
        inputs = store, tokens, starts, wanted, self.span(latest + rows, store.size(4))
        if batch * rows <= self._native_rows:
            return self._graphs["forward"](*inputs)
        self._eager_passes += 1
        if self._eager_passes == _BLOCK_PASSES_WORTH_A_BUILD // self.shape.layers:
            self.compile()
        return self._eager_forward(*inputs)

    def tensor(self, values: Any, dtype: Any = np.int64) -> Tensor:
        made = torch.from_numpy(np.array(values, dtype))
        return made.to(self.device, non_blocking=True) if self.device.type == "cuda" else made

    def _span(self, length: int, capacity: int) -> Tensor:
        length += -length % self.span_step
        return self._columns[: min(length, capacity)]

    @cached_property
    def _columns(self) -> Tensor:
        return torch.arange(self.shape.context + 1, dtype=torch.int32, device=self.device)

    def _every_row(self, batch: int, rows: int) -> Tensor:
        return torch.arange(rows, device=self.device).repeat(batch, 1)

    def _serial_graphs(self, bundle: Bundle) -> dict[str, Any]:
        """Those that are compiled whole, to run on one core."""
        serial = {name: self._graphs[name] for name in ("verify", "sample")}
        if self._whole:
            serial["forward"] = graphs.Forward(packed(bundle.transformer, SerialLinear))
        if (head := bundle.head) and self.shape.width <= _WIDEST_NATIVE_HEAD:
            lent = head.borrowed(bundle.transformer)
            borrowed = SerialLinear(lent.weight) if isinstance(lent, nn.Linear) else head.borrowed(self.model)
            serial["draft"] = graphs.Draft(packed(head, SerialLinear), borrowed)
        return serial

    @cached_property
    def _builds(self) -> dict[str, native.Build]:
        passes = ["forward"] if "forward" in self._serial else stages.graphs_for(self._int8)
        builds = [native.Build(name, self.shape, int8=self._int8) for name in passes]
        builds += [native.Build(name, self.shape.vocab_size) for name in ("verify", "sample")]
        if draft := self._serial.get("draft"):
            builds.append(native.Build("draft", draft.head.shape, self.model.embedding.weight.dtype))
        return {build.graph: build for build in builds}

    @property
    def _built(self) -> bool:
        return all(build.path.exists() for build in self._builds.values())
