"""The one training loop."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from torch import nn

from card import devices, hardware
from card.data.batches import Batches
from card.data.bulk import Tokens
from card.models.config import Architecture
from card.objectives.task import Task
from card.settings import TrainSettings
from card.training import Stopped
from card.training.method import Method
from card.training.optimizer import Optimizer
from card.training.recorder import Recorder
from card.training.replica import Replica
from card.training.schedule import Schedule, counted_steps
from card.training.state import TrainingState
from card.training.step import Stepper
from card.training.team import Team

_REVIEW_SHARE = 0.4


@dataclass(frozen=True)
class TrainingSummary:
    """`train_seconds` includes compilation. The steps, and all from `precision` on, are what a repeat needs."""

    steps: int
    tokens: int
    train_seconds: float
    tokens_per_second: float
    precision: str
    compiled: bool
    hardware: str
    workers: int
    micro_batch: int


def train(
    model: nn.Module,
    task: Task,
    tokens: Tokens,
    shape: Architecture,
    settings: TrainSettings,
    folder: Path,
    review: Callable[[], None] | None = None,
    should_stop: Callable[[], bool] = lambda: False,
) -> TrainingSummary:
    """Train `model` in place, from the checkpoint of `folder` if there is one. Progress is logged there.

    `review` is called once, two fifths of the way in, and may end the run by raising.
    Once `should_stop`, a checkpoint is written and `Stopped` is raised.
    """
    started = time.perf_counter()
    hardware.keep_freed_memory()
    device, team = next(model.parameters()).device, Team()
    steps = counted_steps(settings, shape.context, len(tokens))
    method = Method.choose(shape, settings, steps, device, team.size if team.joined else None)
    replica = Replica(model, task.loss, method, team)
    optimizer = Optimizer(replica.model, settings, method.dtype)
    state = TrainingState(replica.model, optimizer, Schedule(steps, settings.max_seconds), team)
    recorder = Recorder(state, method, folder)
    batches = Batches(tokens, shape.context, settings.batch_size, settings.seed, task.echoes)
    take_step = Stepper(replica, optimizer, task, batches)
    started -= state.seconds

    arrived = time.perf_counter()
    with devices.working(device) as give_way:
        # Time spent waiting for the device, or in `review`, is not training.
        started += time.perf_counter() - arrived
        while not state.schedule.finished(state.step):
            if review and state.step and state.step == _review_step(state.schedule):
                replica.publish()
                review()
                started = time.perf_counter() - state.seconds
            started += give_way()
            part = take_step(state.step, state.schedule.rate_scale(state.step))
            state.step += 1
            # All go by the first worker's clock, so that they draw the same conclusions from it.
            clock, asked = (time.perf_counter() - started, should_stop()) if team.leads else (0, False)
            loss, state.seconds, stopping = team.summed(part, clock, asked)
            state.schedule.observe(state.step, state.seconds)
            recorder.after_step(loss, bool(stopping))
            if stopping:
                raise Stopped

    optimizer.finish()
    replica.publish()
    trained = state.step * settings.batch_size * shape.context
    how = method.precision, method.compiled, hardware.describe(device), team.size, method.micro_batch
    return TrainingSummary(state.step, trained, state.seconds, trained / state.seconds, *how)


def _review_step(schedule: Schedule) -> int:
    return math.ceil(_REVIEW_SHARE * (schedule.steps or 0))
