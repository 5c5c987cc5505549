"""Where a run's one checkpoint lies: in its folder, or in `train.storage`, with a pointer. Imports no PyTorch."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from card.errors import UserError, first_line
from card.records import read_record, staged, write_record

_FILE, _POINTER = "checkpoint.pt", "checkpoint.json"


@dataclass(frozen=True)
class Checkpoints:
    folder: Path
    storage: str | None = None

    @property
    def files(self) -> list[Path]:
        return [path for name in (_FILE, _POINTER) if (path := self.folder / name).exists()]

    @property
    def exists(self) -> bool:
        return bool(self._pointer().get("file")) or (self.folder / _FILE).exists()

    def prepare(self) -> None:
        """Clear away what a crash left, and find out now, not at the first checkpoint, if the storage refuses."""
        for partial in self.folder.glob(".checkpoint.*.partial"):
            partial.unlink()
        if self.storage and self._pointer().get("storage") != self.storage:
            with self._failing("written", self.storage):
                system, root = _opened(self.storage)
                system.open_output_stream(probe := f"{root}/.{uuid.uuid4().hex}").close()
                system.delete_file(probe)

    @contextmanager
    def writing(self) -> Iterator[BinaryIO]:
        """The last checkpoint stays until this one is whole."""
        old = self._pointer()
        with self._failing("written", self.storage or self.folder):
            if self.storage:
                system, root = _opened(self.storage)
                name = f"{self.folder.name}-{uuid.uuid4().hex[:12]}.pt"
                with system.open_output_stream(f"{root}/{name}") as stream:
                    yield stream
                write_record(self.folder / _POINTER, {"storage": self.storage, "file": name})
                (self.folder / _FILE).unlink(missing_ok=True)
            else:
                with staged(self.folder / _FILE, durable=True) as draft, draft.open("wb") as file:
                    yield file
                (self.folder / _POINTER).unlink(missing_ok=True)
        _delete(old)

    @contextmanager
    def reading(self) -> Iterator[Any]:
        """Yields a path or an open file."""
        pointer = self._pointer()
        with self._failing("read", pointer.get("storage", self.folder)):
            if pointer:
                system, root = _opened(pointer["storage"])
                with system.open_input_file(f"{root}/{pointer['file']}") as file:
                    yield file
            else:
                yield self.folder / _FILE

    def remove(self) -> None:
        pointer = self._pointer()
        for path in self.files:
            path.unlink()
        _delete(pointer)

    def _pointer(self) -> dict[str, Any]:
        return read_record(path) if (path := self.folder / _POINTER).exists() else {}

    @contextmanager
    def _failing(self, verb: str, place: object) -> Iterator[None]:
        try:
            yield
        except (OSError, RuntimeError) as error:
            # PyTorch buries a failed write under an error of its own.
            cause = error.__context__ if isinstance(error.__context__, OSError) else error
            kept = "The last one is whole. " * (verb == "written" and self.exists)
            raise UserError(
                f"A checkpoint could not be {verb} in {place}: {first_line(cause).rstrip('.')}. "
                f"{kept}Mend that, and repeat the command."
            ) from None


def _opened(url: str) -> tuple[Any, str]:
    from pyarrow import fs

    try:
        system, root = fs.FileSystem.from_uri(url)
    except ValueError as error:
        raise UserError(f"train.storage is {url}: {first_line(error)}. Give s3://BUCKET/FOLDER.") from None
    if isinstance(system, fs.LocalFileSystem):
        system.create_dir(root)
    return system, root.rstrip("/")


def _delete(pointer: dict[str, Any]) -> None:
    if pointer:
        system, root = _opened(pointer["storage"])
        # One that stays behind costs space, which is no reason to stop a run.
        with suppress(OSError):
            system.delete_file(f"{root}/{pointer['file']}")
