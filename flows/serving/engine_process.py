"""The process that decodes for a replica. Apart, it shares no interpreter lock with HTTP, and can be killed."""

import gc
import logging
import os
import select
import sys
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from time import monotonic

import torch

from card import devices
from card.decoding.engine import Engine
from card.decoding.sequence import Sequence
from card.errors import UserError
from flows.serving.errors import ApiError
from flows.serving.messages import Cancel, Job, Keep, Report, Setup, Source, Update
from flows.serving.residency import NoRoom, Residency

# A pass takes far less time than sending a chunk does, so a stream's text is gathered for this long.
_CHUNK_SECONDS = 0.05
_HEARTBEAT_SECONDS, _LOADING_POLL_SECONDS = 0.5, 0.01
_log = logging.getLogger(__name__)


@dataclass
class _Choice:
    """A sequence, and how much of it has been reported."""

    index: int
    sequence: Sequence
    tokens: int
    forwards: int = 0
    started: bool = False

    @property
    def urgent(self) -> bool:
        return bool(self.sequence.finish_reason) or (not self.started and len(self.sequence.tokens) > self.tokens)

    def update(self) -> Update:
        sequence = self.sequence
        update = Update(
            self.index,
            sequence.text.take(final=sequence.finish_reason is not None),
            len(sequence.tokens) - self.tokens,
            sequence.forwards - self.forwards,
            sequence.notes,
            None if self.started else sequence.prompt_notes,
            sequence.finish_reason,
        )
        self.tokens, self.forwards, self.started, sequence.notes = len(sequence.tokens), sequence.forwards, True, []
        return update


@dataclass
class _Task:
    """A job's unfinished choices. It runs `alone` once it has been in a pass that raised."""

    job: Job
    choices: list[_Choice] = field(default_factory=list)
    alone: bool = False


class EngineLoop:
    def __init__(self, connection: Connection, setup: Setup) -> None:
        self._connection, self._models = connection, Residency(setup)
        self._poll = select.poll()
        self._poll.register(connection, select.POLLIN)
        self._pending: dict[int, _Task] = {}
        self._running: dict[int, _Task] = {}
        self._engines: dict[Source, Engine] = {}
        self._kept: frozenset[Source] = frozenset()
        self._outbox: dict[int, list[Update] | ApiError] = {}
        self._next_chunk = self._next_heartbeat = 0.0

    def run(self) -> None:
        while True:
            self._report()
            self._receive(_LOADING_POLL_SECONDS if self._pending else _HEARTBEAT_SECONDS)
            if self._running:
                with devices.working(self._models.device, lambda: self._send(paused=True)) as give_way:
                    while self._running:
                        give_way()
                        self._step()
                        self._report()
                        self._receive(0)

    def _receive(self, seconds: float) -> None:
        while self._poll.poll(1000 * seconds):
            seconds = 0
            match self._connection.recv():
                case Job() as job:
                    self._pending[job.number] = _Task(job)
                case Cancel(number):
                    self._pending.pop(number, None)
                    self._stop(number)
                case Keep(sources):
                    self._kept = sources
        if self._pending:
            self._admit()

    def _admit(self) -> None:
        """In order of arrival. Only a task whose model is loading may be overtaken."""
        loading: set[Source] = set()
        for number, task in list(self._pending.items()):
            source = task.job.source
            if number not in self._pending or source in loading:
                continue
            if self._running and (task.alone or next(iter(self._running.values())).alone):
                return
            try:
                engine = self._models.engine(source, {*self._engines, *loading})
            except NoRoom:
                return
            except Exception as error:
                self._refuse_all(source, error)
                continue
            if engine is None:
                loading.add(source)
            else:
                self._start(self._pending.pop(number), engine)

    def _refuse_all(self, source: Source, error: Exception) -> None:
        cause = str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
        for number in [number for number, task in self._pending.items() if task.job.source == source]:
            del self._pending[number]
            self._outbox[number] = ApiError(503, " ".join(cause.split())[-500:], code="model_not_loaded")

    def _start(self, task: _Task, engine: Engine) -> None:
        job = task.job
        try:
            task.choices = task.choices or [
                _Choice(index, engine.accept(request), len(request.prompt))
                for index, request in enumerate(job.requests)
            ]
        except UserError as error:
            self._outbox[job.number] = ApiError(400, str(error))
            return
        self._running[job.number], self._engines[job.source] = task, engine
        for choice in task.choices:
            engine.submit(choice.sequence)

    def _stop(self, number: int) -> None:
        if task := self._running.pop(number, None):
            for choice in task.choices:
                self._engines[task.job.source].cancel(choice.sequence)
            if all(each.job.source != task.job.source for each in self._running.values()):
                del self._engines[task.job.source]

    def _step(self) -> None:
        for source, engine in list(self._engines.items()):
            try:
                engine.step()
            except Exception:
                _log.exception("A pass failed.")
                self._isolate(source)

    def _isolate(self, source: Source) -> None:
        """Each task of a failed pass goes on by itself, so that only the one at fault fails."""
        self._engines.pop(source).reset()
        for number in [number for number, task in self._running.items() if task.job.source == source][::-1]:
            if (task := self._running.pop(number)).alone:
                self._outbox[number] = ApiError(500, "Decoding failed. The replica's log has the cause.")
            else:
                task.alone = True
                self._pending = {number: task} | self._pending

    def _report(self) -> None:
        """A first token or an end goes out at once, a stream's text with each chunk, and the rest with a heartbeat."""
        now = monotonic()
        chunk, heartbeat = now >= self._next_chunk, now >= self._next_heartbeat
        for number, task in list(self._running.items()):
            due = heartbeat or (chunk and task.job.streamed)
            ready = [each for each in task.choices if each.urgent or (due and len(each.sequence.tokens) > each.tokens)]
            if ready:
                self._outbox[number] = [each.update() for each in ready]
                task.choices = [each for each in task.choices if not each.sequence.finish_reason]
                if not task.choices:
                    self._stop(number)
        if chunk:
            self._next_chunk = now + _CHUNK_SECONDS
        if heartbeat:
            self._next_heartbeat = now + _HEARTBEAT_SECONDS
            self._unload_replaced()
        if heartbeat or self._outbox:
            self._send()

    def _unload_replaced(self) -> None:
        needed = {*self._kept, *self._engines, *(task.job.source for task in self._pending.values())}
        for source in set(self._models.sources) - needed:
            self._models.unload(source)

    def _send(self, paused: bool = False) -> None:
        self._connection.send(Report(self._outbox, sum(each.running for each in self._engines.values()), paused))
        self._outbox = {}


def _main() -> None:
    connection = Connection(int(sys.argv[1]))
    try:
        setup = connection.recv()
        torch.set_num_threads(setup.threads)
        # Or each full collection would walk all of PyTorch's objects, and stall every stream.
        gc.freeze()
        EngineLoop(connection, setup).run()
    except EOFError, ConnectionError:
        # The replica has gone. A normal exit would wait for a model that is loading.
        os._exit(0)


if __name__ == "__main__":
    _main()
