"""What is kept of a trial."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from statistics import median
from typing import Any

Params = dict[str, Any]
# A trial of the stage FULL only records that a chosen short training failed at full length.
TRAINING, FULL, DECODING = "training", "full training", "decoding"
# The parameter of a decoding trial that says which of a study's checkpoints it ran on; left out, the first.
CHECKPOINT = "checkpoint"
GOALS = {
    TRAINING: {"bits_per_byte": "min", "parallel_bits_per_byte": "min"},
    DECODING: {"bits_per_byte": "min", "relative_speed": "max"},
}


@dataclass(frozen=True)
class Quality:
    """Nats and bytes of each scored passage. A study's trials all score the same ones, so they compare in pairs."""

    nats: list[float]
    bytes: list[int]

    @cached_property
    def bits_per_byte(self) -> float:
        return sum(self.nats) / math.log(2) / sum(self.bytes)


@dataclass(frozen=True)
class Scores:
    """At one token a pass and, for a model that reads masks, at four."""

    single: Quality
    parallel: Quality | None


@dataclass(frozen=True)
class Trained:
    """A short training, scored `early` on and at its end. A pruned one has no `final` scores."""

    run: str
    flops_per_token: int
    early: Scores | None
    final: Scores | None


@dataclass(frozen=True)
class Timing:
    """`speedups` holds each round's tokens/s against one-token decoding of the study's first checkpoint."""

    hardware: str
    batch_size: int
    speedups: list[float]
    raw_tokens_per_second: float
    reference_tokens_per_second: float
    tokens_per_forward: float
    time: float

    @cached_property
    def speedup(self) -> float:
        return median(self.speedups)


@dataclass(frozen=True)
class Samples:
    """Plain draws at temperature 1, with their token entropy and share of repeated 4-grams beside real text's."""

    texts: list[str]
    bytes_per_token: float
    entropy: float
    repetition: float
    real_entropy: float
    real_repetition: float
    real_bytes_per_token: float

    @property
    def loops(self) -> bool:
        return self.repetition > min(2 * self.real_repetition + 0.15, (1 + self.real_repetition) / 2)


@dataclass(frozen=True)
class Decoded:
    """Decoding settings on a checkpoint that was trained with the searched settings `trained`.

    `quality` is on the validation split. A finalist also has `tests`, one for each seed. `yardstick` is the
    reference's median tokens/s over the study, which turns speed-ups into rates that noise has not touched.
    """

    model: str
    objective: str
    trained: Params
    decode: Params
    quality: Quality
    timing: Timing
    samples: Samples
    tests: list[Quality] = field(default_factory=list)
    yardstick: float = 1.0

    @property
    def bits_per_byte(self) -> float:
        return self.quality.bits_per_byte

    @property
    def test_bits_per_byte(self) -> float | None:
        return sum(each.bits_per_byte for each in self.tests) / len(self.tests) if self.tests else None

    @property
    def tokens_per_second(self) -> float:
        return self.timing.speedup * self.yardstick

    @cached_property
    def bytes_per_second(self) -> float:
        """At real text's bytes a token. Samples' differ by a tenth between models that are equally fast."""
        return self.tokens_per_second * self.samples.real_bytes_per_token


@dataclass(frozen=True)
class Trial:
    """It has an `outcome`, or else the `error` that ended it. A `baseline` is shown, and chosen only on request.

    `seconds` went on its own work, `ended` is a Unix time, and `source` names the study that it was taken from.
    """

    number: int
    stage: str
    params: Params
    baseline: bool = False
    outcome: Trained | Decoded | None = None
    error: str | None = None
    seconds: float = 0.0
    ended: float = 0.0
    source: str | None = None

    @property
    def state(self) -> str:
        if self.outcome is None:
            return "failed"
        return "pruned" if isinstance(self.outcome, Trained) and self.outcome.final is None else "complete"

    @property
    def decoded(self) -> Decoded:
        if not isinstance(self.outcome, Decoded):
            raise LookupError(f"Trial {self.number} is not a finished decoding trial.")
        return self.outcome

    @property
    def final(self) -> Scores:
        if not isinstance(self.outcome, Trained) or self.outcome.final is None:
            raise LookupError(f"Trial {self.number} is not a finished short training.")
        return self.outcome.final

    @property
    def goal_values(self) -> list[float]:
        """In the order of `GOALS`. Relative speed is bytes made in the time that the reference takes for a token."""
        if self.stage == TRAINING:
            return [self.final.single.bits_per_byte, each.bits_per_byte if (each := self.final.parallel) else math.inf]
        found = self.decoded
        return [found.bits_per_byte, found.timing.speedup * found.samples.real_bytes_per_token]

    @property
    def settings(self) -> Params:
        """Every searched setting that led to it, training ones included."""
        trained = self.outcome.trained if isinstance(self.outcome, Decoded) else {}
        return trained | {key: value for key, value in self.params.items() if key != CHECKPOINT}

    @property
    def label(self) -> str:
        return label(self.params)


def label(params: Params) -> str:
    """Settings in a few characters, such as `threshold τ 0.9 K 16 steps 8`."""
    words = []
    for key, value in params.items():
        shown = f"{value:.3g}" if isinstance(value, float) else str(value)
        if (key, value) != (CHECKPOINT, 0):
            words.append(f"{label_of(key)} {shown}".strip())
    return " ".join(words) or "as given"


def label_of(key: str) -> str:
    """Empty for a setting whose values speak for themselves."""
    return _SYMBOLS.get(key, key.rpartition(".")[2])


_SYMBOLS = {
    "objective.name": "",
    "objective.recipe": "",
    "objective.tail_factor": "λ",
    "objective.decay": "p",
    "objective.smoothing": "β",
    "decode.mode": "",
    "decode.precision": "",
    "decode.threshold": "τ",
    "decode.block_size": "K",
    "decode.max_steps": "steps",
}
