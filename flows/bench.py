"""`card bench`: each decoding mode, timed in turns with one-token decoding."""

from dataclasses import asdict
from functools import cache
from typing import Any

from card.data.bulk import Tokens
from card.language_model import LanguageModel
from card.metrics.speed import LEAST_ROUNDS, Contender, Speed, Workload, measure
from card.objectives import OBJECTIVES
from flows.console import say

_PROMPTS, _SCORED_TOKENS, _AFFORDABLE_PASSES = 256, 16_384, 32


def speeds(
    model: LanguageModel, tokens: Tokens, decode: dict[str, Any], modes: list[str], seconds: float, batch_size: int
) -> list[Speed]:
    """On prompts cut from `tokens`, against the first of `modes`."""
    if (kernels := model.engine.kernels).needs_build:
        say("Compiling the decoder, which takes a minute or two, once on a machine.")
    kernels.compile()
    workload = Workload.of(tokens, model.tokenizer, model.config.architecture.context, _PROMPTS)
    say(f"Timing for {seconds:g} s, or for {LEAST_ROUNDS} rounds of {workload.max_tokens} tokens if that is longer.")
    contenders = [Contender(model.engine, model.settings(**decode | {"mode": mode}), workload) for mode in modes]
    return measure(contenders, seconds, batch_size)


def bench(
    model: LanguageModel, tokens: Tokens, decode: dict[str, Any], seconds: float, batch_size: int
) -> list[dict[str, Any]]:
    """A row for each mode, `single` first; its bits per byte are on the text that the prompts come from."""

    @cache
    def quality(mode: str) -> dict[str, Any]:
        if mode == "exact":
            return quality("single")
        found = model.score_tokens(tokens, scored_tokens, None, None, **decode | {"mode": mode})
        return {"bits_per_byte": found.bits_per_byte, "bound": found.bound}

    # A denoiser's replay takes a pass for each token of a block.
    shape = model.config.architecture
    scored_tokens = _SCORED_TOKENS // max(1, min(shape.attention_block, shape.context) // _AFFORDABLE_PASSES)
    modes = list(dict.fromkeys(["single", *OBJECTIVES[model.config.objective].modes]))
    timed = zip(modes, speeds(model, tokens, decode, modes, seconds, batch_size), strict=True)
    say("Scoring each mode.")
    return [{"mode": mode, **quality(mode), **asdict(speed)} for mode, speed in timed]
