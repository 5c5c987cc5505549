"""Sharing tasks out among processes, with their results in order."""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from itertools import starmap
from typing import Any

from card.errors import UserError

Tasks = Iterable[tuple[Any, ...]]


class Pool:
    """On this machine's cores."""

    def map[T](self, function: Callable[..., T], tasks: Tasks, count: int) -> Iterator[T]:
        """`count` is about how many tasks there are. One alone runs here."""
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        if (size := min(cores, count)) <= 1:
            yield from starmap(function, tasks)
            return
        executor = ProcessPoolExecutor(size, multiprocessing.get_context("spawn"), _start, (cores // size,))
        try:
            yield from in_order((executor.submit(function, *task) for task in tasks), 2 * size)
        except BrokenProcessPool:
            raise UserError("A process that prepared the text was killed, perhaps for memory. Try again.") from None
        finally:
            # After an error or Ctrl-C, a task that has gigabytes still to read is not waited for.
            for process in executor._processes.values():
                process.kill()
            executor.shutdown(cancel_futures=True)


def in_order[T](futures: Iterator[Future[T]], ahead: int) -> Iterator[T]:
    """With no more than `ahead` under way, so that results never pile up in memory."""
    waiting: deque[Future[T]] = deque()
    for future in futures:
        waiting.append(future)
        if len(waiting) > ahead:
            yield waiting.popleft().result()
    while waiting:
        yield waiting.popleft().result()


def batched[T](items: Iterable[T], size_of: Callable[[T], int], about: int) -> Iterator[list[T]]:
    batch, size = [], 0
    for item in items:
        batch.append(item)
        if (size := size + size_of(item)) >= about:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _start(threads: int) -> None:
    os.environ.update(RAYON_NUM_THREADS=str(threads), TOKENIZERS_PARALLELISM=str(threads > 1).lower())
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
