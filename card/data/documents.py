"""Users' files, read as text."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

import webencodings

from card.data import json_lines
from card.errors import UserError

MAX_FILE_BYTES = 2**31
_RECORD_SUFFIXES = {".csv", ".tsv", ".parquet"}


class NotText(UserError):
    """A file that holds no plain text: an error by itself, and skipped inside a folder."""


class Documents:
    """The text of a file, of each file under a folder, or of each record of JSON Lines. It can be read more than once.

    In a folder, hidden entries and those for which `ignore` holds are passed over in silence,
    and files without plain text are listed in `skipped`.
    """

    def __init__(
        self,
        source: Path,
        encoding: str = "utf-8",
        ignore: Callable[[Path], bool] = lambda _: False,
        field: str | None = None,
    ) -> None:
        if not source.exists():
            raise UserError(f"{source} does not exist. Give a text file or a folder of them.")
        if webencodings.lookup(encoding) is None:
            raise UserError(f"data.encoding is {encoding!r}, which is unknown. Try utf-8, windows-1252 or shift_jis.")
        self.source, self.encoding, self.field = source, encoding, field
        self.files = list(_files_under(source, ignore)) if source.is_dir() else [source]
        self.skipped: dict[Path, str] = {}

    def __iter__(self) -> Iterator[str]:
        for path in self.files:
            try:
                yield from self._in_file(path)
            except NotText as error:
                if path == self.source:
                    raise
                self.skipped[path] = str(error)
        if len(self.skipped) == len(self.files):
            raise UserError(f"{self.source} holds no text file. Give a folder with plain text in it.")

    def _in_file(self, path: Path) -> list[str]:
        text = read_text(path, self.encoding)
        if path.suffix.lower() not in json_lines.SUFFIXES:
            return [text]
        if not (documents := list(json_lines.documents_in(text, path, self.field))):
            raise NotText(f"{path} has no text in any record. Set data.field to the field that holds it.")
        return documents


def _files_under(folder: Path, ignore: Callable[[Path], bool]) -> Iterator[Path]:
    seen = set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        for names in folders, files:
            kept = []
            for name in sorted(names):
                path = Path(parent, name)
                real = os.path.realpath(path)
                if not name.startswith(".") and real not in seen and not ignore(path):
                    seen.add(real)
                    kept.append(name)
            names[:] = kept
        yield from (Path(parent, name) for name in files)


def read_text(path: Path, encoding: str = "utf-8") -> str:
    """A file's text with Unix line ends. A byte-order mark overrides `encoding`."""
    if path.suffix.lower() in _RECORD_SUFFIXES:
        raise NotText(f"{path} holds records, not plain text. Write its text field as JSON Lines or .txt files.")
    if not path.is_file():
        raise NotText(f"{path} is not a regular file. Save the text to a file first.")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise UserError(f"{path} is over the limit of 2 GiB a file. Split it into a folder of files.")
    try:
        raw = path.read_bytes()
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}. Check its permissions.") from None
    binary = NotText(
        f"{path} has NUL bytes, so it is binary. Unpack or convert it; for UTF-16, set data.encoding=utf-16le."
    )
    try:
        text: str = webencodings.decode(raw, encoding, errors="strict")[0]
    except UnicodeDecodeError as error:
        if b"\0" in raw:
            raise binary from None
        line = raw.count(b"\n", 0, error.start) + 1
        raise UserError(
            f"{path}, line {line}, is binary or is not {encoding}. "
            "If it is text, name its encoding, as in data.encoding=windows-1252."
        ) from None
    if "\0" in text:
        raise binary
    if not text.strip():
        raise NotText(f"{path} is empty. Give a file with text in it.")
    return text.replace("\r\n", "\n").replace("\r", "\n")
