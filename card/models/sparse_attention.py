"""Attention to a few evenly spaced positions, in time and memory that grow with the length alone."""

from functools import lru_cache
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from card.models.attention import attend

_TILE = 32


class Reach(NamedTuple):
    """A row reads `keys` positions, at distances 0, `stride`, 2·`stride`, …"""

    stride: int
    keys: int

    def distances(self, device: torch.device) -> Tensor:
        return self.stride * torch.arange(self.keys, device=device)


def attend_strided(query: Tensor, earlier: Tensor, later: Tensor | None, reach: Reach) -> Tensor:
    """Of `query` [B, T, H, D] over keys and values [B, T, 2, G, D]: `earlier` looking back, and `later` looking on.

    With `later`, a null key that adds nothing takes its share too.
    """
    batch, length, heads, width = query.shape
    rows, columns, visible, home = _tiles(length, reach, later is not None, query.device)
    pairs = earlier if later is None else torch.cat([earlier, later, torch.zeros_like(later[:, :1])], 1)
    if (group := heads // pairs.size(3)) > 1:
        pairs = pairs.repeat_interleave(group, 3)

    def tiled(x: Tensor, places: Tensor) -> Tensor:
        return x.transpose(1, 2).index_select(2, places.flatten()).view(batch * heads, *places.shape, width)

    key, value = (tiled(each, columns) for each in pairs.unbind(2))
    mixed = attend(tiled(query, rows), key, value, visible)
    return mixed.reshape(batch, heads, -1, width).transpose(1, 2).index_select(1, home).flatten(2)


@lru_cache(maxsize=128)
def _tiles(length: int, reach: Reach, both_sides: bool, device: torch.device) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Positions a stride apart are laid side by side, so that a tile of rows needs few more keys than it has rows.

    Gives each tile's rows and keys, which key each row sees, and each position's place among the rows.
    """
    position, spare, margin = torch.arange(length, device=device), -length % _TILE, reach.keys - 1
    order = (position % reach.stride * length + position).argsort()
    rows = torch.cat([order, order[-1:].expand(spare)]).view(-1, _TILE)

    def side(before: int, after: int, sign: int) -> tuple[Tensor, Tensor]:
        keys = F.pad(order, (before, spare + after), value=-1).unfold(0, _TILE + margin, _TILE)
        distance = sign * (rows[..., None] - keys[:, None])
        within = (distance >= 0) & (distance % reach.stride == 0) & (distance <= margin * reach.stride)
        return keys.clamp(min=0), within & (keys >= 0)[:, None]

    columns, visible = side(margin, 0, 1)
    if both_sides:
        later, sees_later = side(0, margin, -1)
        columns = torch.cat([columns, length + later, torch.full_like(later[:, :1], 2 * length)], 1)
        visible = torch.cat([visible, sees_later, torch.ones_like(visible[..., :1])], 2)
    return rows, columns, visible[None], order.argsort()


def attend_cached(query: Tensor, store: Tensor, layers: Tensor, columns: Tensor, within: Tensor, null: bool) -> Tensor:
    """Of `query` [B, T, H, D] over the N places of a cache's `store` at `layers` [N] and `columns` [B, T, N]."""
    batch = torch.arange(store.size(0), device=store.device)[:, None, None]
    key, value = store[batch, layers, :, :, columns.where(within, 0)][..., None, :].unbind(3)
    scores = (query.unflatten(2, (key.size(3), -1))[:, :, None] * key).sum(-1, keepdim=True) * query.size(-1) ** -0.5
    scores = scores.where(within[..., None, None, None], -torch.inf)
    top = scores.amax(2).clamp(min=0) if null else scores.amax(2)
    weights = (scores - top[:, :, None]).exp()
    return ((weights * value).sum(2) / (weights.sum(2) + ((-top).exp() if null else 0))).flatten(2)
