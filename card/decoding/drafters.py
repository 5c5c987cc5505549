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
    """`fed` [B, 1+k] is each sequence's last token and then its drafts, which were drawn from `q` [B, 1+k, V].

    The first row of `q` is never read: it gives the compiled drafter something to append to.
    """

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
        passes, draft = batch.sequences[0].forwards, batch.kernels["draft"]
        text = self._text if self._current == (batch, passes) else self._texts(batch)
        fed, q = batch.last_tokens, batch.no_shares
        for _ in range(length):
            states, text, fed, q = draft(states, text, fed, q, batch.starts, *batch.sampling)
        self._text, self._current = text, (batch, passes + 1)
        return Drafts(fed, q)

    @staticmethod
    def _texts(batch: Batch) -> Tensor:
        texts = np.zeros((len(batch.sequences), batch.store.size(4) + MAX_DRAFT_LENGTH), np.int32)
        for row, sequence in zip(texts, batch.sequences, strict=True):
            row[: len(sequence.tokens)] = sequence.tokens
        return batch.kernels.tensor(texts, np.int32)


class CopyDrafter:
    """What followed the last few tokens when they last occurred in the context."""

    def __init__(self, matches: tuple[int, ...] = (6, 3)) -> None:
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
        return Drafts(fed, batch.no_shares.expand(-1, 1 + length, -1).scatter(2, fed[..., None], 1.0))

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
        return Drafts(
            torch.cat([tokens[:, :1], batch.sample(logits, positions)], 1), torch.cat([batch.no_shares, q], 1)
        )
