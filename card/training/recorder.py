"""Writes a run's metrics and checkpoints, and never a checkpoint of a run that is diverging."""

import math
import time
from pathlib import Path

from card.errors import UserError
from card.training.checkpoints import Checkpoints
from card.training.method import Method
from card.training.metrics_log import MetricsLog, Progress
from card.training.state import TrainingState

_LOG_SECONDS = 0.25
# A slow disk gets fewer checkpoints, so that they take a thirtieth of the time at most.
_CHECKPOINT_SECONDS, _CHECKPOINT_PATIENCE = 180, 30
_WILD_FACTOR, _WILD_STEPS = 2, 20


class Recorder:
    """Every worker has one, and they decide alike, since they are given the same loss and the same clock."""

    def __init__(self, state: TrainingState, method: Method, folder: Path) -> None:
        self.state, self.method, self.leads = state, method, state.team.leads
        self.checkpoints, self.log = Checkpoints(folder, method.settings.storage), MetricsLog(folder)
        if self.leads:
            self.checkpoints.prepare()
        state.team.meet()
        if self.checkpoints.exists:
            state.restore(self.checkpoints)
        if self.leads:
            self.log.drop_after(state.step)
        self.losses: list[float] = []
        self.wild_steps, self.saved_step, self.interval = 0, state.step, float(_CHECKPOINT_SECONDS)
        self.logged_at = self.saved_at = state.seconds

    def after_step(self, loss: float, stopping: bool) -> None:
        state, every = self.state, self.method.settings.checkpoint_every
        self._watch(loss)
        self.losses.append(loss)
        finished = state.schedule.finished(state.step)
        due = state.step % every == 0 if every else state.seconds - self.saved_at >= self.interval
        save = (due or stopping) and not self.wild_steps
        if (save or finished) and not state.is_finite():
            raise self._diverged("a weight is no longer finite")
        if save or finished or state.seconds - self.logged_at >= _LOG_SECONDS:
            self._log()
        if save:
            self._save()

    def _watch(self, loss: float) -> None:
        if not math.isfinite(loss):
            raise self._diverged(f"the loss is {loss}")
        self.state.first_loss = self.state.first_loss or loss
        guessing = max(self.state.first_loss, math.log(self.method.shape.vocab_size))
        self.wild_steps = self.wild_steps + 1 if loss > _WILD_FACTOR * guessing else 0
        if self.wild_steps >= _WILD_STEPS:
            raise self._diverged(f"for {_WILD_STEPS} steps the loss has been far above its start, and is {loss:.3g}")

    def _diverged(self, cause: str) -> UserError:
        kept = f" The checkpoint of step {self.saved_step:,} is kept." * bool(self.saved_step)
        rate = self.method.settings.learning_rate
        return UserError(
            f"Training diverged at step {self.state.step:,}: {cause}.{kept} Lower train.learning_rate from {rate:g}."
        )

    def _save(self) -> None:
        state, began = self.state, time.perf_counter()
        state.save(self.checkpoints)
        (took,) = state.team.summed((time.perf_counter() - began) * self.leads)
        self.interval = max(_CHECKPOINT_SECONDS, _CHECKPOINT_PATIENCE * took)
        self.saved_step, self.saved_at = state.step, state.seconds

    def _log(self) -> None:
        state, step_tokens = self.state, self.method.settings.batch_size * self.method.shape.context
        rate = len(self.losses) * step_tokens / (state.seconds - self.logged_at)
        steps = state.schedule.steps if state.schedule.max_seconds is None else None
        loss = sum(self.losses) / len(self.losses)
        if self.leads:
            self.log.append(Progress(state.step, steps, state.step * step_tokens, state.seconds, loss, rate))
        self.losses, self.logged_at = [], state.seconds
