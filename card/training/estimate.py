"""What a training will take, worked out without running it."""

import math
from dataclasses import dataclass

import torch

from card import hardware
from card.models.bundle import blank
from card.models.config import Architecture
from card.models.tracformer import network_of
from card.settings import TrainSettings
from card.training.method import Method
from card.training.schedule import counted_steps

# Training's share of the rate of large matrix products: measured on a CPU, and assumed on a GPU.
_CPU_SHARE, _GPU_SHARE, _SMALL_ON_GPU_SHARE = 0.6, 0.5, 0.2
_UNCOMPILED_SHARE, _RECOMPUTED_WORK = 0.7, 4 / 3


@dataclass(frozen=True)
class Estimate:
    """`memory_bytes` is one worker's. It and `seconds` are estimates."""

    parameters: int
    steps: int
    tokens: int
    flops: float
    workers: int
    micro_batch: int
    micro_steps: int
    precision: str
    memory_bytes: int
    checkpoint_bytes: int
    hardware: str
    seconds: float


def estimate(
    shape: Architecture, settings: TrainSettings, corpus_tokens: int, device: torch.device, workers: int, devices: int
) -> Estimate:
    """For `workers` on as many `devices` like this one."""
    steps = counted_steps(settings, shape.context, corpus_tokens)
    method = Method.choose(shape, settings, steps, device, workers if workers > 1 else None)
    share = _CPU_SHARE if device.type == "cpu" else _SMALL_ON_GPU_SHARE if shape.small else _GPU_SHARE
    rate = devices * hardware.matrix_rate(device, method.dtype) * share
    rate *= (1 if method.compiled else _UNCOMPILED_SHARE) / (_RECOMPUTED_WORK if method.recompute else 1)
    step_tokens = settings.batch_size * shape.context
    step_flops = step_tokens * shape.training_flops_per_token
    step_seconds = step_flops * method.rows_per_token / rate
    steps = max(1, int(min(steps or math.inf, (settings.max_seconds or math.inf) / step_seconds)))
    parameters = sum(weight.numel() for weight in blank(lambda: network_of(shape)).parameters())
    return Estimate(
        parameters=parameters,
        steps=steps,
        tokens=steps * step_tokens,
        flops=float(steps * step_flops),
        workers=workers,
        micro_batch=method.micro_batch,
        micro_steps=method.micro_steps,
        precision=method.precision,
        memory_bytes=method.state_bytes + method.activation_bytes,
        checkpoint_bytes=parameters * (12 if settings.averaging else 8) + 8 * shape.vocab_size * shape.width,
        hardware=hardware.describe(device),
        seconds=steps * step_seconds,
    )
