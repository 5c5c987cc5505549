"""A replica's side of its engine's process: it hands over jobs, and restarts a process that stalls or dies."""

import asyncio
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import count
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from time import monotonic

from card.decoding.request import Request
from flows.serving.errors import ApiError
from flows.serving.messages import Cancel, Job, Keep, Report, Setup, Source, Update

_WATCH_SECONDS = 0.25
# Importing PyTorch from a cold or shared disk may take this long.
_START_SECONDS = 300


class Updates:
    """A job's updates, in lists, until each of its choices has finished."""

    def __init__(self, choices: int) -> None:
        self.unfinished = choices
        self.inbox: asyncio.Queue[list[Update] | ApiError] = asyncio.Queue()

    def __aiter__(self) -> Updates:
        return self

    async def __anext__(self) -> list[Update]:
        if not self.unfinished:
            raise StopAsyncIteration
        if isinstance(updates := await self.inbox.get(), ApiError):
            raise updates
        self.unfinished -= sum(update.finish_reason is not None for update in updates)
        return updates


class EngineLink:
    """`running` counts the choices in the engine's batches."""

    def __init__(self, setup: Setup, notify: Callable[[str], None]) -> None:
        self._setup, self._notify = setup, notify
        self._jobs: dict[int, Updates] = {}
        self._numbers = count()
        # Sending blocks while the engine is not reading.
        self._sender = ThreadPoolExecutor(1, "sender")
        self.running = self.restarts = 0
        self._spawn()

    @property
    def waiting(self) -> int:
        return max(0, sum(job.unfinished for job in self._jobs.values()) - self.running)

    @contextmanager
    def job(self, source: Source, requests: list[Request], streamed: bool) -> Iterator[Updates]:
        """Leaving early frees the job's places in the batch."""
        number = next(self._numbers)
        updates = self._jobs[number] = Updates(len(requests))
        self._send(Job(number, source, requests, streamed))
        try:
            yield updates
        finally:
            if self._jobs.pop(number, None) and updates.unfinished:
                self._send(Cancel(number))

    def keep(self, sources: frozenset[Source]) -> None:
        self._send(Keep(sources))

    async def watch(self) -> None:
        while True:
            await asyncio.sleep(_WATCH_SECONDS)
            if self.process.poll() is not None:
                await self._restart(f"died with status {self.process.returncode}")
            elif monotonic() > self._deadline:
                await self._restart("stalled")

    def close(self) -> None:
        self.process.kill()

    def _spawn(self) -> None:
        self._connection, theirs = Pipe()
        with theirs:
            command = [sys.executable, "-P", "-m", "flows.serving.engine_process", str(theirs.fileno())]
            # In a session of its own it misses a terminal's Ctrl-C, and so can finish what is under way.
            self.process = subprocess.Popen(command, pass_fds=[theirs.fileno()], start_new_session=True)
        self._deadline = monotonic() + _START_SECONDS
        # A thread, since an event loop would make the pipe non-blocking, and long messages would then tear.
        threading.Thread(target=self._listen, args=(self._connection, asyncio.get_running_loop()), daemon=True).start()
        self._send(self._setup)

    async def _restart(self, cause: str) -> None:
        self._notify(f"The engine {cause}, and is being restarted.")
        self.close()
        for job in self._jobs.values():
            job.inbox.put_nowait(ApiError(503, "The engine is restarting. Send the request again.", code="restarting"))
        self._jobs, self.running, self.restarts, ended = {}, 0, self.restarts + 1, self.process
        self._spawn()
        await asyncio.to_thread(ended.wait)

    def _send(self, message: object) -> None:
        self._sender.submit(self._connection.send, message)

    def _listen(self, connection: Connection, loop: asyncio.AbstractEventLoop) -> None:
        with suppress(EOFError, OSError):
            while True:
                loop.call_soon_threadsafe(self._take, connection, connection.recv())

    def _take(self, connection: Connection, report: Report) -> None:
        if connection is not self._connection:
            return
        self._deadline = float("inf") if report.paused else monotonic() + self._setup.settings.stall_seconds
        self.running = report.running
        for number, updates in report.updates.items():
            if job := self._jobs.get(number):
                job.inbox.put_nowait(updates)
