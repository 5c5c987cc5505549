"""Ctrl-C and SIGTERM, while runs train in other processes."""

import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from flows.console import say
from flows.workspace.runs import Run


@contextmanager
def checkpointing_first(runs: Callable[[], Iterable[Run]]) -> Iterator[None]:
    """Either signal waits for `runs` to checkpoint, and then raises KeyboardInterrupt with its number.

    Enter it once Ray has started, since that sets a handler of its own.
    """
    received: list[int] = []

    def handle(number: int, _: object) -> None:
        received.append(number)
        if len(received) == 1:
            unfinished = [run for run in runs() if run.result is None]
            for run in unfinished:
                run.ask_to_stop()
            if any(run.is_training for run in unfinished):
                say("\nWriting a checkpoint first. Ctrl-C again stops at once.")
            while any(run.is_training for run in unfinished):
                time.sleep(0.05)
        raise KeyboardInterrupt

    numbers = [signal.SIGINT, signal.SIGTERM] if threading.current_thread() is threading.main_thread() else []
    earlier = {each: signal.signal(each, handle) for each in numbers if signal.getsignal(each) != signal.SIG_IGN}
    try:
        yield
    except KeyboardInterrupt as interrupt:
        raise (KeyboardInterrupt(received[0]) if received else interrupt) from None
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
