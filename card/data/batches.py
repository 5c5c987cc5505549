"""Training batches, as a pure function of the seed and the step."""

import numpy as np
import torch
from torch import Tensor

from card.data.corpus import Tokens


class Batches:
    """Windows of `context` + 1 tokens. Each epoch cuts the text at a new offset and shuffles the windows."""

    def __init__(self, tokens: Tokens, context: int, batch_size: int, seed: int) -> None:
        self.tokens, self.context, self.batch_size, self.seed = tokens, context, batch_size, seed
        self.windows = max(1, len(tokens) // context - 1)
        self._epoch, self._starts = -1, np.empty(0, np.int64)

    def __getitem__(self, step: int) -> Tensor:
        examples = range(step * self.batch_size, (step + 1) * self.batch_size)
        windows = [self.tokens[start : start + self.context + 1] for start in map(self._start, examples)]
        return torch.from_numpy(np.stack(windows).astype(np.int64))

    def _start(self, example: int) -> int:
        epoch, place = divmod(example, self.windows)
        if epoch != self._epoch:
            random = np.random.default_rng([self.seed, epoch])
            offset = random.integers(len(self.tokens) - self.windows * self.context)
            self._epoch, self._starts = epoch, offset + random.permutation(self.windows) * self.context
        return int(self._starts[place])
