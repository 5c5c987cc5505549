"""The workspace: the only code that knows where things are stored, and in what form."""

import hashlib
import os
import re
import time
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from card.errors import UserError

_NAME = re.compile(r"\w[\w.-]{0,99}")


@dataclass(frozen=True)
class Workspace:
    root: Path

    @classmethod
    def at(cls, folder: Path | None) -> Workspace:
        """Names a workspace without creating it."""
        root = Path(folder or os.environ.get("CARD_WORKSPACE") or ".").expanduser().resolve()
        workspace = cls(root)
        if not workspace.nearest_folder.is_dir():
            raise UserError(f"{workspace.nearest_folder} is a file. Give a folder as the workspace.")
        return workspace

    @property
    def nearest_folder(self) -> Path:
        """The root or, while that does not exist, its nearest ancestor that does."""
        return next(path for path in (self.root, *self.root.parents) if path.exists())

    @property
    def default_text(self) -> Path:
        return self.root / "data"

    @property
    def corpora(self) -> Path:
        return self.root / "corpora"

    @property
    def runs(self) -> Path:
        return self.root / "results" / "runs"

    @property
    def studies(self) -> Path:
        return self.root / "results" / "studies"

    @property
    def comparisons(self) -> Path:
        return self.root / "results" / "comparisons"

    @property
    def models(self) -> Path:
        return self.root / "results" / "models"

    @property
    def registry(self) -> Path:
        return self.root / "results" / "registry.json"

    def stored_path(self, path: Path) -> str:
        """How records refer to `path`: relative where possible, so that a workspace can be moved."""
        return str(path.relative_to(self.root) if path.is_relative_to(self.root) else path)


def is_name(name: str) -> bool:
    return _NAME.fullmatch(name) is not None


def checked_name(name: str) -> str:
    if not is_name(name):
        raise UserError(f"{name!r} cannot be a name. Use up to 100 letters, digits, dots, dashes and underscores.")
    return name


def fresh_name(parent: Path, stem: str) -> str:
    """`stem` and the time, numbered if `parent` already has that name."""
    name = f"{stem[:50]}-{time.strftime('%m%d-%H%M%S')}"
    return next(each for n in count(1) if not (parent / (each := name if n == 1 else f"{name}-{n}")).exists())


def content_hash(files: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for path in files:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:16]
