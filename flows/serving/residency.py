"""Which models the engine's process holds, within its bound on memory."""

import math
from collections.abc import Collection
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import torch

from card import hardware
from card.decoding.engine import Engine, cache_bytes_for
from card.errors import UserError
from card.models.bundle import Bundle
from card.models.config import ModelConfig
from flows.serving.messages import Setup, Source

_GPU_SHARE = 0.8
# A small model is held in several packed forms. fbgemm pads a matrix to whole blocks of columns.
_SMALL_BYTES, _PACKED_COLUMNS = 8, 512
_LEAST_CACHE_TOKENS = 1024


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
        cache_bytes, size = self._footprint(source)
        for idle in [each for each in self._residents if each not in busy]:
            if not self._fits(size):
                self.unload(idle)
        if not self._fits(size):
            raise NoRoom
        return _Resident(self._loader.submit(self._load, source, cache_bytes), size)

    def _fits(self, size: int) -> bool:
        return size + sum(each.bytes for each in self._residents.values()) <= self._bound

    def _footprint(self, source: Source) -> tuple[int, int]:
        """The bytes for its caches, and in all. It leaves room, if it can, for the model that replaces it."""
        config = ModelConfig.read(source.folder)
        shape, stored = config.architecture, sum(path.stat().st_size for path in source.folder.glob("*.safetensors"))
        padded = math.ceil(shape.width / _PACKED_COLUMNS) * _PACKED_COLUMNS / shape.width
        each = {"fp16": 2 * padded, "int8": padded, "bf16": 2}.get(self._precision(config), 4)
        weights = int(shape.weights * (_SMALL_BYTES if shape.small else each))
        # The embedding and the head come on top of the packed matrices.
        weights += 2 * max(stored - 2 * shape.weights, 2 * shape.width * shape.vocab_size)
        if (least := weights + cache_bytes_for(shape, min(shape.context, _LEAST_CACHE_TOKENS))) > self._bound:
            raise UserError(
                f"It needs {least / 1e9:.3g} GB, and serve.memory_gb is {self._bound / 1e9:.3g}. Raise that."
            )
        room = self._bound // 2 if weights + cache_bytes_for(shape, shape.context) <= self._bound // 2 else self._bound
        cache_bytes = min(room - weights, cache_bytes_for(shape, self._setup.settings.batch_size * shape.context))
        return cache_bytes, weights + cache_bytes

    def _precision(self, config: ModelConfig) -> str:
        return self._setup.precision or config.decode_settings().precision

    def _load(self, source: Source, cache_bytes: int) -> Engine:
        source.check()
        engine = self._engine(Bundle.load(source.folder, self.device, as_stored=True), cache_bytes)
        hardware.release_freed_memory()
        return engine

    def _engine(self, bundle: Bundle, cache_bytes: int) -> Engine:
        modules = filter(None, (bundle.transformer, bundle.head))
        if not all(weight.isfinite().all() for module in modules for weight in module.parameters()):
            raise UserError("Some of its weights are not numbers.")
        setup, config = self._setup, bundle.config
        chosen = config.decode.get("compile") if setup.compile is None else setup.compile
        return Engine(bundle, chosen is not False, setup.settings.batch_size, self._precision(config), cache_bytes)
