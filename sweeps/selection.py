"""Fronts, and the choice of a trial. `card promote` and the dashboard both choose here."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from statistics import median

from card.errors import UserError
from sweeps.trial import Decoded, Trial

DEFAULT_BUDGET = 0.01
# Ties are sought among this many runners-up.
_CONTENDERS = 32


def decoded(trials: Iterable[Trial], baselines: bool = False) -> list[Trial]:
    """The decoding trials that finished, with or without the `baselines`."""
    return [trial for trial in trials if isinstance(trial.outcome, Decoded) and (baselines or not trial.baseline)]


def calibrated(trials: Sequence[Trial]) -> list[Trial]:
    """With each speed-up turned into a rate, by the reference's median rate on the same hardware."""
    rates: dict[str, list[float]] = {}
    for trial in decoded(trials, baselines=True):
        rates.setdefault(trial.decoded.timing.hardware, []).append(trial.decoded.timing.reference_tokens_per_second)
    yardsticks = {hardware: median(each) for hardware, each in rates.items()}
    return [
        replace(trial, outcome=replace(found, yardstick=yardsticks[found.timing.hardware]))
        if isinstance(found := trial.outcome, Decoded)
        else trial
        for trial in trials
    ]


def hardware_of(trials: Iterable[Trial]) -> list[str]:
    """What the trials were timed on, the latest first."""
    latest: dict[str, float] = {}
    for trial in trials:
        if isinstance(found := trial.outcome, Decoded):
            latest[found.timing.hardware] = max(found.timing.time, latest.get(found.timing.hardware, 0))
    return sorted(latest, key=lambda hardware: -latest[hardware])


def comparable(trials: Sequence[Trial], baselines: bool = False, hardware: str | None = None) -> list[Trial]:
    """The decoding trials that were timed on `hardware`, by default the latest."""
    hardware = hardware or next(iter(hardware_of(trials)), None)
    return [trial for trial in decoded(trials, baselines) if trial.decoded.timing.hardware == hardware]


def comparable_baselines(trials: Sequence[Trial], hardware: str | None = None) -> list[Trial]:
    return [trial for trial in comparable(trials, True, hardware) if trial.baseline]


def front(trials: Sequence[Trial], baselines: bool = False, hardware: str | None = None) -> list[Trial]:
    """The comparable trials that no other beats on both quality and bytes/s, best quality first."""
    kept: list[Trial] = []
    for trial in sorted(comparable(trials, baselines, hardware), key=_quality_then_speed):
        if not kept or trial.decoded.bytes_per_second > kept[-1].decoded.bytes_per_second:
            kept.append(trial)
    return kept


def _quality_then_speed(trial: Trial) -> tuple[float, float]:
    return trial.decoded.bits_per_byte, -trial.decoded.bytes_per_second


@dataclass(frozen=True)
class Rule:
    """The `trial` of that number; else the best at `min_speed` tokens/s; else the fastest within `budget`."""

    budget: float = DEFAULT_BUDGET
    min_speed: float | None = None
    trial: int | None = None
    any_objective: bool = False
    allow_repetition: bool = False

    def __str__(self) -> str:
        if self.trial is not None:
            return "chosen by its number"
        among = ", of any objective" * self.any_objective + ", however much it repeats" * self.allow_repetition
        if self.min_speed is not None:
            return f"the best quality at {self.min_speed:,g} tokens/s or more{among}"
        return f"the fastest within {100 * self.budget:g}% of the best quality{among}"

    def candidates(self, trials: Sequence[Trial]) -> list[Trial]:
        """The trials that qualify, the choice first."""
        if self.trial is not None:
            return [trial for trial in decoded(trials, baselines=True) if trial.number == self.trial]
        pool = [trial for trial in comparable(trials, self.any_objective) if self._sound(trial)]
        if self.min_speed is not None:
            return sorted((t for t in pool if t.decoded.tokens_per_second >= self.min_speed), key=_quality_then_speed)
        limit = self.limit(trials)
        within = (trial for trial in pool if trial.decoded.bits_per_byte <= limit)
        return sorted(within, key=lambda trial: _quality_then_speed(trial)[::-1])

    def limit(self, trials: Sequence[Trial]) -> float:
        """The most bits per byte in the budget. Quality does not depend on hardware, so the best is sought on all."""
        qualities = [trial.decoded.bits_per_byte for trial in decoded(trials, self.any_objective)]
        return min(qualities, default=0) * (1 + self.budget)

    def choose(self, trials: Sequence[Trial]) -> Trial:
        if candidates := self.candidates(trials):
            return candidates[0]
        if self.trial is not None:
            raise UserError(f"Trial {self.trial} is not a finished decoding trial. `card show` lists those.")
        if replace(self, allow_repetition=True).candidates(trials):
            raise UserError(
                "The trials that qualify all repeat themselves far more than real text does. "
                "Train for longer, or promote with --allow-repetition."
            )
        if self.min_speed is not None and (speeds := front(trials, self.any_objective)):
            fastest = max(trial.decoded.tokens_per_second for trial in speeds)
            raise UserError(
                f"No trial reaches {self.min_speed:,g} tokens/s; the fastest has {fastest:,.0f}. Ask for less."
            )
        raise UserError("The study has no finished trial that qualifies. Run `card sweep` with its --name to continue.")

    def ties(self, trials: Sequence[Trial]) -> list[Trial]:
        """The candidates that cannot be told from the choice, on what the rule ranks them by."""
        from sweeps.comparison import held_out_difference, speed_difference

        compare = speed_difference if self.min_speed is None else held_out_difference
        candidates = self.candidates(trials)
        return [trial for trial in candidates[1 : 1 + _CONTENDERS] if compare(trial.decoded, candidates[0].decoded).tie]

    def _sound(self, trial: Trial) -> bool:
        return self.allow_repetition or not trial.decoded.samples.loops


def finalists(trials: Sequence[Trial], hardware: str | None = None) -> list[Trial]:
    """What is worth timing again and testing: a front, the default choice with its ties, and the references."""
    rule = Rule()
    leaders = [*front(trials, hardware=hardware), *rule.candidates(trials)[:1], *rule.ties(trials)]
    numbers = {trial.number for trial in leaders}
    return [
        trial
        for trial in decoded(trials, baselines=True)
        if trial.number in numbers or trial.baseline or trial.decoded.decode["mode"] != "threshold"
    ]
