"""The one decoding engine, behind the command line, the Python API, trials and the server."""

from collections import defaultdict, deque
from collections.abc import Iterable

from card.decoding.drafters import CopyDrafter, Drafter, HeadDrafter, MaskDrafter
from card.decoding.exact import ExactDecoder
from card.decoding.kernels import Kernels
from card.decoding.lane import Decoder, Lane
from card.decoding.sequence import Request, Sequence
from card.decoding.single import SingleDecoder
from card.decoding.threshold import ThresholdDecoder
from card.errors import UserError
from card.models.bundle import Bundle
from card.objectives import OBJECTIVES
from card.settings import DecodeSettings

MAX_BATCH = 64
_DRAFTERS: dict[str, type[Drafter]] = {"head": HeadDrafter, "copy": CopyDrafter, "masks": MaskDrafter}


class Engine:
    """Requests of one mode share forward passes; `step` gives each mode its turn. Not thread-safe."""

    def __init__(self, bundle: Bundle, compile: bool | None = None, max_batch: int = MAX_BATCH) -> None:
        self.bundle, self.max_batch = bundle, max_batch
        self.kernels = Kernels(bundle, compile)
        self._waiting: deque[Sequence] = deque()
        self._lanes: dict[tuple[object, ...], Lane] = {}

    def check(self, settings: DecodeSettings) -> None:
        """Refuse settings that this model cannot decode with."""
        objective = self.bundle.config.objective
        modes = OBJECTIVES[objective].modes
        if settings.mode not in modes:
            raise UserError(f"A model trained as {objective} has no {settings.mode} mode. Use {' or '.join(modes)}.")
        if settings.drafts == "masks" and "threshold" not in modes:
            raise UserError(f"A model trained as {objective} cannot read masks. Use decode.drafts=auto.")
        if settings.drafts == "head" and self.bundle.head is None:
            raise UserError("This model has no draft head. Train one with `card adapt`, or use decode.drafts=auto.")

    def accept(self, request: Request) -> Sequence:
        """Check a request and make its sequence, without touching the engine."""
        shape = self.kernels.shape
        self.check(request.settings)
        request.check(shape.context, shape.vocab_size)
        return Sequence(request, self.bundle.tokenizer, shape.context)

    def submit(self, sequence: Sequence) -> None:
        self._waiting.append(sequence)

    def cancel(self, sequence: Sequence) -> None:
        sequence.finish_reason = sequence.finish_reason or "cancelled"
        for lane in self._lanes.values():
            lane.release_finished()

    def step(self) -> None:
        """Start the waiting sequences that fit; if there are none, make one pass for the running ones."""
        if self._waiting and (room := self.max_batch - sum(len(lane.sequences) for lane in self._lanes.values())):
            joining: dict[Lane, list[Sequence]] = defaultdict(list)
            for _ in range(min(room, len(self._waiting))):
                if (sequence := self._waiting.popleft()).finish_reason is None:
                    joining[self._lane(sequence.settings)].append(sequence)
            for lane, sequences in joining.items():
                lane.join(sequences)
            return
        for lane in self._lanes.values():
            if lane.sequences:
                lane.step()

    def run(self, requests: Iterable[Request]) -> list[Sequence]:
        sequences = [self.accept(request) for request in requests]
        self._waiting.extend(sequences)
        self.finish(sequences)
        return sequences

    def finish(self, sequences: Iterable[Sequence]) -> None:
        for sequence in sequences:
            while sequence.finish_reason is None:
                self.step()

    def _lane(self, settings: DecodeSettings) -> Lane:
        key = (settings.mode, settings.drafts, settings.draft_length) if settings.mode == "exact" else (settings.mode,)
        if key not in self._lanes:
            self._lanes[key] = Lane(self.kernels, self._decoder(settings))
        return self._lanes[key]

    def _decoder(self, settings: DecodeSettings) -> Decoder:
        if settings.mode != "exact":
            return SingleDecoder() if settings.mode == "single" else ThresholdDecoder()
        source = settings.drafts if settings.drafts != "auto" else "head" if self.bundle.head else "copy"
        return ExactDecoder(_DRAFTERS[source](), settings.draft_length)
