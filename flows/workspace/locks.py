"""One writer at a time, under a lock that dies with its process."""

import fcntl
import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from card.errors import UserError
from card.file_locks import opened, try_lock

_FILE_NAME = ".lock"
# Long enough to outlast a reader's glance in `is_locked`.
_GLANCE_SECONDS = 0.2


@contextmanager
def locked(folder: Path, patience: float = 0) -> Iterator[None]:
    """Hold `folder`. If another still holds it after `patience` seconds, say who."""
    folder.mkdir(parents=True, exist_ok=True)
    deadline = time.monotonic() + patience + _GLANCE_SECONDS
    with (folder / _FILE_NAME).open("a+") as file:
        while not try_lock(file.fileno(), fcntl.LOCK_EX):
            if time.monotonic() > deadline:
                file.seek(0)
                raise UserError(f"{folder} is in use by {file.read()}. Wait for it, or use another name.")
            time.sleep(0.02)
        file.truncate(0)
        file.write(f"process {os.getpid()} on {socket.gethostname()}")
        file.flush()
        yield


def is_locked(folder: Path) -> bool:
    with suppress(FileNotFoundError), opened(folder / _FILE_NAME) as descriptor:
        return not try_lock(descriptor, fcntl.LOCK_SH)
    return False


@contextmanager
def held(folder: Path) -> Iterator[None]:
    """Mark a model's folder as in use, without writing to it. Any number may."""
    with opened(folder) as descriptor:
        fcntl.flock(descriptor, fcntl.LOCK_SH)
        yield


def is_held(folder: Path) -> bool:
    with opened(folder) as descriptor:
        return not try_lock(descriptor, fcntl.LOCK_EX)
