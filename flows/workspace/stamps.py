"""Remembering what was worked out from files, for as long as the files stay untouched."""

import hashlib
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from card.data import LOCAL
from card.errors import UserError
from card.records import read_record, write_record

# A file's times may be this coarse, so one that has just changed could change again unseen.
_SETTLED_NANOSECONDS = 2 * 10**9


class Stamp:
    """Make it before the files are read. Their change time is part of it, which no program can set back."""

    def __init__(self, folder: Path, subject: object, files: Iterable[Path]) -> None:
        self._path = folder / LOCAL / f"{hashlib.sha256(repr(subject).encode()).hexdigest()[:16]}.json"
        digest, latest = hashlib.sha256(), 0
        for path in files:
            with suppress(OSError):
                status = path.stat()
                digest.update(
                    repr((path, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)).encode()
                )
                latest = max(latest, status.st_ctime_ns)
        self._state, self._settled = digest.hexdigest(), time.time_ns() - latest > _SETTLED_NANOSECONDS

    def recall(self) -> Any:
        with suppress(OSError, UserError):
            if (record := read_record(self._path)).get("state") == self._state:
                return record["value"]
        return None

    def remember(self, value: Any) -> None:
        if self._settled:
            # A workspace may be read-only.
            with suppress(OSError):
                write_record(self._path, {"state": self._state, "value": value})
