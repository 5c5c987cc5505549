"""The one decoding engine, behind the command line, the Python API, trials and the server."""

from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import replace

import torch
from torch import Tensor

from card.decoding.contextual import ContextualDecoder
from card.decoding.drafters import CopyDrafter, Drafter, HeadDrafter, MaskDrafter
from card.decoding.exact import ExactDecoder
from card.decoding.gaps import Gaps
from card.decoding.kernels import Kernels
from card.decoding.lane import PROMPT_ROWS, Decoder, Lane
from card.decoding.reader import Reader
from card.decoding.request import Request
from card.decoding.sequence import Sequence
from card.decoding.single import SingleDecoder
from card.decoding.threshold import ThresholdDecoder
from card.decoding.unmasking import UnmaskingDecoder
from card.errors import UserError
from card.models.bundle import Bundle
from card.models.config import Architecture, ModelConfig
from card.objectives import OBJECTIVES
from card.settings import DecodeSettings

MAX_BATCH = 64
# What a step may spend on prompts while other sequences wait for their turn: some 30 ms of a core or a GPU.
_PROMPT_FLOPS = {"cpu": 3e9, "cuda": 3e12}
# With fewer rows than these, much of a pass goes on reading the weights.
_FEWEST_PROMPT_ROWS, _IDLE_FACTOR = 128, 32
_DRAFTERS: dict[str, type[Drafter]] = {"head": HeadDrafter, "copy": CopyDrafter, "masks": MaskDrafter}
# Each mode has a cache with rows to spare, and holds its old one while it fills a new one.
_CACHE_SLACK = 4


def cache_bytes_for(shape: Architecture, tokens: int) -> int:
    return _CACHE_SLACK * tokens * shape.cache_bytes_per_token


def check_settings(config: ModelConfig, settings: DecodeSettings) -> None:
    """Refuse settings that this model cannot decode with."""
    objective, modes = config.objective, OBJECTIVES[config.objective].modes
    if settings.mode not in modes:
        teaching = ", or teach it with `card train train.init=MODEL`"
        raise UserError(
            f"A model trained as {objective} has no {settings.mode} mode. "
            f"Use {' or '.join(modes)}{teaching * (settings.mode == 'threshold' and config.architecture.causal)}."
        )
    if settings.drafts == "masks" and "threshold" not in modes:
        raise UserError(f"A model trained as {objective} cannot read masks. Use decode.drafts=auto.")
    if settings.drafts == "head" and config.draft_head is None:
        raise UserError("This model has no draft head. Train one with `card adapt`, or use decode.drafts=auto.")


def check_infills(config: ModelConfig) -> None:
    if not OBJECTIVES[config.objective].infills:
        able = " or ".join(name for name, each in OBJECTIVES.items() if each.infills)
        raise UserError(
            f"A model trained as {config.objective} reads from the left, and cannot see the right side of a gap. "
            f"Train one with objective.name={able}."
        )


