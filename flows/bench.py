"""`card bench`: each decoding mode, timed in turns with one-token decoding."""

from dataclasses import asdict
from typing import Any

from card.data.corpus import Tokens
from card.language_model import LanguageModel
from card.metrics.speed import Contender, Workload, measure
from card.objectives import OBJECTIVES

_PROMPTS, _SCORED_TOKENS = 256, 16_384


def bench(
    model: LanguageModel,
    tokens: Tokens,
    decode: dict[str, Any],
    seconds: float,
    batch_size: int,
    modes: list[str] | None = None,
) -> list[dict[str, Any]]:
    """A row for each mode, `single` first, on prompts cut from `tokens`; its bits per byte are on the same text."""
    modes = modes or list(OBJECTIVES[model.config.objective].modes)
    modes = ["single", *(mode for mode in modes if mode != "single")]
    workload = Workload.of(tokens, model.tokenizer.start, model.config.architecture.context, _PROMPTS)
    contenders = [Contender(model.engine, model.settings(**decode | {"mode": mode}), workload) for mode in modes]
    speeds = measure(contenders, seconds, batch_size)
    scores = [model.score_tokens(tokens, _SCORED_TOKENS, **decode | {"mode": mode}) for mode in modes]
    return [
        {"mode": mode, "bits_per_byte": score.bits_per_byte, **asdict(speed)}
        for mode, speed, score in zip(modes, speeds, scores, strict=True)
    ]
