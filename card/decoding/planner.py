"""Chooses how many drafts a pass gets, down to none, from what drafts have yielded and cost."""

from collections import defaultdict, deque
from dataclasses import dataclass, field
from statistics import median

from card.settings import MAX_DRAFT_LENGTH

# Steps between probes. The gap doubles while probes change nothing, since each costs a little.
_SHORTEST_GAP, _LONGEST_GAP = 16, 256
_SETTLED_SAMPLES, _KEPT_SAMPLES = 3, 9
_ACCEPTANCE_MEMORY = 400
_USUAL_LENGTH = 3
# Drafting makes the sequences of a batch end at different times, which leaves its last passes part empty.
_BATCH_HANDICAP = 1.1


@dataclass
class _Regime:
    """What is known about batches of about one size. `cost_ratios[j, k]` holds cost(k) / cost(j)."""

    length: int
    steps: int = 0
    gap: int = 2
    probes: int = 0
    cost_ratios: dict[tuple[int, int], deque[float]] = field(
        default_factory=lambda: defaultdict(lambda: deque(maxlen=_KEPT_SAMPLES))
    )

    def rivals(self) -> list[int]:
        """Drafting at all has a fixed cost, so no drafts and a few are compared directly."""
        near = {self.length + 1, self.length - 1, 0 if self.length else _USUAL_LENGTH}
        return sorted(k for k in near if 0 <= k <= MAX_DRAFT_LENGTH)

    def unsettled(self) -> list[int]:
        return [k for k in self.rivals() if len(self.cost_ratios[self.length, k]) < _SETTLED_SAMPLES]


class Planner:
    """Climbs to the length with the most tokens a second.

    Now and then it runs one step at a rival length. Comparing that with the step just before it
    cancels the length of the context and the load on the machine.
    """

    def __init__(self) -> None:
        self._regimes: dict[int, _Regime] = {}
        # Drafts reached and accepted at each depth, starting from a weak belief in two of three.
        self._reached, self._accepted = [3.0] * MAX_DRAFT_LENGTH, [2.0] * MAX_DRAFT_LENGTH
        self._last: tuple[int, int, float] = (0, 0, 0.0)

    def length(self, batch_size: int) -> int:
        regime = self._regime(batch_size)
        regime.steps += 1
        if regime.steps < regime.gap or self._last[:2] != (batch_size, regime.length):
            return regime.length
        choices = regime.unsettled() or regime.rivals()
        return choices[regime.probes % len(choices)]

    def rest(self, batch_size: int) -> int:
        """While drafting does not pay: how many steps may run without drafts, and without being observed."""
        regime = self._regime(batch_size)
        steps = 0 if regime.length else max(0, min(regime.gap - regime.steps - 2, _SHORTEST_GAP))
        regime.steps += steps
        return steps

    def observe(self, length: int, accepted: list[int], seconds: float) -> None:
        """A step of `length` drafts took `seconds`, and `accepted` of them stood in each sequence."""
        if length:
            for count in accepted:
                for depth in range(count):
                    self._accepted[depth] += 1
                    self._reached[depth] += 1
                if count < length:
                    self._reached[count] += 1
        (last_size, last_length, last_seconds), self._last = self._last, (len(accepted), length, seconds)
        if length == last_length or last_size != len(accepted):
            return
        if last_length == (regime := self._regime(last_size)).length:
            regime.cost_ratios[last_length, length].append(seconds / last_seconds)
            regime.cost_ratios[length, last_length].append(last_seconds / seconds)
            regime.length = self._best(regime, last_size)
            gap = min(max(_SHORTEST_GAP, 2 * regime.gap * (regime.length == last_length)), _LONGEST_GAP)
            regime.steps, regime.probes, regime.gap = 0, regime.probes + 1, 2 if regime.unsettled() else gap

    def _regime(self, batch_size: int) -> _Regime:
        size_class = batch_size.bit_length()
        if size_class not in self._regimes:
            self._regimes[size_class] = _Regime(length=_USUAL_LENGTH if batch_size == 1 else 0)
        return self._regimes[size_class]

    def _best(self, regime: _Regime, batch_size: int) -> int:
        expected, chance = [1.0], 1.0
        for depth, reached in enumerate(self._reached):
            chance *= self._accepted[depth] / reached
            expected.append(expected[-1] + chance)
            if reached > _ACCEPTANCE_MEMORY:
                self._accepted[depth] *= _ACCEPTANCE_MEMORY / 2 / reached
                self._reached[depth] = _ACCEPTANCE_MEMORY / 2
        if batch_size > 1:
            expected[0] = _BATCH_HANDICAP
        settled = set(regime.rivals()) - set(regime.unsettled())
        costs = {regime.length: 1.0} | {k: median(regime.cost_ratios[regime.length, k]) for k in settled}
        return max(costs, key=lambda k: expected[k] / costs[k])
