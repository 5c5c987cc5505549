"""Who made a run or study, with what."""

import getpass
import hashlib
import platform
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

import card

_PACKAGES = ("cardlab", "torch", "tokenizers", "ray", "optuna", "dvc")


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


@dataclass(frozen=True)
class Provenance:
    """`code` is a hash of the model library's source."""

    created: str
    author: str
    note: str
    code: str
    packages: dict[str, str]

    @classmethod
    def current(cls, note: str) -> "Provenance":
        sources = sorted(Path(card.__file__).parent.rglob("*.py"))
        code = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:16]
        packages = {"python": platform.python_version()} | {name: version(name) for name in _PACKAGES}
        try:
            author = getpass.getuser()
        except (KeyError, OSError):
            # Containers often run as a user id that has no name.
            author = "unknown"
        return cls(now(), author, note, code, packages)
