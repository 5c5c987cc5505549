"""Cutting documents into passages, and giving each a split by its content alone."""

import hashlib
import itertools
import re
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from card.errors import UserError

SPLITS = ("train", "validation", "test")
SHORTEST, LONGEST = 1024, 3072
_HELD_OUT = 2**64 // 20
_BREAKS = [re.compile(pattern) for pattern in (r"\n\n+", r"\n", r"(?= )")]


def passages(document: str) -> Iterator[str]:
    """Pieces that join to `document`. The text around a cut decides it, so an edit moves only nearby cuts."""
    start = 0
    while len(document) - start > LONGEST:
        end = _cut(document, start + SHORTEST, start + LONGEST)
        yield document[start:end]
        start = end
    yield document[start:]


def _cut(document: str, earliest: int, latest: int) -> int:
    for pattern in _BREAKS:
        if ends := [match.end() for match in pattern.finditer(document, earliest, latest)]:
            return min(ends, key=lambda end: zlib.crc32(document[end - 48 : end].encode()))
    return latest


def _rank(passage: str) -> int:
    return int.from_bytes(hashlib.blake2b(passage.strip().encode(), digest_size=8).digest())


@dataclass(frozen=True)
class SplitPlan:
    """The lowest twentieth of content hashes is the test split, the highest the validation split.

    In a short text a twentieth may be empty; it then takes the one passage nearest to it. More
    text can only bring a nearer one, so a training passage never becomes a held-out one.
    """

    test_up_to: int
    validation_from: int
    documents: int
    content_hash: str

    @classmethod
    def survey(cls, documents: Iterable[str]) -> "SplitPlan":
        content, count = hashlib.sha256(), 0
        ranks: set[int] = set()
        for document in documents:
            content.update(document.encode() + b"\0")
            ranks.update(map(_rank, passages(document)))
            count += 1
        plan = cls(max(_HELD_OUT, min(ranks)), min(2**64 - _HELD_OUT, max(ranks)), count, content.hexdigest())
        if not any(plan.test_up_to < rank < plan.validation_from for rank in ranks) or len(ranks) < len(SPLITS):
            raise UserError(
                f"The text is too short to split three ways: it has {len(ranks)} distinct passage(s) of up to "
                f"{LONGEST:,} characters. Give 10 KB or more of varied text."
            )
        return plan

    def split_of(self, passage: str) -> str:
        rank = _rank(passage)
        return "test" if rank <= self.test_up_to else "validation" if rank >= self.validation_from else "train"

    def stretches(self, documents: Iterable[str]) -> Iterator[tuple[str, str]]:
        """(split, text) for each stretch of neighbouring passages that share a split."""
        for document in documents:
            for split, group in itertools.groupby(passages(document), self.split_of):
                yield split, "".join(group)
