"""Which models the engine's process holds, within its bound on memory."""

from collections.abc import Collection
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import torch

from card import hardware
from card.decoding.engine import Engine
from card.errors import UserError
from card.models.bundle import Bundle
from card.models.config import ModelConfig
from card.objectives import OBJECTIVES
from flows.serving.messages import Setup, Source

_GPU_SHARE = 0.8
# Stored in fp16, a weight is held in fp32 and in two packed forms.
_HELD_PER_STORED_BYTE = 4


class NoRoom(Exception):
    """The model fits only once another is idle."""


@dataclass(frozen=True)
class _Resident:
    engine: Future[Engine]
    bytes: int


class Residency:
    """Models load in the background when they are wanted, and the longest unused make room."""

    def __init__(self, setup: Setup) -> None:
        self._setup, self.device = setup, hardware.default_device()
        default = setup.host_bytes
        if self.device.type == "cuda":
            whole = torch.cuda.get_device_properties(self.device).total_memory
            default = int(_GPU_SHARE * whole * (setup.settings.gpus or 1))
        self._bound = int(setup.settings.memory_gb * 1e9) if setup.settings.memory_gb else default
        self._residents: dict[Source, _Resident] = {}
        self._loader = ThreadPoolExecutor(1, "loader")

    @property
    def sources(self) -> list[Source]:
        """The longest unused first."""
        return list(self._residents)

    def engine(self, source: Source, busy: Collection[Source]) -> Engine | None:
        """None while it loads. Raises what loading raised."""
        resident = self._residents.pop(source, None) or self._begin(source, busy)
        if (done := resident.engine.done()) and (error := resident.engine.exception()):
            raise error
        self._residents[source] = resident
        return resident.engine.result() if done else None

    def unload(self, source: Source) -> None:
        if self._residents[source].engine.done():
            del self._residents[source]

    def _begin(self, source: Source, busy: Collection[Source]) -> _Resident:
        batch_size, size = self._footprint(source)
        for idle in [each for each in self._residents if each not in busy]:
            if not self._fits(size):
                self.unload(idle)
        if not self._fits(size):
            raise NoRoom
        return _Resident(self._loader.submit(self._load, source, batch_size), size)

    def _fits(self, size: int) -> bool:
        return size + sum(each.bytes for each in self._residents.values()) <= self._bound

    def _footprint(self, source: Source) -> tuple[int, int]:
        """A batch size, and the most bytes that it needs. It leaves room, if it can, for the model that replaces it."""
        config = ModelConfig.read(source.folder)
        weights = _HELD_PER_STORED_BYTE * sum(path.stat().st_size for path in source.folder.glob("*.safetensors"))
        shape = config.architecture
        # Each mode has a cache of its own.
        row = len(OBJECTIVES[config.objective].modes) * shape.context * shape.layers * 2 * shape.kv_heads
        row *= shape.head_width * torch.float32.itemsize
        if weights + row > self._bound:
            raise UserError(
                f"It needs {(weights + row) / 1e9:.3g} GB, and serve.memory_gb is {self._bound / 1e9:.3g}. Raise that."
            )
        room = self._bound // 2 if weights + row <= self._bound // 2 else self._bound
        batch_size = min(self._setup.settings.batch_size, (room - weights) // row)
        return batch_size, weights + batch_size * row

    def _load(self, source: Source, batch_size: int) -> Engine:
        source.check()
        bundle = Bundle.load(source.folder, self.device)
        modules = filter(None, (bundle.transformer, bundle.head))
        if not all(weight.isfinite().all() for module in modules for weight in module.parameters()):
            raise UserError("Some of its weights are not numbers.")
        chosen = bundle.config.decode.get("compile") if self._setup.compile is None else self._setup.compile
        return Engine(bundle, chosen is not False, batch_size)
