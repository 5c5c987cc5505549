"""Speed: fixed-length samples, with the contenders taking turns so that drift touches all alike."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from statistics import median, quantiles
from time import perf_counter

import numpy as np

from card import devices
from card.data.bulk import Tokens
from card.data.tokenizer import Tokenizer
from card.decoding.engine import Engine
from card.decoding.request import Request
from card.settings import DecodeSettings

Prompt = tuple[int, ...]
LEAST_ROUNDS = 5
_STRIDE = 1_000_039


@dataclass(frozen=True)
class Workload:
    prompts: Sequence[Prompt]
    max_tokens: int

    @classmethod
    def of(cls, tokens: Tokens, tokenizer: Tokenizer, context: int, number: int) -> "Workload":
        """Evenly spaced prompts an eighth of the context long (at most 64), and half a context to add (at most 256)."""
        length = min(context // 8, 64, len(tokens))
        places = np.linspace(0, len(tokens) - length, number).astype(int)
        prompts = [tokenizer.opened(tokens[place : place + length].tolist()) for place in places]
        return cls(prompts, min(context // 2, 256))

    def requests(self, settings: DecodeSettings, indices: Iterable[int]) -> list[Request]:
        """Consecutive indices take a long stride, so that even a few rounds sample the whole text."""
        prompts = [self.prompts[index * _STRIDE % len(self.prompts)] for index in indices]
        return [Request(prompt, self.max_tokens, settings, fixed_length=True) for prompt in prompts]


@dataclass(frozen=True)
class Contender:
    engine: Engine
    settings: DecodeSettings
    workload: Workload


@dataclass(frozen=True)
class Speed:
    """Rates count the tokens delivered and every pass, the prompt's included.

    `speedups` holds each round's tokens/s against the first contender's, and `speedup` is their median.
    `acceptance` is the share of drafts accepted at each depth, among those reached.
    """

    tokens_per_second: float
    bytes_per_second: float
    tokens_per_forward: float
    first_token_seconds: float
    speedup: float
    speedup_quartiles: tuple[float, float]
    acceptance: list[float]
    batch_size: int
    speedups: list[float]


@dataclass
class _Tally:
    rates: list[float] = field(default_factory=list)
    first_tokens: list[float] = field(default_factory=list)
    verdicts: list[tuple[int, int]] = field(default_factory=list)
    seconds: float = 0.0
    tokens: int = 0
    bytes: int = 0
    forwards: int = 0


def measure(contenders: Sequence[Contender], seconds: float, batch_size: int = 1) -> list[Speed]:
    """Time the contenders for about `seconds` in all, after a warm-up of a fifth of that, alone on the device."""
    rounds = (range(first, first + batch_size) for first in count(0, batch_size))
    with devices.alone(contenders[0].engine.kernels.device):
        _play(contenders, rounds, seconds / 5, least_rounds=1)
        tallies = _play(contenders, rounds, seconds, LEAST_ROUNDS)
    return [_speed(tally, tallies[0], batch_size) for tally in tallies]


def _play(contenders: Sequence[Contender], rounds: Iterator[range], seconds: float, least_rounds: int) -> list[_Tally]:
    players = [(contender, _Tally()) for contender in contenders]
    deadline = perf_counter() + seconds
    for turn in count():
        if turn >= least_rounds and perf_counter() >= deadline:
            break
        prompts = next(rounds)
        for contender, tally in players if turn % 2 else reversed(players):
            _time(contender.engine, contender.workload.requests(contender.settings, prompts), tally)
    return [tally for _, tally in players]


def _time(engine: Engine, requests: list[Request], tally: _Tally) -> None:
    started = perf_counter()
    sequences = [engine.accept(request) for request in requests]
    for sequence in sequences:
        engine.submit(sequence)
    while not any(sequence.generated for sequence in sequences):
        engine.step()
    tally.first_tokens.append(perf_counter() - started)
    engine.finish(sequences)
    seconds = perf_counter() - started
    tokens = sum(len(sequence.generated) for sequence in sequences)
    tally.rates.append(tokens / seconds)
    tally.seconds += seconds
    tally.tokens += tokens
    for sequence in sequences:
        tally.bytes += len(sequence.text.data)
        tally.forwards += sequence.forwards
        tally.verdicts += sequence.verdicts


def _speed(tally: _Tally, baseline: _Tally, batch_size: int) -> Speed:
    speedups = [own / base for own, base in zip(tally.rates, baseline.rates, strict=True)]
    low, middle, high = quantiles(speedups)
    drafted, accepted = np.array(tally.verdicts, int).reshape(-1, 2).T
    reached = [(drafted > depth) & (accepted >= depth) for depth in range(drafted.max(initial=0))]
    return Speed(
        tokens_per_second=tally.tokens / tally.seconds,
        bytes_per_second=tally.bytes / tally.seconds,
        tokens_per_forward=tally.tokens / tally.forwards,
        first_token_seconds=median(tally.first_tokens),
        speedup=middle,
        speedup_quartiles=(low, high),
        acceptance=[float((accepted[rows] > depth).mean()) for depth, rows in enumerate(reached) if rows.any()],
        batch_size=batch_size,
        speedups=speedups,
    )
