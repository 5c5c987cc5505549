"""Preparation's first pass: files are read once, into spools of passages on disk, each with an index."""

import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from card.data.reading.documents import Findings, documents_in
from card.data.splits import digest, passages
from card.settings import DataSettings

# `key` is the digest of a passage's text; `rank` is that too, or its group's. One that `opens` follows a start token.
_INDEX = np.dtype([("rank", "<u8"), ("key", "<u8"), ("checksum", "<u4"), ("size", "<u4"), ("opens", "?")])
_ENTRY = struct.Struct("<8s8sII?")
# What is tokenized as one text is held as one, so even a document that is all in one split is broken now and then.
_LONGEST_STRETCH = 256


@dataclass(frozen=True)
class Spool:
    path: Path

    @property
    def index(self) -> NDArray[Any]:
        return np.fromfile(self.path.with_suffix(".index"), _INDEX)

    def texts(self, starts: NDArray[Any], ends: NDArray[Any]) -> Iterator[str]:
        with self.path.open("rb") as file:
            for start, end in zip(starts.tolist(), ends.tolist(), strict=True):
                file.seek(start)
                yield file.read(end - start).decode()


def fill(spool: Spool, files: dict[Path, bool], settings: DataSettings) -> Findings:
    """`files` says of each whether it was named itself."""
    findings = Findings()
    with spool.path.open("wb", 2**20) as texts, spool.path.with_suffix(".index").open("wb") as index:
        for path, named in files.items():
            for pieces, group in documents_in(path, settings, named, findings):
                rank = group and digest(b"group " + group.encode(errors="replace"))
                for number, passage in enumerate(passages(pieces)):
                    key = digest(content := passage.encode())
                    opens = number % _LONGEST_STRETCH == 0
                    texts.write(content)
                    index.write(_ENTRY.pack(rank or key, key, zlib.crc32(content), len(content), opens))
    return findings
