"""How a training is carried out on a device. None of it changes the result by more than rounding."""

import math
from dataclasses import dataclass, replace

import torch

from card import hardware
from card.models.config import Architecture
from card.models.output_loss import MOST_LOGITS, piece_count
from card.settings import TrainSettings

# On a CPU a cold compile costs about 30 s and saves a third of the time from then on.
_COMPILE_FROM_SECONDS, _COMPILE_FROM_FLOPS = 120, 3e13
_CPU_ACTIVATION_BYTES, _GPU_SHARE = 4 * 10**9, 0.8


@dataclass(frozen=True)
class Method:
    """A worker takes its windows in `micro_steps` passes of at most `micro_batch`."""

    device: torch.device
    shape: Architecture
    settings: TrainSettings
    workers: int
    dtype: torch.dtype
    compiled: bool
    sharded: bool
    micro_batch: int

    @classmethod
    def choose(
        cls, shape: Architecture, settings: TrainSettings, steps: int | None, device: torch.device, workers: int | None
    ) -> "Method":
        """`workers` is None outside a process group."""
        named = {"fp32": torch.float32, "bf16": torch.bfloat16}
        dtype = named.get(settings.precision) or hardware.fastest_dtype(device)
        compiled = _should_compile(shape, settings, steps, device)
        sharded = workers is not None and settings.parallelism == "fsdp"
        method = cls(device, shape, settings, workers or 1, dtype, compiled, sharded, micro_batch=1)
        passes = math.ceil(method.windows / (settings.micro_batch or method._most_windows()))
        return replace(method, micro_batch=math.ceil(method.windows / passes))

    @property
    def precision(self) -> str:
        return "bf16" if self.dtype == torch.bfloat16 else "fp32"

    @property
    def recompute(self) -> bool:
        return self.settings.recompute

    @property
    def windows(self) -> int:
        """Of the worker that has most."""
        return math.ceil(self.settings.batch_size / self.workers)

    @property
    def micro_steps(self) -> int:
        return math.ceil(self.windows / self.micro_batch)

    @property
    def in_pieces(self) -> bool:
        return piece_count(self.micro_batch * self.shape.context, self.shape.vocab_size, self.device) > 1

    @property
    def by_block(self) -> bool:
        """Blocks share one compiled graph, which is built as fast for 33 of them as for one."""
        return not self.shape.small or self.sharded or self.recompute or self.in_pieces

    @property
    def rows_per_token(self) -> float:
        """BD3LM reads each window twice, and CARD adds a few masks."""
        return 2 if 1 < self.shape.attention_block < self.shape.context else 1.1

    @property
    def state_bytes(self) -> int:
        """A worker's weights, gradients, optimizer state and the optimizer's scratch space, all fp32."""
        shape = self.shape
        matrices, tables = shape.layers * shape.block_weights, 2 * shape.vocab_size * shape.width
        held = 20 * matrices + 16 * tables + 4 * (matrices + tables) * bool(self.settings.averaging)
        return held // self.workers + 8 * tables if self.sharded else held

    @property
    def activation_bytes(self) -> int:
        rows = self.micro_batch * self.shape.context
        logits = min(rows * self.shape.vocab_size, MOST_LOGITS[self.device.type])
        return self.micro_batch * self._window_bytes() + logits * (6 if self.compiled else 16)

    def _window_bytes(self) -> int:
        """An estimate of what a window's forward pass keeps for its backward pass."""
        shape = self.shape
        block = (24 * shape.width + 6 * shape.feed_forward) * self.dtype.itemsize // 2
        block = block if self.compiled else 64 * shape.width + 16 * shape.feed_forward
        kept = shape.cache_layers * 4 * shape.width + 2 * block if self.recompute else (shape.cache_layers + 1) * block
        # A Tracformer gathers tiles of keys.
        return int((2 if shape.encoder else self.rows_per_token) * shape.context * kept)

    def _most_windows(self) -> int:
        room = _CPU_ACTIVATION_BYTES
        if self.device.type == "cuda":
            total = torch.cuda.get_device_properties(self.device).total_memory
            room = int(_GPU_SHARE * total) - self.state_bytes - 16 * MOST_LOGITS["cuda"]
        return max(1, room // self._window_bytes())


def _should_compile(shape: Architecture, settings: TrainSettings, steps: int | None, device: torch.device) -> bool:
    if not hardware.can_compile():
        return False
    if settings.compile is not None:
        return settings.compile
    long = (settings.max_seconds or math.inf) >= _COMPILE_FROM_SECONDS
    flops = (steps or math.inf) * settings.batch_size * shape.context * shape.training_flops_per_token
    return device.type == "cuda" or (long and flops >= _COMPILE_FROM_FLOPS)
