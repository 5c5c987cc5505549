"""Tracformer's decoder: one token a pass from the left, with what is known of the right side encoded once."""

from typing import cast

from card.decoding import single
from card.decoding.batch import Batch
from card.decoding.gaps import Gaps
from card.models.tracformer import Tracformer


class ContextualDecoder:
    def __init__(self, gaps: Gaps) -> None:
        self._gaps = gaps

    def start(self, batch: Batch) -> None:
        shape, known = batch.kernels.shape, None
        if any(sequence.request.ahead for sequence in batch.sequences):
            texts = [sequence.tokens + sequence.ahead for sequence in batch.sequences]
            known = batch.kernels.tensor([text + [-1] * (shape.context - len(text)) for text in texts])
            known = known.where(known >= 0, shape.mask_token)
        cast(Tracformer, batch.kernels.model).remember(batch.store, known)
        self.step(batch)

    def step(self, batch: Batch) -> None:
        """Given text between two gaps is fed in one pass."""
        _, logits, positions = batch.forward(*single.unread(batch))
        logits = self._gaps.restricted(batch, logits, [[0]] * len(logits))
        for row, (sequence, drawn) in enumerate(
            zip(batch.sequences, batch.sample(logits, positions).tolist(), strict=True)
        ):
            sequence.cached = len(sequence.tokens)
            self._gaps.fill(sequence, [0], drawn, logits[row] if sequence.noted else None)
        batch.read_sequences()
