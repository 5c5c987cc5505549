"""Which files some paths and globs mean."""

import glob
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from card.errors import UserError


def matches(pattern: str) -> list[Path]:
    """A path that exists is never taken for a glob."""
    expanded = os.path.expanduser(pattern)
    return [Path(each) for each in ([expanded] if os.path.exists(expanded) else sorted(_globbed(expanded)))]


def _globbed(pattern: str) -> list[str]:
    """Brackets in the name of a folder that exists are part of that name."""
    root = next((each for each in Path(pattern).parents if os.path.isdir(each)), Path())
    return [str(root / each) for each in glob.glob(str(Path(pattern).relative_to(root)), root_dir=root, recursive=True)]


class Listing:
    """Each file once, however many links lead to it. Hidden entries, and those that `ignore` picks, are passed over.

    The `named` files were given by their own names, and so are never skipped.
    """

    def __init__(self, patterns: Sequence[str], ignore: Callable[[Path], bool] = lambda _: False) -> None:
        self.label, self._ignore = " ".join(patterns), ignore
        self.skipped: dict[Path, str] = {}
        self.named = {path for each in patterns if (path := Path(os.path.expanduser(each))).is_file()}
        self._seen: dict[tuple[int, int], Path] = {}
        self.files: list[Path] = []
        for pattern in sorted(patterns):
            if not pattern or not (found := matches(pattern)):
                raise UserError(f"{pattern or 'An empty path'} does not exist. Give files, folders or a glob.")
            is_glob = not os.path.exists(os.path.expanduser(pattern))
            for path in found:
                if not (is_glob and any(map(ignore, (path, *path.parents[:2])))) and self._is_new(path):
                    self.files += self._under(path) if path.is_dir() else [path]

    def _under(self, folder: Path) -> Iterator[Path]:
        for parent, folders, files in os.walk(folder, onerror=_refuse, followlinks=True):
            for names in folders, files:
                paths = (Path(parent, name) for name in sorted(names) if not name.startswith("."))
                names[:] = [path.name for path in paths if not self._ignore(path) and self._is_new(path)]
            yield from (Path(parent, name) for name in files)

    def _is_new(self, path: Path) -> bool:
        with suppress(OSError):
            status = path.stat()
            if (first := self._seen.setdefault((status.st_dev, status.st_ino), path)) is not path:
                if first != path and not path.is_dir():
                    self.skipped[path] = f"{path} is the same file as {first}."
                return False
        return True


def _refuse(error: OSError) -> NoReturn:
    raise UserError(f"{error.filename} cannot be read: {error.strerror}. Check its permissions.")
