"""Filling the open slots after a sequence's delivered tokens, in any order."""

from functools import cached_property

import torch
from torch import Tensor

from card.data.tokenizer import Tokenizer
from card.decoding.batch import Batch
from card.decoding.request import FREE
from card.decoding.sequence import Sequence


class Gaps:
    def __init__(self, tokenizer: Tokenizer, device: torch.device) -> None:
        self._tokenizer, self._device = tokenizer, device

    def restricted(self, batch: Batch, logits: Tensor, slots: list[list[int]]) -> Tensor:
        """`logits` [B, R, V] without the tokens that the `slots` of each `Sequence.ahead` may not hold."""
        if not any(sequence.request.ahead for sequence in batch.sequences):
            return logits
        kinds = [
            [FREE - sequence.ahead[slot] for slot in own] + [0] * (logits.size(1) - len(own))
            for sequence, own in zip(batch.sequences, slots, strict=True)
        ]
        return logits.masked_fill(self._banned[batch.kernels.tensor(kinds)], -torch.inf)

    @staticmethod
    def fill(sequence: Sequence, slots: list[int], tokens: list[int], logits: Tensor | None) -> None:
        """One pass has fixed these slots. Whatever no longer follows an open one is delivered."""
        done = len(sequence.tokens)
        for slot, token in zip(slots, tokens, strict=True):
            sequence.ahead[slot] = token
        if logits is not None:
            sequence.early_notes.update(zip([done + s for s in slots], sequence.notes_on(tokens, logits), strict=True))
        ready = next((slot for slot, token in enumerate(sequence.ahead) if token < 0), len(sequence.ahead))
        delivered, sequence.ahead = sequence.ahead[:ready], sequence.ahead[ready:]
        notes = [sequence.early_notes.pop(place) for place in sorted(sequence.early_notes) if place < done + ready]
        sequence.extend(delivered, notes)

    @cached_property
    def _banned(self) -> Tensor:
        """A row for each kind of slot: free, text and spaced."""
        rows = [(False, not piece, not piece.startswith(b" ")) for piece in self._tokenizer.pieces]
        return torch.tensor(rows, device=self._device).T.contiguous()
