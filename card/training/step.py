"""One optimizer step of one worker."""

import numpy as np
import torch
from torch import Tensor

from card.data.batches import Batches
from card.objectives.task import Task
from card.training.optimizer import Optimizer
from card.training.replica import Replica

_WARM_STEPS, _MOST_GRAPHED_PASSES = 2, 8


class Stepper:
    """Called with a step's number, takes that step and returns this worker's part of its loss.

    Every worker draws the whole batch's masks and weights, and takes its own rows of them. So neither the number of
    workers nor that of micro-batches changes the result.
    """

    def __init__(self, replica: Replica, optimizer: Optimizer, task: Task, batches: Batches) -> None:
        self.replica, self.optimizer, self.task, self.batches = replica, optimizer, task, batches
        self.method, team = replica.method, replica.team
        self._own = slice(team.rank, None, team.size)
        self._on_gpu = self.method.device.type == "cuda"
        self._ahead: dict[int, list[Tensor]] = {}
        # A small model's kernels are over before Python has launched the next. Echoes look windows up on the CPU.
        alone = not team.joined and task.echoes == 1 and self.method.micro_steps <= _MOST_GRAPHED_PASSES
        self._graph = _Graph(self.method.device) if self._on_gpu and self.method.compiled and alone else None

    def __call__(self, step: int, rate_scale: float) -> float:
        rows = self._ahead.pop(step, None) or self._rows(step)
        self.optimizer.set_rate(rate_scale)
        loss = self._graph(self, rows) if self._graph else self.take(self.on_device(rows))
        if self._on_gpu:
            self._ahead = {step + 1: self._rows(step + 1)}
        return loss.item()

    def on_device(self, rows: list[Tensor]) -> list[Tensor]:
        return [each.to(self.method.device, non_blocking=True) for each in rows]

    def take(self, rows: list[Tensor]) -> Tensor:
        count, losses = self.method.micro_steps, []
        for number, part in enumerate(zip(*(each.tensor_split(count) for each in rows), strict=True), 1):
            # All workers make as many passes, so one that has run out of rows repeats one, which does not count.
            counts = len(part[0]) > 0
            given = list(part) if counts else [each[:1] for each in rows]
            losses.append(self.replica.add_gradients(given, counts, last=number == count))
        self.optimizer.step()
        return torch.stack(losses).sum()

    def _rows(self, step: int) -> list[Tensor]:
        seed = np.random.SeedSequence(self.batches.seed, spawn_key=[step]).generate_state(1)
        windows = self.batches.only(self._own, step)
        examples = self.task.examples(windows, torch.Generator().manual_seed(int(seed[0])))
        rows = [each[self._own].contiguous() for each in examples]
        return [each.pin_memory() for each in rows] if self._on_gpu else rows


class _Graph:
    """The whole step as one CUDA graph, captured once the first steps have compiled it."""

    def __init__(self, device: torch.device) -> None:
        self.calls = 0
        self.graph, self.stream = torch.cuda.CUDAGraph(), torch.cuda.Stream(device)

    def __call__(self, stepper: Stepper, rows: list[Tensor]) -> Tensor:
        """It keeps no `stepper`: in a cycle, the graph's memory would outlast the training."""
        self.calls += 1
        if self.calls <= _WARM_STEPS:
            self.stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self.stream):
                loss = stepper.take(stepper.on_device(rows))
            torch.cuda.current_stream().wait_stream(self.stream)
            return loss
        if self.calls == _WARM_STEPS + 1:
            self.inputs = stepper.on_device(rows)
            with torch.cuda.graph(self.graph, stream=self.stream):
                self.loss = stepper.take(self.inputs)
        for place, each in zip(self.inputs, rows, strict=True):
            place.copy_(each, non_blocking=True)
        self.graph.replay()
        return self.loss
