"""The documents in users' files: each file of plain text, and each record of the other formats."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

from card.data.reading import json_lines, parquet, tables
from card.data.reading.fields import Fields
from card.data.reading.files import Listing
from card.data.reading.text_files import NotText, chunks, joined, unpacked_name
from card.errors import UserError
from card.settings import DataSettings

_FORMATS = {".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "jsonl", ".csv": "csv", ".tsv": "csv"}
_FORMATS |= {".parquet": "parquet", ".pq": "parquet"}
_READERS = {"jsonl": json_lines.records, "csv": tables.records, "parquet": parquet.records}
# A text in pieces, to be used up before the next is asked for, and its group.
Document = tuple[Iterable[str], str | None]


@dataclass
class Findings:
    """Why files were `skipped`; and of each file that was `read`, its number of documents and its text's field."""

    skipped: dict[Path, str] = field(default_factory=dict)
    read: dict[Path, tuple[int, str | None]] = field(default_factory=dict)

    def add(self, other: "Findings") -> None:
        self.skipped |= other.skipped
        self.read |= other.read

    def require_text(self, label: str) -> None:
        if not self.read:
            raise UserError(
                f"{label} holds no text. {next(iter(self.skipped.values()), 'Give files with text in them.')}"
            )


def documents_in(path: Path, settings: DataSettings, named: bool, findings: Findings) -> Iterator[Document]:
    """A file without text is skipped, unless it was `named` itself."""
    kind = _FORMATS.get(unpacked_name(path).suffix.lower(), "text") if settings.format == "auto" else settings.format
    try:
        if kind == "text":
            yield _plain(path, settings), None
            findings.read[path] = 1, None
            return
        fields, count = Fields(_READERS[kind](path, settings), path, settings), 0
        for text, group in fields:
            count += 1
            yield (text,), group
        if not count:
            raise NotText(f"{path} has no text in {fields.field!r}. Set data.field to the field that holds it.")
        findings.read[path] = count, fields.field
    except NotText as error:
        if named:
            raise
        findings.skipped[path] = str(error)


def _plain(path: Path, settings: DataSettings) -> Iterator[str]:
    source, start = chunks(path, settings.encoding), []
    for chunk in source:
        start.append(chunk)
        if chunk.strip():
            return chain(start, source)
    raise NotText(f"{path} is empty. Give a file with text in it.")


class Documents:
    """Each document as one string, for a text that is scored as it stands."""

    def __init__(self, listing: Listing, settings: DataSettings) -> None:
        self.listing, self.settings, self.findings = listing, settings, Findings(dict(listing.skipped))

    def __iter__(self) -> Iterator[str]:
        for path in self.listing.files:
            for pieces, _ in documents_in(path, self.settings, path in self.listing.named, self.findings):
                yield joined(iter(pieces), path)
        self.findings.require_text(self.listing.label)
