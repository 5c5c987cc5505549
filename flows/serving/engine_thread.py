"""Runs the decoding engine in a thread of its own, and hands its text to the event loop."""

import asyncio
import queue
import threading
from collections.abc import AsyncGenerator
from dataclasses import dataclass, field
from time import monotonic

from card import devices
from card.decoding.engine import Engine
from card.decoding.sequence import Sequence

# A pass takes far less time than sending a chunk does, so a stream's text is gathered for this long.
_CHUNK_SECONDS = 0.02


@dataclass(frozen=True)
class Piece:
    index: int
    text: str
    finish_reason: str | None


@dataclass(eq=False)
class _Job:
    sequences: dict[int, Sequence]
    streamed: bool
    loop: asyncio.AbstractEventLoop
    replies: asyncio.Queue[list[Piece] | Exception | None] = field(default_factory=asyncio.Queue)
    abandoned: bool = False
    next_chunk: float = 0.0

    def reply(self, message: list[Piece] | Exception | None) -> None:
        self.loop.call_soon_threadsafe(self.replies.put_nowait, message)


class EngineThread:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._arrivals: queue.SimpleQueue[_Job] = queue.SimpleQueue()
        self._jobs: list[_Job] = []
        threading.Thread(target=self._work, name="engine", daemon=True).start()

    async def decode(self, sequences: list[Sequence], streamed: bool) -> AsyncGenerator[Piece, None]:
        """Each sequence's text: in pieces if `streamed`, otherwise whole. Leaving early frees their slots."""
        job = _Job(dict(enumerate(sequences)), streamed, asyncio.get_running_loop())
        self._arrivals.put(job)
        try:
            while (reply := await job.replies.get()) is not None:
                if isinstance(reply, Exception):
                    raise reply
                for piece in reply:
                    yield piece
        finally:
            job.abandoned = True

    def _work(self) -> None:
        while True:
            self._admit(self._arrivals.get())
            with devices.working(self._engine.kernels.device) as give_way:
                while self._jobs:
                    give_way()
                    while not self._arrivals.empty():
                        self._admit(self._arrivals.get())
                    self._step()

    def _admit(self, job: _Job) -> None:
        self._jobs.append(job)
        for sequence in job.sequences.values():
            self._engine.submit(sequence)

    def _step(self) -> None:
        try:
            self._engine.step()
        except Exception as error:
            # The thread must outlive a failed pass, or every later request would hang.
            for job in self._jobs:
                job.abandoned = True
                job.reply(error)
        self._jobs = [job for job in self._jobs if self._deliver(job)]

    def _deliver(self, job: _Job) -> bool:
        """Send what is due; return whether the job goes on."""
        if job.abandoned:
            for sequence in job.sequences.values():
                self._engine.cancel(sequence)
            return False
        due, pieces = job.streamed and monotonic() >= job.next_chunk, []
        for index, sequence in job.sequences.items():
            if sequence.finish_reason or due:
                text = sequence.text.take(final=sequence.finish_reason is not None)
                if text or sequence.finish_reason:
                    pieces.append(Piece(index, text, sequence.finish_reason))
        if pieces:
            job.next_chunk = monotonic() + _CHUNK_SECONDS
            job.sequences = {index: each for index, each in job.sequences.items() if not each.finish_reason}
            job.reply(pieces)
        if not job.sequences:
            job.reply(None)
        return bool(job.sequences)
