"""The Python interface to a trained model."""

import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from card import hardware
from card.data.corpus import Tokens
from card.decoding.engine import Engine
from card.decoding.request import Request
from card.decoding.sequence import Sequence
from card.errors import UserError, nearest
from card.metrics.likelihood import Score, score
from card.models.bundle import Bundle
from card.settings import DecodeSettings

Stop = str | Iterable[str] | None


@dataclass(frozen=True)
class Generation:
    """`finish_reason` is "stop" for an end token or stop string, "length" for `max_tokens` or a full context."""

    text: str
    tokens: int
    forwards: int
    seconds: float
    finish_reason: str


class LanguageModel:
    """Keyword arguments are `decode` settings, and override the model's own. Threads may share one instance."""

    def __init__(self, folder: Path, device: str | None = None, compile: bool | None = None) -> None:
        self.bundle = Bundle.load(folder, hardware.device_named(device) if device else hardware.default_device())
        self.tokenizer, self.config = self.bundle.tokenizer, self.bundle.config
        self.engine = Engine(self.bundle, self.config.decode.get("compile") if compile is None else compile)
        self._lock = threading.Lock()

    def settings(self, **changes: Any) -> DecodeSettings:
        known = [spec.name for spec in fields(DecodeSettings)]
        for name in changes.keys() - known:
            raise UserError(f"There is no decode setting {name!r}. {nearest(name, [*known, 'max_tokens', 'stop'])}")
        settings = self.config.decode_settings(**changes)
        self.engine.check(settings)
        return settings

    def sequence(self, prompt: str, max_tokens: int, stop: Stop = (), **settings: Any) -> Sequence:
        """A checked request, ready for `pieces` or the engine."""
        tokens = (self.tokenizer.start, *self.tokenizer.encode(prompt))
        stops = (stop,) if isinstance(stop, str) else tuple(stop or ())
        return self.engine.accept(Request(tokens, max_tokens, self.settings(**settings), stops))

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

    def score(self, text: str, **settings: Any) -> Score:
        """The likelihood of `text`, as one document, under the decoder."""
        if not text:
            raise UserError("There is no text to score. Give one or more characters.")
        return self.score_tokens(np.array([self.tokenizer.start, *self.tokenizer.encode(text)]), **settings)

    def score_tokens(self, tokens: Tokens, most_tokens: int | None = None, **settings: Any) -> Score:
        return score(self.engine.kernels.model, self.tokenizer, tokens, self.settings(**settings), most_tokens)

    def _steps(self, sequences: list[Sequence]) -> Iterator[None]:
        """Drive the engine until the sequences end. Each step also advances other threads' sequences."""
        with self._lock:
            for sequence in sequences:
                self.engine.submit(sequence)
        try:
            for sequence in sequences:
                while True:
                    with self._lock:
                        if sequence.finish_reason is not None:
                            break
                        self.engine.step()
                    yield
        finally:
            with self._lock:
                for sequence in sequences:
                    self.engine.cancel(sequence)
