"""Exact decoding: draft several tokens, check them in one pass, and keep those the model would have made."""

from time import perf_counter
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from card.decoding import single
from card.decoding.batch import Batch
from card.decoding.drafters import Drafter, Drafts
from card.decoding.planner import Planner
from card.decoding.sequence import Sequence


class ExactDecoder:
    def __init__(self, drafter: Drafter, fixed_length: int | None) -> None:
        self._drafter, self._fixed_length, self._planner = drafter, fixed_length, Planner()
        self._resting = 0
        # The hidden states that chose the last tokens: one tensor for the running batch, and a
        # row of it for each sequence when the batch changes.
        self._running: list[Sequence] = []
        self._states = torch.empty(0)
        self._parked: WeakKeyDictionary[Sequence, Tensor] = WeakKeyDictionary()

    def start(self, batch: Batch) -> None:
        self._parked.update(zip(batch.sequences, single.prefill(batch), strict=True))

    def step(self, batch: Batch) -> None:
        if batch.sequences is not self._running:
            self._parked.update(zip(self._running, self._states, strict=True))
            self._running = batch.sequences
            self._states = torch.stack([self._parked[sequence] for sequence in self._running])
            self._resting = 0
        if self._resting:
            self._states, self._resting = single.advance(batch), self._resting - 1
            return
        started = perf_counter()
        size = len(batch.sequences)
        length = self._planner.length(size) if self._fixed_length is None else self._fixed_length
        drafts = self._drafter.propose(batch, self._states, length) if length else None
        if drafts is None:
            self._states, accepted = single.advance(batch), [0] * size
        else:
            accepted = self._verify(batch, drafts, length)
        # A step for which there was nothing to draft says nothing about what drafts cost or yield.
        if self._fixed_length is None and (drafts or not length):
            self._planner.observe(length, accepted, perf_counter() - started)
            self._resting = 0 if length else self._planner.rest(size)

    def _verify(self, batch: Batch, drafts: Drafts, length: int) -> list[int]:
        hidden, logits, positions = batch.forward(drafts.fed)
        outcome, batch.last_tokens, batch.starts, self._states = batch.kernels["verify"](
            batch.truncated(logits), positions, hidden, *drafts, *batch.sampling
        )
        counts = []
        for row, (accepted, own, *drafted) in enumerate(outcome.tolist()):
            sequence, tokens = batch.sequences[row], [*drafted[:accepted], own]
            # Rows of rejected drafts stay in the cache, unseen, until they are written over.
            sequence.cached += 1 + accepted
            sequence.verdicts.append((length, accepted))
            sequence.extend(tokens, sequence.notes_on(tokens, logits[row]) if sequence.noted else None)
            counts.append(accepted)
        return counts
