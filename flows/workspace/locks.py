"""One writer at a time, under a lock that dies with its process."""

import fcntl
import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from card.errors import UserError

_FILE_NAME = ".lock"
# Long enough to outlast a reader's glance in `is_locked`.
_GLANCE_SECONDS = 0.2


@contextmanager
def locked(folder: Path, patience: float = 0) -> Iterator[None]:
    """Hold `folder`. If another still holds it after `patience` seconds, say who."""
    folder.mkdir(parents=True, exist_ok=True)
    deadline = time.monotonic() + patience + _GLANCE_SECONDS
    with (folder / _FILE_NAME).open("a+") as file:
        while True:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() > deadline:
                    file.seek(0)
                    raise UserError(f"{folder} is in use by {file.read()}. Wait for it, or use another name.") from None
                time.sleep(0.02)
        file.truncate(0)
        file.write(f"process {os.getpid()} on {socket.gethostname()}")
        file.flush()
        yield


def is_locked(folder: Path) -> bool:
    try:
        with (folder / _FILE_NAME).open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except FileNotFoundError:
        return False
    except BlockingIOError:
        return True
    return False


@contextmanager
def held(folder: Path, kind: int = fcntl.LOCK_SH) -> Iterator[None]:
    """Mark a model's folder as in use, without writing to it. Any number may."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, kind)
        yield
    finally:
        os.close(descriptor)


def is_held(folder: Path) -> bool:
    try:
        with held(folder, fcntl.LOCK_EX | fcntl.LOCK_NB):
            return False
    except BlockingIOError:
        return True
