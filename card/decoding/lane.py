"""Continuous batching for one decoding mode: sequences join and leave between steps."""

from typing import Protocol

from torch import Tensor

from card.decoding.batch import Batch
from card.decoding.kernels import Kernels
from card.decoding.sequence import Sequence

_CAPACITY_STEP, _ROW_GROWTH = 64, 1.25
# A cache up to this size is kept when its sequences leave.
_KEPT_BYTES = 2**26
# Prompts share a pass while it stays short and is mostly not padding.
PROMPT_ROWS, _LEAST_FILL = 2048, 0.7


class Decoder(Protocol):
    """A decoding mode. Each call fixes at least one token for every sequence of the batch."""

    def start(self, batch: Batch) -> None:
        """The first pass, over the prompts."""

    def step(self, batch: Batch) -> None: ...


class Lane:
    """Running sequences fill the first rows of one static cache, which grows and shrinks with them."""

    def __init__(self, kernels: Kernels, decoder: Decoder, most_rows: int) -> None:
        self.kernels, self.decoder, self._most_rows = kernels, decoder, most_rows
        self.sequences: list[Sequence] = []
        self._store = kernels.model.new_cache_store(0, 0)
        self._batch: Batch | None = None
        self._may_grow = False

    def join(self, sequences: list[Sequence], caches: dict[Sequence, Tensor] | None = None) -> None:
        """`caches` holds what has been read of their prompts, if anything has."""
        self._reserve([*self.sequences, *sequences])
        for group in _of_like_length(sequences):
            row = len(self.sequences)
            self.sequences += group
            self._batch = None
            for place, each in enumerate(group, row):
                if caches:
                    self._store[place, ..., : each.cached, :] = caches[each][0, ..., : each.cached, :]
            self.decoder.start(Batch(self.kernels, group, self._store[row : row + len(group)]))
        self.release_finished()

    def step(self) -> None:
        if self._may_grow:
            self._reserve(self.sequences)
        if self._batch is None:
            self._batch = Batch(self.kernels, list(self.sequences), self._store[: len(self.sequences)])
        self.decoder.step(self._batch)
        self.release_finished()

    def release_finished(self) -> None:
        if rows := [row for row, sequence in enumerate(self.sequences) if sequence.finish_reason]:
            self.release(rows)

    def release(self, rows: list[int]) -> None:
        for row in reversed(rows):
            last = self.sequences.pop()
            if row < len(self.sequences):
                self.sequences[row] = last
                self._store[row, ..., : last.held, :] = self._store[len(self.sequences), ..., : last.held, :]
        self._batch = None
        if self._store.nbytes > _KEPT_BYTES:
            self._reserve(self.sequences)

    def _reserve(self, sequences: list[Sequence]) -> None:
        """A sequence's last token is never fed, so `limit` columns leave one spare for surplus rows."""
        old: Tensor = self._store
        rows, length = len(sequences), max((sequence.room for sequence in sequences), default=0)
        capacity = min(length + -length % _CAPACITY_STEP, max(length, self.kernels.shape.context))
        wasteful = old.nbytes > _KEPT_BYTES and 2 * rows * capacity < old.size(0) * old.size(4)
        if wasteful or rows > old.size(0) or length > old.size(4):
            rows = min(int(_ROW_GROWTH * rows), self._most_rows)
            self._store, self._batch = self.kernels.model.new_cache_store(rows, capacity), None
            used = max((sequence.held for sequence in self.sequences), default=0)
            self._store[: len(self.sequences), ..., :used, :] = old[: len(self.sequences), ..., :used, :]
        self._may_grow = any(sequence.limit > self._store.size(4) for sequence in sequences)


def _of_like_length(sequences: list[Sequence]) -> list[list[Sequence]]:
    def unread(sequence: Sequence) -> int:
        return len(sequence.tokens) - sequence.cached

    groups: list[list[Sequence]] = []
    for sequence in sorted(sequences, key=unread, reverse=True):
        longest = unread(groups[-1][0]) if groups else 0
        if groups and unread(sequence) >= _LEAST_FILL * longest and len(groups[-1]) < PROMPT_ROWS // longest:
            groups[-1].append(sequence)
        else:
            groups.append([sequence])
    return groups
