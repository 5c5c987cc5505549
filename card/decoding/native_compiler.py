"""Compiles decoding graphs with AOTInductor. `native.py` runs it, with their `Build`s on standard input."""

import gc
import pickle
import sys
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn

from card.decoding import graphs, stages
from card.decoding.native import Build, weights_of
from card.models.config import Architecture, HeadShape
from card.models.draft_head import head_of
from card.models.linear import HalfLinear, Int8Linear, SerialLinear
from card.models.precision import packed
from card.models.tracformer import network_of
from card.models.transformer import Block, TokenEmbedding
from card.records import staged

# Sizes that stand for any size. They differ, so that the tracer does not take two of them to be equal.
_BATCH, _ROWS, _WANTED, _SPAN, _CAPACITY, _WIDTH = 3, 6, 4, 37, 65, 48
# At these sizes, waking a second thread costs more than it saves.
_OPTIONS = {
    "cpp.threads": 1,
    "cpp.enable_floating_point_contract_flag": "fast",
    "aot_inductor.enable_line_tables": False,
}
# A larger model's attention is worth every core. The number only tells the compiler how finely to split its loops.
_THREADED = {"cpp.threads": 16, "cpp.dynamic_threads": True}
_Input = tuple[Tensor, Sequence[int]]


def _integers(*size: int, dtype: torch.dtype = torch.int64) -> _Input:
    return torch.zeros(size, dtype=dtype), [axis for axis, length in enumerate(size) if length > 1]


def _stage_example(build: Build, shape: Architecture) -> tuple[nn.Module, list[_Input]]:
    def floats(*size: int) -> _Input:
        return torch.zeros(_BATCH, _ROWS, *size), [0, 1]

    block = packed(Block(shape), Int8Linear if build.int8 else HalfLinear)
    module, scale = (
        next(each for name, each, _ in stages.stages_of(block, build.graph == "attend") if name == build.graph),
        [floats(1)],
    )
    inputs = [floats(shape.width), floats(shape.width)] if build.graph == "enter" else [floats(2 * shape.feed_forward)]
    if build.graph.startswith("attend"):
        store = torch.zeros(_BATCH, shape.layers, 2, shape.kv_heads, _CAPACITY, shape.head_width), [0, 4]
        mask = torch.ones(_BATCH, 1, _ROWS, _SPAN, dtype=torch.bool), [0, 2, 3]
        layer = torch.zeros(stages.FIRST_LAYER + shape.layers - 1), [0] * (shape.layers > 1)
        qkv = floats((shape.heads + 2 * shape.kv_heads) * shape.head_width)
        inputs = [store, _integers(_BATCH, _ROWS), floats(2, shape.head_width // 2), mask, layer, qkv]
    return module, inputs + scale * build.int8


def _example(build: Build) -> tuple[nn.Module, list[_Input]]:
    """The graph's module, and its inputs, each with the axes whose size varies."""
    shape = build.shape
    sampling = [(torch.ones(_BATCH), [0]), _integers(_BATCH), (torch.ones(_BATCH, dtype=torch.bool), [0])]
    if isinstance(shape, Architecture):
        if build.graph != "forward":
            return _stage_example(build, shape)
        model = network_of(shape)
        store = model.new_cache_store(_BATCH, _CAPACITY), [0, 4]
        span = _integers(_SPAN, dtype=torch.int32)
        inputs = [store, _integers(_BATCH, _ROWS), _integers(_BATCH, 1), _integers(_BATCH, _WANTED), span]
        return packed(graphs.Forward(model), SerialLinear), inputs
    if isinstance(shape, HeadShape):
        head = head_of(shape)
        lender = SimpleNamespace(
            output=nn.Linear(shape.width, shape.vocab_size, bias=False) if not shape.shortlist else None,
            embedding=TokenEmbedding(shape.vocab_size + 1, shape.width, dtype=build.embedding),
        )
        state, text = (torch.zeros(_BATCH, 1, shape.width), [0]), _integers(_BATCH, _CAPACITY, dtype=torch.int32)
        q = torch.ones(_BATCH, _ROWS, shape.vocab_size), [0, 1]
        inputs = [state, text, _integers(_BATCH, _ROWS), q, _integers(_BATCH, 1), *sampling]
        return packed(graphs.Draft(head, head.borrowed(lender)), SerialLinear), inputs
    scores = [(torch.zeros(_BATCH, _ROWS, shape), [0, 1]), _integers(_BATCH, _ROWS)]
    if build.graph == "sample":
        return graphs.Sample(), [*scores, *sampling]
    hidden, q = (torch.zeros(_BATCH, _ROWS, _WIDTH), [0, 1, 2]), (torch.ones(_BATCH, _ROWS, shape), [0, 1])
    return graphs.Verify(), [*scores, hidden, _integers(_BATCH, _ROWS), q, *sampling]


def compile_graph(build: Build) -> None:
    module, inputs = _example(build)
    weights = weights_of(module)

    class WeightsAsArguments(nn.Module):
        def forward(self, values: list[Tensor], arguments: list[Tensor]) -> Any:
            return torch.func.functional_call(module, dict(zip(weights, values, strict=True)), tuple(arguments))

    program = torch.export.export(
        WeightsAsArguments(),
        (list(weights.values()), [tensor for tensor, _ in inputs]),
        dynamic_shapes=([None] * len(weights), [dict.fromkeys(axes, torch.export.Dim.DYNAMIC) for _, axes in inputs]),
    )
    options = _OPTIONS | (_THREADED if build.graph == "attend" else {})
    with staged(build.path) as draft:
        package = draft.with_suffix(".pt2")
        torch._inductor.aoti_compile_and_package(program, package_path=str(package), inductor_configs=options)
        package.rename(draft)


if __name__ == "__main__":
    # The compiler makes millions of objects that last, and Python would search them for cycles again and again.
    gc.set_threshold(200_000)
    with torch.no_grad():
        for each in pickle.load(sys.stdin.buffer):
            compile_graph(each)
