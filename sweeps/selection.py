"""Fronts, and the choice of a trial. `card promote` and the dashboard both choose here."""

from collections.abc import Iterable

from card.errors import UserError
from sweeps.trial import DECODING, Trial

DEFAULT_BUDGET = 0.01


def completed(trials: Iterable[Trial], stage: str, baseline: bool = False) -> list[Trial]:
    return [trial for trial in trials if trial.outcome and trial.stage == stage and trial.baseline == baseline]


def best_quality(trials: Iterable[Trial]) -> Trial:
    return min(trials, key=lambda trial: trial.measured.bits_per_byte)


def front(trials: Iterable[Trial]) -> list[Trial]:
    """The decoding trials that no other beats on both quality and bytes/s, best quality first."""
    ordered = sorted(
        completed(trials, DECODING), key=lambda t: (t.measured.bits_per_byte, -t.measured.bytes_per_second)
    )
    kept: list[Trial] = []
    for trial in ordered:
        if not kept or trial.measured.bytes_per_second > kept[-1].measured.bytes_per_second:
            kept.append(trial)
    return kept


def fastest_within(trials: Iterable[Trial], budget: float) -> Trial:
    """The fastest trial whose bits per byte are at most `budget` (a fraction) above the best."""
    candidates = front(trials)
    if not candidates:
        raise UserError("The study has no finished decoding trial. Run `card sweep` with its --name to continue it.")
    limit = candidates[0].measured.bits_per_byte * (1 + budget)
    return [trial for trial in candidates if trial.measured.bits_per_byte <= limit][-1]
