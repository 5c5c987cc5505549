"""The Python interface to a trained model."""

import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields, replace
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import torch

from card import hardware
from card.data.bulk import Tokens
from card.data.queries import Query
from card.decoding.engine import Engine, check_infills, check_settings
from card.decoding.request import Request
from card.decoding.sequence import Sequence
from card.errors import UserError, nearest
from card.infilling import Template
from card.metrics.likelihood import Score, score
from card.models.bundle import Bundle
from card.models.config import ModelConfig
from card.models.precision import require_kernel
from card.settings import DecodeSettings

Stop = str | Iterable[str] | None
_LIMITS = "max_tokens", "stop"


@dataclass(frozen=True)
class Generation:
    """`finish_reason` is "stop" for an end token or stop string, "length" for `max_tokens` or a full context."""

    text: str
    tokens: int
    forwards: int
    seconds: float
    finish_reason: str


@dataclass(frozen=True)
class Infill:
    """`text` is the whole, and `fills` holds what went into each gap."""

    text: str
    fills: list[str]
    tokens: int
    forwards: int
    seconds: float


def check_model(folder: Path, decode: dict[str, Any]) -> ModelConfig:
    """Refuse a damaged model, or `decode` settings that it cannot have, without reading a large one's weights."""
    config = Bundle.load(folder, torch.device("cpu"), as_stored=True).config
    check_settings(config, config.decode_settings(**decode))
    return config


class LanguageModel:
    """Keyword arguments are `decode` settings, and override the model's own. Threads may share one instance."""

    def __init__(
        self, folder: Path, device: str | None = None, compile: bool | None = None, precision: str | None = None
    ) -> None:
        config = ModelConfig.read(folder)
        chosen = {name: value for name, value in (("compile", compile), ("precision", precision)) if value is not None}
        self.folder, self.config = folder, replace(config, decode=config.decode | chosen)
        self._device = hardware.device_named(device) if device else hardware.default_device()
        self._lock = threading.RLock()
        self._engines: dict[str, Engine] = {}
        self.engine = self.engine_for(self.config.decode_settings())
        self.bundle, self.tokenizer = self.engine.bundle, self.engine.bundle.tokenizer

    def engine_for(self, settings: DecodeSettings) -> Engine:
        """Each precision has its own copy of the weights, made when it is first asked for."""
        with self._lock:
            if (precision := settings.precision) not in self._engines:
                require_kernel(precision, self._device)
                bundle = Bundle.load(self.folder, self._device, as_stored=True)
                engine = Engine(bundle, self.config.decode.get("compile"), precision=precision)
                self._engines[precision] = self._engines.setdefault(engine.kernels.precision, engine)
                hardware.release_freed_memory()
            return self._engines[precision]

    def settings(self, **changes: Any) -> DecodeSettings:
        known = [spec.name for spec in fields(DecodeSettings)]
        for name in changes.keys() - known:
            advice = "This call does not take it." if name in _LIMITS else nearest(name, [*known, *_LIMITS])
            raise UserError(f"There is no decode setting {name!r}. {advice}")
        settings = self.config.decode_settings(**changes)
        self.engine_for(settings).check(settings)
        return settings

    def sequence(self, prompt: str, max_tokens: int, stop: Stop = (), **settings: Any) -> Sequence:
        """A checked request, ready for `pieces` or the engine."""
        tokens, chosen = self.tokenizer.opened(self.tokenizer.encode(prompt)), self.settings(**settings)
        stops = (stop,) if isinstance(stop, str) else tuple(stop or ())
        return self.engine_for(chosen).accept(Request(tokens, max_tokens, chosen, stops))

    def generate(self, prompt: str = "", max_tokens: int = 128, stop: Stop = (), **settings: Any) -> Generation:
        return self.generate_many([prompt], max_tokens, stop, **settings)[0]

    def generate_many(
        self, prompts: Iterable[str], max_tokens: int = 128, stop: Stop = (), **settings: Any
    ) -> list[Generation]:
        """One generation for each prompt, decoded in batches. Their `seconds` is that of the whole call."""
        if isinstance(prompts, str):
            raise UserError("generate_many takes a list of prompts. For one prompt, use generate.")
        started = perf_counter()
        sequences = [self.sequence(prompt, max_tokens, stop, **settings) for prompt in prompts]
        for _ in self._steps(sequences):
            pass
        seconds = perf_counter() - started
        return [
            Generation(each.text.take(final=True), len(each.generated), each.forwards, seconds, str(each.finish_reason))
            for each in sequences
        ]

    def stream(self, prompt: str = "", max_tokens: int = 128, stop: Stop = (), **settings: Any) -> Iterator[str]:
        """Pieces of text, as the passes make them."""
        return self.pieces(self.sequence(prompt, max_tokens, stop, **settings))

    def pieces(self, sequence: Sequence) -> Iterator[str]:
        for _ in self._steps([sequence]):
            with self._lock:
                piece = sequence.text.take(final=False)
            if piece:
                yield piece
        if piece := sequence.text.take(final=True):
            yield piece

    def infill(self, text: str, **settings: Any) -> Infill:
        """Fill each gap, such as `[[3]]`, with that many tokens, from the text on both sides."""
        check_infills(self.config)
        started, chosen = perf_counter(), self.settings(**settings)
        template = Template.parse(text, self.tokenizer)
        sequence = self.engine_for(chosen).accept(template.request(chosen))
        for _ in self._steps([sequence]):
            pass
        fills, tokens = template.fills(sequence.tokens, self.tokenizer), sum(token < 0 for token in template.tokens)
        return Infill(template.filled(fills), fills, tokens, sequence.forwards, perf_counter() - started)

    def score(self, text: str, **settings: Any) -> Score:
        """The likelihood of `text`, as one document, under the decoder."""
        if not text:
            raise UserError("There is no text to score. Give one or more characters.")
        return self.score_tokens(np.array([self.tokenizer.start, *self.tokenizer.encode(text)]), **settings)

    def score_tokens(
        self,
        tokens: Tokens,
        most_tokens: int | None = None,
        window: int | None = None,
        query: Query | None = None,
        **settings: Any,
    ) -> Score:
        chosen = self.settings(**settings)
        return score(self.engine_for(chosen).kernels.model, self.tokenizer, tokens, chosen, most_tokens, window, query)

    def _steps(self, sequences: list[Sequence]) -> Iterator[None]:
        """Drive the engine until the sequences end. Each step also advances other threads' sequences."""
        engine = self.engine_for(sequences[0].settings) if sequences else self.engine
        with self._lock:
            for sequence in sequences:
                engine.submit(sequence)
        try:
            for sequence in sequences:
                while True:
                    with self._lock:
                        if sequence.finish_reason is not None:
                            break
                        engine.step()
                    yield
        finally:
            with self._lock:
                for sequence in sequences:
                    engine.cancel(sequence)
