"""Judging short trainings: which to stop early, and which to repeat in full. Training loss plays no part."""

import operator
from collections.abc import Sequence
from statistics import median

from sweeps.trial import FULL, Scores, Trained, Trial

# Bits per byte at one token a pass, and at four.
Bar = tuple[float, float]
_FEWEST_PEERS = 3


def bar_for(trials: Sequence[Trial], flops_per_token: int) -> Bar | None:
    """The early medians of the trainings so far. A dearer model is no peer: a cheaper one may still be wanted."""
    peers = [
        (found.early.single.bits_per_byte, found.early.parallel.bits_per_byte)
        for trial in trials
        if isinstance(found := trial.outcome, Trained)
        and found.flops_per_token <= flops_per_token
        and found.early
        and found.early.parallel
    ]
    if len(peers) < _FEWEST_PEERS:
        return None
    single, parallel = zip(*peers, strict=True)
    return median(single), median(parallel)


def is_poor(early: Scores | None, bar: Bar | None) -> bool:
    """Poor on both counts. One alone would stop the good parallel decoders."""
    if bar is None or early is None or early.parallel is None:
        return False
    return early.single.bits_per_byte > bar[0] and early.parallel.bits_per_byte > bar[1]


def worth_training(trials: Sequence[Trial], most: int, fill: bool = False) -> list[Trial]:
    """Those that no other beats on quality, parallel quality and cost at once: the best at each, then by quality.

    With `fill`, the beaten follow, by quality.
    """
    failed = [trial.params for trial in trials if trial.stage == FULL]
    figures = {
        trial.number: (trial.goal_values[0], found.flops_per_token, trial.goal_values[1])
        for trial in trials
        if isinstance(found := trial.outcome, Trained)
        and found.final
        and not trial.baseline
        and trial.params not in failed
    }
    unbeaten = [
        number
        for number, own in sorted(figures.items(), key=lambda item: item[1])
        if not any(other != own and all(map(operator.le, other, own, strict=True)) for other in figures.values())
    ]
    leaders = [min(unbeaten, key=lambda number: figures[number][goal]) for goal in range(3) if unbeaten]
    by_number = {trial.number: trial for trial in trials}
    rest = sorted(figures, key=figures.__getitem__) if fill else []
    return [by_number[number] for number in dict.fromkeys([*leaders, *unbeaten, *rest])][:most]
