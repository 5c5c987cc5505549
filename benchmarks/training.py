"""What a step of each recipe costs, what each learns in equal time, and how near training comes to the hardware."""

import argparse
import json
import math
import re
import tempfile
from dataclasses import replace
from pathlib import Path
from statistics import median
from time import perf_counter

import torch

from benchmarks.peers import qwen3_like
from benchmarks.tables import header, row, spread
from card import hardware
from card.data.batches import Batches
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
# Dense bf16 FLOP/s, from NVIDIA's data sheets.
RATED_PEAKS = {r"H100 80GB HBM3|H200$": 989e12, "A100": 312e12}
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


def utilisation(settings: Settings, corpus: Corpus, seconds: float) -> None:
    """Compiled, as a preset's full run is. The optimizer's products, and recomputed ones, are not counted as work."""
    header("Recipe", "Tokens/s", "TFLOP/s", "Matrix rate", "Share of it", "Share of the rated peak", "Peak memory, GB")
    peak = next((rate for name, rate in RATED_PEAKS.items() if re.search(name, hardware.describe(DEVICE))), None)
    for name, changes in RECIPES.items():
        timed = settings.with_budget(steps=10**9).changed(changes | {"train.compile": True})
        trained(timed.with_budget(steps=2), corpus)
        dtype = hardware.fastest_dtype(DEVICE)
        before = hardware.matrix_rate(DEVICE, dtype)
        bundle, _, rates = trained(replace(timed, train=replace(timed.train, max_seconds=seconds)), corpus)
        limit = max(before, hardware.matrix_rate(DEVICE, dtype))
        work = [rate * bundle.config.architecture.training_flops_per_token for rate in rates]
        shares = (spread([each / whole for each in work], ".1%") if whole else "" for whole in (limit, peak))
        row(name, f"{median(rates):,.0f}", f"{median(work) / 1e12:.3g}", f"{limit / 1e12:.3g}", *shares, peak_memory())


def peak_memory() -> str:
    if DEVICE.type != "cuda":
        return ""
    most = torch.cuda.max_memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    return f"{most / 1e9:.1f}"


def peer(settings: Settings, corpus: Corpus, seconds: float) -> None:
    """The same shape and batch in `transformers`, with fused AdamW, as it comes and compiled."""
    ours = settings.with_budget(steps=10**9).changed(RECIPES["autoregressive"] | {"train.compile": True})
    trained(ours.with_budget(steps=2), corpus)
    bundle, _, rates = trained(ours.changed({"train.max_seconds": seconds}), corpus)
    shape = bundle.config.architecture
    batches = Batches(corpus.tokens("train"), shape.context, settings.train.batch_size, seed=0)
    header("Trainer", "Tokens/s", "Ours against it")
    row("cardlab", f"{median(rates):,.0f}", "")
    for compiled in False, True:
        model = qwen3_like(shape).to(DEVICE).train()
        if compiled:
            model.compile(dynamic=False)
        optimizer, deadline = torch.optim.AdamW(model.parameters(), fused=True), math.inf
        theirs: list[float] = []
        while (started := perf_counter()) < deadline:
            tokens = batches[len(theirs)][:, :-1].to(DEVICE)
            with torch.autocast(DEVICE.type, torch.bfloat16, hardware.fastest_dtype(DEVICE) == torch.bfloat16):
                loss = model(tokens, labels=tokens, use_cache=False).loss
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            loss.item()
            theirs.append(tokens.numel() / (perf_counter() - started))
            deadline = perf_counter() + seconds if len(theirs) == 2 else deadline
        ratios = [median(rates) / rate for rate in theirs[2:]]
        row("transformers" + ", compiled" * compiled, f"{median(theirs[2:]):,.0f}", spread(ratios, ".2f"))


if __name__ == "__main__":
    measures = {each.__name__: each for each in (step_cost, equal_time, utilisation, peer)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("corpus", type=Path, help="a folder that `card prepare` wrote under the same preset")
    parser.add_argument("--preset", choices=PRESETS, default="demo")
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--settings", type=json.loads, default={}, help="JSON, by dotted key")
    args = parser.parse_args()
    print(hardware.describe(DEVICE))
    measures[args.measure](
        Settings.from_dict(PRESETS[args.preset]).changed(args.settings), Corpus(args.corpus), args.seconds
    )
