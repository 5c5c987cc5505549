"""Sources of drafts. Any of them leaves the output exact; a good one makes it fast."""

from typing import NamedTuple, Protocol
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from card.decoding.batch import Batch
from card.decoding.sampling import probabilities
from card.decoding.sequence import Sequence
from card.settings import MAX_DRAFT_LENGTH


class Drafts(NamedTuple):
    """`fed` [B, 1+k] is each sequence's last token and then its drafts, which were drawn from `q` [B, k, V]."""

    fed: Tensor
    q: Tensor


class Drafter(Protocol):
    def propose(self, batch: Batch, states: Tensor, length: int) -> Drafts | None:
        """`length` drafts for each sequence, or None. `states` [B, 1, width] chose the last tokens."""


class HeadDrafter:
    """The trained head, run on its own output. It sees what copying would propose, and learns when to trust it."""

    def __init__(self) -> None:
        self._text = torch.empty(0)
        # The batch and the pass for which `_text` lacks only the last tokens.
        self._current: tuple[Batch | None, int] = None, 0

    def propose(self, batch: Batch, states: Tensor, length: int) -> Drafts:
        sequences, kernels = batch.sequences, batch.kernels
        text = self._text if self._current == (batch, sequences[0].forwards) else self._texts(batch)
        token = kernels.tensor([sequence.tokens[-1:] for sequence in sequences])
        position = kernels.tensor([[sequence.cached] for sequence in sequences])
        draft, fed, q = kernels["draft"], [token], []
        for _ in range(length):
            states, text, token, position, shares = draft(states, text, token, position, *batch.sampling)
            fed.append(token)
            q.append(shares)
        self._text, self._current = text, (batch, sequences[0].forwards + 1)
        return Drafts(torch.cat(fed, 1), torch.cat(q, 1))

    @staticmethod
    def _texts(batch: Batch) -> Tensor:
        texts = np.zeros((len(batch.sequences), batch.store.size(4) + MAX_DRAFT_LENGTH), np.int64)
        for row, sequence in zip(texts, batch.sequences, strict=True):
            row[: len(sequence.tokens)] = sequence.tokens
        return batch.kernels.tensor(texts)


class CopyDrafter:
    """What followed the last few tokens when they last occurred in the context."""

    def __init__(self, matches: tuple[int, ...] = (4, 2)) -> None:
        self._matches = matches
        # A character for each token turns the search into one `str.rfind`.
        self._spelled: WeakKeyDictionary[Sequence, str] = WeakKeyDictionary()

    def propose(self, batch: Batch, states: Tensor, length: int) -> Drafts | None:
        copies = [self.continuation(sequence, length) for sequence in batch.sequences]
        if not any(copies):
            return None
        rows = [
            sequence.tokens[-1:] + (copy or [0] * length)
            for sequence, copy in zip(batch.sequences, copies, strict=True)
        ]
        fed = batch.kernels.tensor(rows)
        point_masses = states.new_zeros(len(rows), length, batch.kernels.shape.vocab_size)
        return Drafts(fed, point_masses.scatter_(2, fed[:, 1:, None], 1.0))

    def continuation(self, sequence: Sequence, length: int) -> list[int]:
        spelled = self._spelled.get(sequence, "")
        spelled = self._spelled[sequence] = spelled + "".join(map(chr, sequence.tokens[len(spelled) :]))
        for match in self._matches:
            if (place := spelled.rfind(spelled[-match:], 0, -1)) >= 0:
                # A match close to the end is a loop, so it goes round.
                return (sequence.tokens[place + match : place + match + length] * length)[:length]
        return []


class MaskDrafter:
    """CARD's own guesses at masks after the last token, from a pass of their own."""

    def propose(self, batch: Batch, states: Tensor, length: int) -> Drafts:
        masks = [batch.kernels.shape.mask_token] * (length - 1)
        tokens = batch.kernels.tensor([sequence.tokens[-1:] + masks for sequence in batch.sequences])
        _, logits, positions = batch.forward(tokens)
        for sequence in batch.sequences:
            sequence.forwards += 1
        q = probabilities(batch.truncated(logits), batch.sampling.temperature)
        return Drafts(torch.cat([tokens[:, :1], batch.sample(logits, positions)], 1), q)
