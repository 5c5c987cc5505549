"""The key-value cache. It is written by position, so rolling back is moving an index."""

from typing import NamedTuple

import torch
from torch import Tensor


class Cache(NamedTuple):
    """One forward pass's use of `store` [B, layers, 2, kv_heads, capacity, head_width].

    The pass writes its keys and values at `columns` [B, T] and reads the first `span` columns.
    """

    store: Tensor
    columns: Tensor
    span: int

    def update(self, layer: int, fresh: Tensor) -> tuple[Tensor, Tensor]:
        """Write `fresh` [B, T, 2, kv_heads, head_width]; return the layer's keys and values."""
        batch, _, _, heads, _ = fresh.shape
        device = fresh.device
        index = (
            torch.arange(batch, device=device).view(-1, 1, 1, 1),
            torch.full((1, 1, 1, 1), layer, device=device),
            torch.arange(2, device=device).view(-1, 1),
            torch.arange(heads, device=device),
            self.columns[:, :, None, None],
        )
        self.store.index_put_(index, fresh)
        keys, values = self.store[:, layer].narrow(3, 0, self.span).unbind(1)
        return keys, values
