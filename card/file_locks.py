"""Locks between processes, which die with their holder. Imports no PyTorch."""

import fcntl
import os
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path


@contextmanager
def opened(path: Path) -> Iterator[int]:
    """A file or folder to `flock`, without writing to it."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def exclusive(path: Path) -> Iterator[None]:
    with opened(path) as descriptor:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


def machine_lock(name: str) -> AbstractContextManager[int]:
    """It is a folder, because every user may open one that another made."""
    path = Path(tempfile.gettempdir(), f"cardlab-{name}.lock")
    with suppress(FileExistsError):
        path.mkdir()
        path.chmod(0o755)
    return opened(path)


def try_lock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
