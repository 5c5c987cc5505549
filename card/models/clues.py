"""What a draft head is told of the text: its last tokens, and what copying would propose."""

from typing import NamedTuple

import torch
from torch import Tensor

LONGEST_MATCH = 4


class Clues(NamedTuple):
    """What the head knows of the text at each of some positions [B, R].

    `copied` is the token that followed when the last `matched` tokens last occurred; with no match it is 0.
    """

    previous: Tensor
    token: Tensor
    copied: Tensor
    matched: Tensor


def clues_at(text: Tensor, positions: Tensor) -> Clues:
    """Of `text` [B, L], reading nothing after each of `positions` [B, R]. The longest match wins, then the latest."""
    # 32-bit integers and shifted views, because only those compile to vector code.
    length, column = text.size(1), torch.arange(text.size(1), dtype=torch.int32, device=text.device)
    padded = torch.cat([torch.full_like(text[:, :1], -1).expand(-1, LONGEST_MATCH - 1), text], dim=1).int()
    shifted = [padded[:, start : start + length] for start in reversed(range(LONGEST_MATCH))]
    alike, rank = column < positions[..., None].int(), column
    for earlier in shifted:
        alike = alike & (earlier[:, None] == earlier.gather(1, positions)[..., None])
        rank = torch.where(alike, rank + length, rank)
    best = rank.amax(-1).long()
    matched = best // length
    copied = text.gather(1, (best - matched * length + 1).clamp(max=length - 1)) * (matched > 0)
    previous, token = (text.gather(1, (positions - back).clamp(min=0)) for back in (1, 0))
    return Clues(previous.long(), token.long(), copied.long(), matched)
