"""Tracformer's encoder against its dense ablation: the time of a forward and a backward pass, and what it holds."""

import argparse
from collections.abc import Callable
from functools import partial
from time import perf_counter

import torch
from torch import Tensor

from benchmarks.tables import header, row, spread
from card import hardware
from card.models.config import Architecture
from card.models.tracformer import Tracformer
from card.objectives import shape_for
from card.settings import ModelSettings, ObjectiveSettings
from card.training.memory import saved_bytes

DEVICE = hardware.default_device()


def encoder(kind: str, sizes: ModelSettings) -> tuple[Callable[[], list[Tensor]], int]:
    """A call that encodes one window, and its levels."""
    model = Tracformer(shape_for(ObjectiveSettings("tracformer", encoder=kind), Architecture.of(sizes, 1024)))
    tokens = torch.randint(1024, (1, sizes.context), device=DEVICE)
    return partial(model.to(DEVICE).encoded, "prefix", tokens, model.rotations), model.shape.layers


def seconds(encode: Callable[[], list[Tensor]], training: bool) -> float:
    started = perf_counter()
    with torch.set_grad_enabled(training):
        total = encode()[-1].sum()
    if training:
        total.backward()
    torch.zeros((), device=DEVICE).item()
    return perf_counter() - started


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lengths", type=int, nargs="+", default=[1024, 2048, 4096, 8192])
    parser.add_argument("--width", type=int, default=128)
    parser.add_argument("--heads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    hardware.keep_freed_memory()
    print(hardware.describe(DEVICE))
    header(
        "Tokens", "Levels", "Sparse, ms", "Dense / sparse", "Forward alone", "µs a token and level", "MB", "Dense, MB"
    )
    for length in args.lengths:
        sizes = ModelSettings(width=args.width, heads=args.heads, context=length)
        (sparse, levels), (dense, _) = encoder("sparse", sizes), encoder("dense", sizes)
        seconds(sparse, True)
        both, forward = (
            [(seconds(sparse, training), seconds(dense, training)) for _ in range(args.rounds)]
            for training in (True, False)
        )
        row(
            *(f"{length:,}", levels, spread([1e3 * own for own, _ in both], ",.0f")),
            *(spread([other / own for own, other in each], ".2f") for each in (both, forward)),
            f"{1e6 * min(own for own, _ in both) / length / levels:.1f}",
            *(f"{saved_bytes(each) / 1e6:,.0f}" for each in (sparse, dense)),
        )
