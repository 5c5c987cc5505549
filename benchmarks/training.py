"""What a step of each recipe costs, what each learns in equal time, and how near training comes to the hardware."""

import argparse
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any

import torch

from benchmarks.tables import header, row, spread
from card import hardware
from card.data.corpus import Corpus
from card.metrics.likelihood import score
from card.models.bundle import Bundle
from card.objectives import OBJECTIVES
from card.presets import PRESETS
from card.settings import DecodeSettings, Settings
from card.training import jobs
from card.training.metrics_log import MetricsLog

RECIPES = {
    "autoregressive": {"objective.name": "ar"},
    "paper": {"objective.recipe": "paper"},
    "branch": {"objective.recipe": "branch"},
}
RIVALS = {name: {"objective.name": name} for name in ("mdlm", "bd3lm")}
DEVICE = hardware.default_device()


def trained(settings: Settings, corpus: Corpus) -> tuple[Bundle, int, list[float]]:
    """The model, its steps, and the tokens/s of each logged stretch after the first, which compiles."""
    with tempfile.TemporaryDirectory() as folder:
        bundle, summary = jobs.pretrain(settings, corpus, Path(folder), DEVICE)
        return bundle, summary.steps, [each.tokens_per_second for each in MetricsLog(Path(folder)).read()[1:]]


def step_cost(settings: Settings, corpus: Corpus, seconds: float) -> None:
    """The recipes and the rivals take turns, a second or two each."""
    rates: dict[str, list[float]] = {name: [] for name in RECIPES | RIVALS}
    deadline, steps = perf_counter() + seconds, 12 if DEVICE.type == "cpu" else 300
    while perf_counter() < deadline:
        for name, changes in (RECIPES | RIVALS).items():
            rates[name].append(median(trained(settings.changed(changes).with_budget(steps=steps), corpus)[2]))
    header("Recipe", "Tokens/s", "Cost of a step", "In steps of the paper's CARD")
    for name, own in rates.items():
        ratios = (
            [base / rate for base, rate in zip(rates[other], own, strict=True)] for other in ("autoregressive", "paper")
        )
        row(name, f"{median(own):,.0f}", *(spread(each, ".2f") for each in ratios))


def equal_time(settings: Settings, corpus: Corpus, seconds: float) -> None:
    header("Recipe", "Steps", "Test bits/byte", "At four tokens a pass")
    for name, changes in RECIPES.items():
        timed = settings.with_budget(steps=10**9).changed(changes | {"train.max_seconds": seconds})
        bundle, steps, _ = trained(timed, corpus)
        model, modes = bundle.transformer.requires_grad_(False), OBJECTIVES[bundle.config.objective].modes
        decoders = DecodeSettings(), DecodeSettings(mode="threshold", block_size=4, max_steps=1)
        scores = [
            f"{score(model, bundle.tokenizer, corpus.tokens('test'), each).bits_per_byte:.3f}" * (each.mode in modes)
            for each in decoders
        ]
        row(name, steps, *scores)


def matrix_rate() -> float:
    """The best fp32 FLOP/s of large products, over the libraries that PyTorch has here."""
    products: list[Callable[..., Any]] = [torch.mm]
    if DEVICE.type == "cpu" and torch.backends.mkldnn.is_available():
        products.append(lambda a, b: torch.ops.mkldnn._linear_pointwise(a, b, None, "none", [], ""))
    rates = []
    for size in (1024, 2048) if DEVICE.type == "cpu" else (8192,):
        matrix = torch.randn(size, size, device=DEVICE)
        for product in products * 8:
            started = perf_counter()
            product(matrix, matrix)[0, 0].item()
            rates.append(2 * size**3 / (perf_counter() - started))
    return max(rates)


def utilisation(settings: Settings, corpus: Corpus, seconds: float) -> None:
    """Compiled, as a preset's full run is. The optimizer's products take time, and are not counted as work."""
    header("Recipe", "Tokens/s", "GFLOP/s", "fp32 matrix rate", "Share")
    for name in "autoregressive", "paper":
        timed = settings.with_budget(steps=10**9).changed(RECIPES[name] | {"train.compile": True})
        trained(timed.with_budget(steps=2), corpus)
        before = matrix_rate()
        bundle, _, rates = trained(replace(timed, train=replace(timed.train, max_seconds=seconds)), corpus)
        limit, flops = max(before, matrix_rate()), bundle.config.architecture.training_flops_per_token
        shares = spread([rate * flops / limit for rate in rates], ".0%")
        row(name, f"{median(rates):,.0f}", f"{median(rates) * flops / 1e9:.0f}", f"{limit / 1e9:.0f}", shares)


if __name__ == "__main__":
    measures = {each.__name__: each for each in (step_cost, equal_time, utilisation)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("corpus", type=Path, help="a folder that `card prepare` wrote under the same preset")
    parser.add_argument("--preset", choices=PRESETS, default="demo")
    parser.add_argument("--seconds", type=float, default=30)
    args = parser.parse_args()
    print(hardware.describe(DEVICE))
    measures[args.measure](Settings.from_dict(PRESETS[args.preset]), Corpus(args.corpus), args.seconds)
