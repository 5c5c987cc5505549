"""Whether a difference between two trials is real, by 95% intervals."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sweeps.trial import Decoded, Quality

_RESAMPLES, _TAIL = 2000, 0.025
_FEWEST_PASSAGES = 5
# Summing in another order moves a score by about this share.
_ROUNDING = 1e-5


@dataclass(frozen=True)
class Difference:
    """A relative change, with its interval. Unless `confirmed`, the interval leaves out the luck of training."""

    change: float
    low: float
    high: float
    confirmed: bool = True
    enough_text: bool = True

    @property
    def tie(self) -> bool:
        return self.low <= _ROUNDING and self.high >= -_ROUNDING

    @property
    def verdict(self) -> str:
        if not self.enough_text:
            return "too few passages to tell"
        return "tie" if self.tie else "real" if self.confirmed else "unconfirmed"

    def __str__(self) -> str:
        # An end that rounded to zero would seem to contradict the verdict.
        digits = 3 if not self.tie and min(abs(self.low), abs(self.high)) < 0.0005 else 1
        interval = f" ({self.low:+z.{digits}%} to {self.high:+z.{digits}%})" * self.enough_text
        return f"{self.change:+z.{digits}%}{interval}, {self.verdict}"


def quality_difference(own: Sequence[Quality], other: Sequence[Quality], same_checkpoint: bool) -> Difference:
    """Of bits per byte, given a score for each seed. Passages are resampled in pairs.

    With several seeds the interval also covers Student's over the seeds.
    """
    seeds = min(len(own), len(other))
    ours, theirs = (np.array([each.nats for each in side[:seeds]]) for side in (own, other))
    passages = _resampled(ours.shape[1], seed=0)
    low, high = _interval(ours.sum(0)[passages].sum(1) / theirs.sum(0)[passages].sum(1))
    change = float(ours.sum() / theirs.sum() - 1)
    if seeds > 1:
        from scipy.special import stdtrit

        margin = float(stdtrit(seeds - 1, 1 - _TAIL) * (ours.sum(1) / theirs.sum(1)).std(ddof=1) / seeds**0.5)
        low, high = min(low, change - margin), max(high, change + margin)
    return Difference(change, low, high, same_checkpoint or seeds > 1, ours.shape[1] >= _FEWEST_PASSAGES)


def held_out_difference(own: Decoded, other: Decoded) -> Difference:
    """On the test split if both were scored there, and otherwise on the validation split."""
    sides = (own.tests, other.tests) if own.tests and other.tests else ([own.quality], [other.quality])
    return quality_difference(*sides, same_checkpoint=own.model == other.model)


def speed_difference(own: Decoded, other: Decoded) -> Difference:
    """Of bytes per second, resampling each side's timed rounds."""
    ratios = _resampled_speeds(own, seed=0) / _resampled_speeds(other, seed=1)
    return Difference(own.bytes_per_second / other.bytes_per_second - 1, *_interval(ratios))


def speed_interval(own: Decoded) -> tuple[float, float]:
    """In bytes per second."""
    low, high = _interval(_resampled_speeds(own, seed=0) * own.yardstick)
    return low + 1, high + 1


def _resampled_speeds(own: Decoded, seed: int) -> NDArray[np.float64]:
    rounds = np.array(own.timing.speedups)
    return np.median(rounds[_resampled(len(rounds), seed)], axis=1) * own.samples.real_bytes_per_token


def _resampled(count: int, seed: int) -> NDArray[np.int64]:
    return np.random.default_rng(seed).integers(count, size=(_RESAMPLES, count))


def _interval(ratios: NDArray[np.float64]) -> tuple[float, float]:
    low, high = np.quantile(ratios - 1, [_TAIL, 1 - _TAIL])
    return float(low), float(high)
