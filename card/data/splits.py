"""Cutting documents into passages, and giving each a split by its content, or its group, alone."""

import hashlib
import re
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

SPLITS = ("train", "validation", "test")
TRAIN, VALIDATION, TEST, DROPPED = range(4)
SHORTEST, LONGEST = 1024, 3072
_HELD_OUT = 2**64 // 20
_BREAKS = [re.compile(pattern) for pattern in (r"\n\n+", r"\n", r"\.(?= )", r"。", r"(?= )")]


def passages(pieces: Iterable[str]) -> Iterator[str]:
    """Of a document that arrives in pieces. The text around a cut decides it, so an edit moves only nearby cuts."""
    rest = ""
    for piece in pieces:
        text, start = rest + piece, 0
        while len(text) - start > LONGEST:
            end = _cut(text, start + SHORTEST, start + LONGEST)
            yield text[start:end]
            start = end
        rest = text[start:]
    yield rest


def _cut(text: str, earliest: int, latest: int) -> int:
    for pattern in _BREAKS:
        if ends := [match.end() for match in pattern.finditer(text, earliest, latest)]:
            return min(ends, key=lambda end: zlib.crc32(text[end - 48 : end].encode()))
    return latest


def digest(content: bytes) -> bytes:
    """Read as a number, it is the rank that decides a split."""
    return hashlib.sha1(content.strip(), usedforsecurity=False).digest()[:8]


@dataclass(frozen=True)
class SplitPlan:
    """The lowest twentieth of ranks is the test split, the highest the validation split.

    In a short text a twentieth may be empty; it then takes the one rank nearest to it. More
    text can only bring a nearer one, so a training passage never becomes a held-out one.
    """

    test_up_to: int
    validation_from: int

    @classmethod
    def between(cls, lowest: int, highest: int) -> "SplitPlan":
        return cls(max(_HELD_OUT, lowest), min(2**64 - _HELD_OUT, highest))

    def splits_of(self, ranks: NDArray[np.uint64]) -> NDArray[np.int8]:
        held_out = [ranks <= np.uint64(self.test_up_to), ranks >= np.uint64(self.validation_from)]
        return np.select(held_out, [TEST, VALIDATION], TRAIN).astype(np.int8)
