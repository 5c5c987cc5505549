"""A file's bytes, unpacked, and its text, a piece at a time."""

import bz2
import gzip
import io
import lzma
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import webencodings

from card.errors import UserError, first_line

MAX_RECORD_CHARACTERS = 2**27
_CHUNK_BYTES = 2**20
_ARCHIVES = {".tar", ".tgz", ".zip", ".7z", ".rar"}


class NotText(UserError):
    """A file that holds no text: an error by itself, and skipped among others."""


def _zstandard(path: Path) -> Any:
    import pyarrow

    return pyarrow.input_stream(path, "zstd")


_UNPACKERS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": _zstandard,
}


def is_packed(path: Path) -> bool:
    return path.suffix.lower() in _UNPACKERS


def unpacked_name(path: Path) -> Path:
    return path.with_suffix("") if is_packed(path) else path


@contextmanager
def opened(path: Path) -> Iterator[Any]:
    if not path.is_file():
        raise NotText(f"{path} is not a regular file. Save the text to a file first.")
    if unpacked_name(path).suffix.lower() in _ARCHIVES:
        raise NotText(f"{path} is an archive. Unpack it into a folder.")
    try:
        with _UNPACKERS[path.suffix.lower()](path) if is_packed(path) else path.open("rb") as file:
            yield file
    except PermissionError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}. Check its permissions.") from None
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise UserError(f"{path} is damaged or cut short: {first_line(error).rstrip('.')}. Copy it again.") from None


def chunks(path: Path, encoding: str) -> Iterator[str]:
    """With Unix line ends. A byte-order mark overrides `encoding`."""
    if webencodings.lookup(encoding) is None:
        raise UserError(f"data.encoding is {encoding!r}, which is unknown. Try utf-8, windows-1252 or shift_jis.")
    decoder = io.IncrementalNewlineDecoder(webencodings.IncrementalDecoder(encoding, errors="strict"), translate=True)
    line, begun, raw = 1, False, b"?"
    with opened(path) as file:
        while raw:
            raw = file.read(_CHUNK_BYTES)
            try:
                text = decoder.decode(raw, final=not raw)
            except UnicodeDecodeError as error:
                if b"\0" in error.object and not begun:
                    raise _binary(path) from None
                line += error.object.count(b"\n", 0, error.start)
                raise UserError(
                    f"{path}, line {line}, is binary or is not {encoding}. "
                    "If it is text, name its encoding, as in data.encoding=windows-1252."
                ) from None
            if (place := text.find("\0")) >= 0:
                line += text.count("\n", 0, place)
                raise UserError(f"{path}, line {line}, has a NUL byte. Remove it.") if begun else _binary(path)
            line, begun = line + text.count("\n"), begun or bool(text)
            yield text


def _binary(path: Path) -> NotText:
    return NotText(
        f"{path} has NUL bytes, so it is binary. Unpack or convert it; for UTF-16, set data.encoding=utf-16le."
    )


def lines(path: Path, encoding: str) -> Iterator[str]:
    """Without their ends, and without the byte-order marks that joining files leaves at their starts."""
    unfinished: list[str] = []
    for chunk in chunks(path, encoding):
        *whole, rest = chunk.split("\n")
        if whole:
            whole[0], unfinished = "".join([*unfinished, whole[0]]), []
        yield from (line.removeprefix("\ufeff") for line in whole)
        unfinished.append(rest)
        if sum(map(len, unfinished)) > MAX_RECORD_CHARACTERS:
            raise UserError(f"{path} has a line of over {MAX_RECORD_CHARACTERS:,} characters. Give a record a line.")
    if last := "".join(unfinished):
        yield last.removeprefix("\ufeff")


def joined(pieces: Iterator[str], path: Path) -> str:
    kept, size = [], 0
    for piece in pieces:
        kept.append(piece)
        if (size := size + len(piece)) > MAX_RECORD_CHARACTERS:
            raise UserError(
                f"{path} is read whole here, and has over {MAX_RECORD_CHARACTERS:,} characters. Split it into files."
            )
    return "".join(kept)


def read_text(path: Path, encoding: str = "utf-8") -> str:
    if not (text := joined(chunks(path, encoding), path)).strip():
        raise NotText(f"{path} is empty. Give a file with text in it.")
    return text
