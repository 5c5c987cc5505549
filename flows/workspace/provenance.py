"""Who made a run or study, with what."""

import getpass
import platform
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import version
from pathlib import Path

import card
from flows.workspace import content_hash

_PACKAGES = ("cardlab", "torch", "tokenizers", "ray", "optuna", "dvc")
_LIBRARY = Path(card.__file__).parent
_TRAINING_CODE = ("data", "models", "objectives", "training", "metrics")


@cache
def training_code_hash() -> str:
    return content_hash(sorted(path for part in _TRAINING_CODE for path in (_LIBRARY / part).glob("*.py")))


def reading_code_hash() -> str:
    return content_hash(sorted((_LIBRARY / "data").rglob("*.py")))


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
    def current(cls, note: str) -> Provenance:
        code = content_hash(sorted(_LIBRARY.rglob("*.py")))
        packages = {"python": platform.python_version()} | {name: version(name) for name in _PACKAGES}
        try:
            author = getpass.getuser()
        except KeyError, OSError:
            # Containers often run as a user id that has no name.
            author = "unknown"
        return cls(now(), author, note, code, packages)
