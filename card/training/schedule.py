"""How long a run is, and its learning rate along the way."""

import math
from dataclasses import dataclass

from card.errors import UserError
from card.settings import TrainSettings

# The rate is flat for this share of a run. A budget in seconds becomes steps within it, so a
# second run given those steps follows the same rates.
_FLAT_SHARE = 0.3
_TIMED_SHARE = 0.25
_COLD_STEPS = 2


def counted_steps(settings: TrainSettings, context: int, corpus_tokens: int) -> int | None:
    """The smallest of the budgets that are counts, in steps."""
    step_tokens = settings.batch_size * context
    tokens = [settings.tokens, settings.epochs and settings.epochs * corpus_tokens]
    steps = [settings.steps, *(count and math.ceil(count / step_tokens) for count in tokens)]
    if not any(steps) and settings.max_seconds is None:
        raise UserError("Training has no budget. Set train.steps, train.tokens, train.epochs or train.max_seconds.")
    return min((int(count) for count in steps if count), default=None)


@dataclass
class Schedule:
    """`steps` is final once `max_seconds` is None."""

    steps: int | None
    max_seconds: float | None
    warm_since: tuple[int, float] | None = None

    def finished(self, step: int) -> bool:
        return self.steps is not None and step >= self.steps

    def rate_scale(self, step: int) -> float:
        """Flat, then falling linearly to zero."""
        if self.steps is None or step <= _COLD_STEPS:
            return 1.0
        return min(1.0, (1 - step / self.steps) / (1 - _FLAT_SHARE))

    def observe(self, step: int, seconds: float) -> None:
        """Note that `step` steps took `seconds`; once enough are timed, turn the seconds into steps."""
        if self.max_seconds is None:
            return
        estimate = None
        if seconds >= self.max_seconds:
            estimate = step
        elif self.warm_since is not None:
            first_step, first_seconds = self.warm_since
            pace = (seconds - first_seconds) / (step - first_step)
            expected = step + int(0.98 * (self.max_seconds - seconds) / pace)
            estimate = expected if step >= _TIMED_SHARE * min(expected, self.steps or expected) else None
        elif step >= _COLD_STEPS:
            self.warm_since = step, seconds
        if estimate is not None:
            self.steps, self.max_seconds = min(estimate, self.steps or estimate), None
