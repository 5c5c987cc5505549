"""Exact decoding against our one-token decoding and `transformers.generate`, and a check that it is exact."""

import argparse
from pathlib import Path
from statistics import quantiles
from time import perf_counter

import torch

import card
from benchmarks.peers import qwen3_like
from benchmarks.tables import header, row, spread
from card import hardware
from card.data.bulk import Tokens, token_stream
from card.data.corpus import Corpus
from card.data.reading.documents import Documents
from card.data.reading.files import Listing
from card.language_model import LanguageModel
from card.metrics.speed import Contender, Speed, Workload, measure
from card.settings import DataSettings

# Logits this close can swap places when a product is summed in another order.
NEAR_TIE = 1e-4
PROMPTS = 200


def tokens_of(model: LanguageModel, text: Path) -> Tokens:
    if text.is_dir():
        return Corpus(text).tokens("test", model.tokenizer)
    return token_stream(Documents(Listing([str(text)]), DataSettings()), model.tokenizer)


def cells(speed: Speed) -> list[str]:
    low, high = speed.speedup_quartiles
    ratio = f"{speed.speedup:.2f}× ({low:.2f}–{high:.2f})"
    return [f"{speed.tokens_per_second:,.0f}", f"{speed.tokens_per_forward:.2f}", ratio]


def batches(model: LanguageModel, workload: Workload, seconds: float) -> None:
    header("Batch", "One-token, tokens/s", "Exact, tokens/s", "Tokens/forward", "Speed-up (quartiles)")
    contenders = [Contender(model.engine, model.settings(mode=mode), workload) for mode in ("single", "exact")]
    for size in 1, 4, 16, 64:
        single, exact = measure(contenders, seconds, size)
        row(size, f"{single.tokens_per_second:,.0f}", *cells(exact))


def sources(model: LanguageModel, workload: Workload, seconds: float) -> None:
    header("Drafts", "Tokens/s", "Tokens/forward", "Speed-up (quartiles)", "Acceptance by depth")
    choices = {"none": model.settings(mode="single")}
    for source in "head", "copy", "masks":
        choices[f"{source}, 4"] = model.settings(drafts=source, draft_length=4)
        choices[f"{source}, planned"] = model.settings(drafts=source)
    choices["head, planned, seeded"] = model.settings(drafts="head", seed=0)
    speeds = measure([Contender(model.engine, each, workload) for each in choices.values()], 2 * seconds)
    for name, speed in zip(choices, speeds, strict=True):
        row(name, *cells(speed), " ".join(f"{share:.2f}" for share in speed.acceptance[:4]))


def concurrency(model: LanguageModel, workload: Workload, seconds: float) -> None:
    header("Mode", "Tokens/s of 16 requests against one")
    for mode in "exact", "single":
        contender = [Contender(model.engine, model.settings(mode=mode), workload)]
        rounds = [[measure(contender, seconds / 12, size)[0] for size in (1, 16)] for _ in range(5)]
        row(mode, spread([many.tokens_per_second / one.tokens_per_second for one, many in rounds], ".2f"))


def greedy(model: LanguageModel, workload: Workload, seconds: float) -> None:
    single, exact = (
        [model.engine.run([request])[0].tokens for request in workload.requests(settings, range(PROMPTS))]
        for settings in (model.settings(mode=mode, temperature=0) for mode in ("single", "exact"))
    )
    transformer, gaps = model.bundle.transformer, []
    for one, other in zip(single, exact, strict=True):
        if one != other:
            place = next(place for place, token in enumerate(one) if token != other[place])
            logits = transformer.output(transformer(model.engine.kernels.tensor([one[:place]])))[0, -1]
            gaps.append(abs(logits[one[place]] - logits[other[place]]).item())
    near_ties = sum(gap < NEAR_TIE for gap in gaps)
    header("Greedy texts", "Equal", "Parted at a near-tie", "Wrong")
    row(PROMPTS, PROMPTS - len(gaps), near_ties, len(gaps) - near_ties)


def peer(model: LanguageModel, workload: Workload, seconds: float) -> None:
    device = model.engine.kernels.device
    theirs, settings, ratios = qwen3_like(model.config.architecture).to(device).eval(), model.settings(mode="exact"), []
    for request in workload.requests(settings, range(8)):
        started = perf_counter()
        inputs = torch.tensor([request.prompt], device=device)
        theirs.generate(
            inputs, max_new_tokens=request.max_tokens, do_sample=True, temperature=settings.temperature, top_k=0
        ).cpu()
        between = perf_counter()
        model.engine.run([request])
        ratios.append((between - started) / (perf_counter() - between))
    print("\nAgainst transformers.generate: {1:.1f}× (quartiles {0:.1f}–{2:.1f})".format(*quantiles(ratios)))


if __name__ == "__main__":
    measures = {each.__name__: each for each in (batches, sources, concurrency, greedy, peer)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a CARD model's folder, with a draft head")
    parser.add_argument("text", type=Path, help="a corpus's folder, for its test split, or a text file")
    parser.add_argument("--only", choices=measures, nargs="+", default=list(measures))
    parser.add_argument("--seconds", type=float, default=6)
    args = parser.parse_args()
    model = card.load(args.model, compile=True)
    tokens, context = tokens_of(model, args.text), model.config.architecture.context
    quality = model.score_tokens(tokens, 65_536, mode="single").bits_per_byte
    print(f"{hardware.describe(model.engine.kernels.device)}; {quality:.3f} bits/byte")
    workload = Workload.of(tokens, model.tokenizer, context, PROMPTS)
    for name in args.only:
        measures[name](model, workload, args.seconds)
