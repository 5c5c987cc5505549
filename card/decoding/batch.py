"""The sequences that share forward passes, with their cache and their sampling settings."""

from collections.abc import Sequence as Outputs
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from card.decoding.kernels import Kernels
from card.decoding.sampling import Sampling, truncate
from card.decoding.sequence import Sequence


class Batch:
    """Row i of `store` is the cache of `sequences[i]`. Membership is fixed: a change makes a new batch.

    `last_tokens` and their positions, `starts`, are [B, 1]. A decoder leaves them ready for the next pass.
    """

    def __init__(self, kernels: Kernels, sequences: list[Sequence], store: Tensor) -> None:
        self.kernels, self.sequences, self.store = kernels, sequences, store
        settings = [sequence.settings for sequence in sequences]
        self.sampling = Sampling(
            kernels.tensor([each.temperature for each in settings], np.float32),
            kernels.tensor([sequence.seed for sequence in sequences]),
            kernels.tensor([each.seed is not None or each.temperature == 0 for each in settings], np.bool_),
        )
        self._truncates = any(each.temperature > 0 and (each.top_k > 0 or each.top_p < 1) for each in settings)
        self.read_sequences()

    def read_sequences(self) -> None:
        self.last_tokens = self.kernels.tensor([sequence.tokens[-1:] for sequence in self.sequences])
        self.starts = self.kernels.tensor([[sequence.cached] for sequence in self.sequences])

    def forward(self, tokens: Tensor, wanted: Tensor | None = None) -> Outputs[Tensor]:
        """Feed `tokens` [B, T] after each sequence's cached rows: (hidden, logits, positions) of the `wanted` rows."""
        wanted = self.kernels.every_row(*tokens.shape) if wanted is None else wanted
        latest = max([sequence.cached for sequence in self.sequences])
        return self.kernels.forward(self.store, tokens, self.starts, latest, wanted)

    def truncated(self, logits: Tensor) -> Tensor:
        return truncate(logits, self.sampling.temperature, *self._cutoffs) if self._truncates else logits

    def sample(self, logits: Tensor, positions: Tensor) -> Tensor:
        return self.kernels["sample"](self.truncated(logits), positions, *self.sampling)[0]

    @cached_property
    def no_shares(self) -> Tensor:
        """The first row of `Drafts.q`."""
        return self.store.new_zeros(len(self.sequences), 1, self.kernels.shape.vocab_size, dtype=torch.float32)

    @cached_property
    def _cutoffs(self) -> tuple[Tensor, Tensor]:
        settings = [sequence.settings for sequence in self.sequences]
        top_k = self.kernels.tensor([each.top_k or self.kernels.shape.vocab_size for each in settings])
        # Rounding can carry a running sum to 1 early, so "keep all" is set beyond it.
        return top_k, self.kernels.tensor([each.top_p if each.top_p < 1 else 2 for each in settings], np.float32)
