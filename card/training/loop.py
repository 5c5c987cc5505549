"""The one training loop."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import nn

from card import devices, hardware
from card.data.batches import Batches
from card.data.corpus import Tokens
from card.errors import UserError
from card.models.config import Architecture
from card.objectives.task import Task
from card.settings import TrainSettings
from card.training.metrics_log import MetricsLog, Progress
from card.training.optimizer import Optimizer
from card.training.schedule import Schedule, counted_steps
from card.training.state import TrainingState
from card.training.step import Gradients

_LOG_SECONDS = 0.25
_REVIEW_SHARE = 0.4
_CHECKPOINT_SECONDS = 180
# On a CPU a cold compile costs about 30 s and saves a third of the time from then on.
_COMPILE_FROM_SECONDS, _COMPILE_FROM_FLOPS = 120, 3e13


@dataclass(frozen=True)
class TrainingSummary:
    """`train_seconds` includes compilation. `steps`, `precision` and `compiled` are what a repeat needs."""

    steps: int
    tokens: int
    train_seconds: float
    tokens_per_second: float
    precision: str
    compiled: bool
    hardware: str
    workers: int


def train(
    model: nn.Module,
    task: Task,
    tokens: Tokens,
    shape: Architecture,
    settings: TrainSettings,
    folder: Path,
    review: Callable[[], None] | None = None,
) -> TrainingSummary:
    """Train `model` in place, from the checkpoint in `folder` if there is one. Progress is logged there.

    `review` is called once, two fifths of the way in, and may end the run by raising.
    """
    started = time.perf_counter()
    hardware.keep_freed_memory()
    device = next(model.parameters()).device
    dtype = {"fp32": torch.float32, "bf16": torch.bfloat16}.get(settings.precision) or hardware.fastest_dtype(device)
    step_tokens = settings.batch_size * shape.context
    schedule = Schedule(counted_steps(settings, shape.context, len(tokens)), settings.max_seconds)
    compiled = _should_compile(settings, schedule, step_tokens * shape.training_flops_per_token, device)
    state = TrainingState(model, Optimizer(model, settings, dtype), schedule)
    state.restore(folder)
    batches = Batches(tokens, shape.context, settings.batch_size, settings.seed, task.echoes)
    gradients = Gradients(model, task, batches, dtype, compiled)
    recorder = _Recorder(state, folder, step_tokens, settings.checkpoint_every) if gradients.rank == 0 else None
    started -= state.seconds

    arrived = time.perf_counter()
    with devices.working(device) as give_way:
        # Time spent waiting for the device, or in `review`, is not training.
        started += time.perf_counter() - arrived
        while not state.schedule.finished(state.step):
            started += give_way()
            loss = gradients(state.step)
            state.optimizer.step(state.schedule.rate_scale(state.step))
            state.step += 1
            if state.schedule.max_seconds is not None:
                loss = loss.cpu()  # waits for a GPU, which otherwise runs behind the clock
                state.schedule.observe(state.step, gradients.agreed(time.perf_counter() - started))
            state.seconds = time.perf_counter() - started
            if recorder:
                recorder.after_step(loss)
            if review and state.step == math.ceil(_REVIEW_SHARE * (state.schedule.steps or 0)):
                review()
                started = time.perf_counter() - state.seconds

    state.optimizer.finish()
    trained = state.step * step_tokens
    precision = "bf16" if dtype == torch.bfloat16 else "fp32"
    return TrainingSummary(
        state.step,
        trained,
        state.seconds,
        trained / state.seconds,
        precision,
        compiled,
        hardware.describe(device),
        gradients.workers,
    )


def _should_compile(settings: TrainSettings, schedule: Schedule, step_flops: int, device: torch.device) -> bool:
    if not hardware.can_compile():
        return False
    if settings.compile is not None:
        return settings.compile
    long = (schedule.max_seconds or math.inf) >= _COMPILE_FROM_SECONDS
    return device.type == "cuda" or (long and (schedule.steps or math.inf) * step_flops >= _COMPILE_FROM_FLOPS)


class _Recorder:
    """Writes the metrics and the checkpoints, and never a checkpoint of a diverged run."""

    def __init__(self, state: TrainingState, folder: Path, step_tokens: int, checkpoint_every: int | None) -> None:
        self.state, self.folder, self.step_tokens, self.checkpoint_every = state, folder, step_tokens, checkpoint_every
        self.log = MetricsLog(folder)
        self.log.drop_after(state.step)
        self.losses: list[torch.Tensor] = []
        self.logged_at = self.saved_at = state.seconds

    def after_step(self, loss: torch.Tensor) -> None:
        state = self.state
        self.losses.append(loss)
        if self.checkpoint_every:
            save = state.step % self.checkpoint_every == 0
        else:
            save = state.seconds - self.saved_at >= _CHECKPOINT_SECONDS
        if save or state.seconds - self.logged_at >= _LOG_SECONDS or state.schedule.finished(state.step):
            self._log()
        if save:
            state.save(self.folder)
            self.saved_at = state.seconds

    def _log(self) -> None:
        state = self.state
        loss = sum(each.item() for each in self.losses) / len(self.losses)
        if not math.isfinite(loss):
            raise UserError(f"Training diverged by step {state.step}: the loss is {loss}. Lower train.learning_rate.")
        rate = len(self.losses) * self.step_tokens / (state.seconds - self.logged_at)
        steps = state.schedule.steps if state.schedule.max_seconds is None else None
        self.log.append(Progress(state.step, steps, state.step * self.step_tokens, state.seconds, loss, rate))
        self.losses, self.logged_at = [], state.seconds