class Engine:
    """Requests of one mode share forward passes; `step` gives each mode its turn. Not thread-safe."""

    def __init__(
        self,
        bundle: Bundle,
        compile: bool | None = None,
        max_batch: int = MAX_BATCH,
        precision: str = "auto",
        cache_bytes: int | None = None,
    ) -> None:
        """The caches stay within `cache_bytes`: sequences wait for room, and give theirs up when others grow."""
        self.kernels, self.max_batch = Kernels(bundle, compile, precision), max_batch
        self.bundle, shape = replace(bundle, transformer=self.kernels.model), self.kernels.shape
        longest = shape.context + (not shape.causal)
        whole = max_batch * longest
        allowed = whole if cache_bytes is None else cache_bytes // cache_bytes_for(shape, tokens=1)
        self._cache_tokens = allowed if shape.causal else max(allowed, longest)
        self.context, self._bounded = min(shape.context, self._cache_tokens), self._cache_tokens < whole
        affordable = _PROMPT_FLOPS[self.kernels.device.type] / 2 / shape.weights
        self.prompt_rows, self._idle_rows = (max(_FEWEST_PROMPT_ROWS, int(n * affordable)) for n in (1, _IDLE_FACTOR))
        self._waiting: deque[Sequence] = deque()
        self._readers: deque[Reader] = deque()
        self._lanes: dict[tuple[object, ...], Lane] = {}

    def check(self, settings: DecodeSettings) -> None:
        check_settings(self.bundle.config, settings)
        if settings.precision not in ("auto", self.kernels.precision):
            raise UserError(f"This engine holds {self.kernels.precision} weights, not {settings.precision}.")

    def accept(self, request: Request) -> Sequence:
        """Check a request and make its sequence, without touching the engine."""
        self.check(request.settings)
        config, shape = self.bundle.config, self.kernels.shape
        if request.ahead:
            check_infills(config)
        if request.rate_prompt and not shape.causal:
            raise UserError(f"A model trained as {config.objective} cannot rate a prompt. Score it with `card eval`.")
        request.check(self.context, shape.vocab_size)
        return Sequence(request, self.bundle.tokenizer, shape, self.context)

    def submit(self, sequence: Sequence) -> None:
        sequence.cached = 0
        self._waiting.append(sequence)

    @torch.inference_mode()
    def cancel(self, sequence: Sequence) -> None:
        sequence.finish_reason = sequence.finish_reason or "cancelled"
        for lane in self._lanes.values():
            lane.release_finished()

    @property
    def running(self) -> int:
        """How many sequences have a place in the batch."""
        return len(self._placed())

    @torch.inference_mode()
    def step(self) -> None:
        """Read a bounded amount of the waiting prompts, then make one pass for each mode that was already running."""
        if self._bounded:
            self._make_room()
        lanes = [lane for lane in self._lanes.values() if lane.sequences]
        if self._waiting or self._readers:
            rows = self.prompt_rows if lanes else self._idle_rows
            self._admit(rows)
            self._read(rows)
        for lane in lanes:
            lane.step()

    def reset(self) -> None:
        """Forget every sequence, as after a pass that raised. They may be submitted again, and go on."""
        self._waiting.clear()
        self._readers.clear()
        self._lanes.clear()

    def run(self, requests: Iterable[Request]) -> list[Sequence]:
        sequences = [self.accept(request) for request in requests]
        self._waiting.extend(sequences)
        self.finish(sequences)
        return sequences

    def finish(self, sequences: Iterable[Sequence]) -> None:
        for sequence in sequences:
            while sequence.finish_reason is None:
                self.step()

    def _placed(self) -> list[Sequence]:
        decoding = [sequence for lane in self._lanes.values() for sequence in lane.sequences]
        return [*decoding, *(reader.sequence for reader in self._readers)]

    def _fit(self, sequences: list[Sequence]) -> bool:
        return len(sequences) * max((each.room for each in sequences), default=0) <= self._cache_tokens

    def _make_room(self) -> None:
        """The sequence that is quickest to read again goes back to the head of the queue."""
        while not self._fit(placed := self._placed()):
            leaving = min(placed, key=lambda sequence: sequence.cached)
            self._readers = deque(reader for reader in self._readers if reader.sequence is not leaving)
            for lane in self._lanes.values():
                if leaving in lane.sequences:
                    lane.release([lane.sequences.index(leaving)])
            leaving.cached = 0
            self._waiting.appendleft(leaving)

    def _piece(self, rows: int) -> int:
        """How many tokens of one prompt a pass may take, while `rows` are left to spend."""
        return min(rows, PROMPT_ROWS, self.kernels.longest_piece)

    def _admit(self, rows: int) -> None:
        """Short prompts start at once, up to `rows` tokens in all. The others wait for `_read`, and hold up none."""
        joining: dict[Lane, list[Sequence]] = defaultdict(list)
        placed = self._placed()
        room, longest = self.max_batch - len(placed), self._piece(rows)
        while self._waiting and room > 0 and rows > 0:
            if (sequence := self._waiting.popleft()).finish_reason is not None:
                continue
            if self._bounded and not self._fit(placed := [*placed, sequence]):
                self._waiting.appendleft(sequence)
                break
            room -= 1
            if sequence.request.rate_prompt or (len(sequence.tokens) > longest and self.kernels.shape.causal):
                self._readers.append(Reader(self.kernels, sequence))
            else:
                joining[self._lane(sequence.settings)].append(sequence)
                rows -= len(sequence.tokens)
        for lane, sequences in joining.items():
            lane.join(sequences)

    def _read(self, rows: int) -> None:
        read: dict[Lane, dict[Sequence, Tensor]] = defaultdict(dict)
        while self._readers and rows > 0:
            if (sequence := (reader := self._readers[0]).sequence).finish_reason is None:
                rows -= reader.advance(self._piece(rows))
            if sequence.finish_reason is None and reader.done:
                read[self._lane(sequence.settings)][sequence] = reader.store
            if sequence.finish_reason is not None or reader.done:
                self._readers.popleft()
        for lane, caches in read.items():
            lane.join(list(caches), caches)

    def _lane(self, settings: DecodeSettings) -> Lane:
        key = (settings.mode, settings.drafts, settings.draft_length) if settings.mode == "exact" else (settings.mode,)
        if key not in self._lanes:
            self._lanes[key] = Lane(self.kernels, self._decoder(settings), self.max_batch)
        return self._lanes[key]

    def _decoder(self, settings: DecodeSettings) -> Decoder:
        if not (shape := self.kernels.shape).causal:
            gaps = Gaps(self.bundle.tokenizer, self.kernels.device)
            return UnmaskingDecoder(gaps, shape.attention_block) if shape.denoises else ContextualDecoder(gaps)
        if settings.mode != "exact":
            return SingleDecoder() if settings.mode == "single" else ThresholdDecoder()
        source = settings.drafts if settings.drafts != "auto" else "head" if self.bundle.head else "copy"
        return ExactDecoder(_DRAFTERS[source](), settings.draft_length)
