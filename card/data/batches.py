"""Training batches, as a pure function of the seed and the step."""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from card.data.bulk import Tokens

# Steps between the uses of an echoed window, at most.
_ECHO_GAP = 64


def echo_span(batch_size: int, echoes: int) -> int:
    """No more windows than this are new between a window's first use and its last."""
    return batch_size * (_ECHO_GAP + echoes)


class Batches:
    """Windows of `context` + 1 tokens. Each epoch cuts the text at a new offset and shuffles the windows.

    Each window is used `echoes` times, some steps apart, and always in the same row, so by the same worker.
    """

    def __init__(self, tokens: Tokens, context: int, batch_size: int, seed: int, echoes: int = 1) -> None:
        self.tokens, self.context, self.batch_size, self.seed, self.echoes = tokens, context, batch_size, seed, echoes
        self.windows = max(1, len(tokens) // context - 1)
        self._starts = lru_cache(maxsize=4)(self._shuffled_starts)

    def __getitem__(self, step: int) -> Tensor:
        return self.only(slice(None), step)

    def only(self, rows: slice, step: int) -> Tensor:
        """The other rows are not read, and hold zeros."""
        windows = np.zeros((self.batch_size, self.context + 1), np.int64)
        for row in range(self.batch_size)[rows]:
            start = self._start(self._example(step, row))
            windows[row] = self.tokens[start : start + self.context + 1]
        return torch.from_numpy(windows)

    def _example(self, step: int, row: int) -> int:
        """Rows take turns at being new, so every step has the same share of new windows."""
        turn, use = divmod(step + row % self.echoes, self.echoes)
        return (turn - use * min(_ECHO_GAP // self.echoes, turn // self.echoes)) * self.batch_size + row

    def _start(self, example: int) -> int:
        epoch, place = divmod(example, self.windows)
        return int(self._starts(epoch)[place])

    def _shuffled_starts(self, epoch: int) -> Tokens:
        random = np.random.default_rng([self.seed, epoch])
        offset = random.integers(len(self.tokens) - self.windows * self.context)
        return offset + random.permutation(self.windows) * self.context
