"""The draft head: a small recurrent MLP that guesses the model's next hidden state."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from card.models.config import HeadShape
from card.models.transformer import FeedForward, RMSNorm

_PAIR_STRIDE = 1_000_003
_LONGEST_MATCH = 4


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
    padded = torch.cat([torch.full_like(text[:, :1], -1).expand(-1, _LONGEST_MATCH - 1), text], dim=1).int()
    shifted = [padded[:, start : start + length] for start in reversed(range(_LONGEST_MATCH))]
    alike, rank = column < positions[..., None].int(), column
    for earlier in shifted:
        alike = alike & (earlier[:, None] == earlier.gather(1, positions)[..., None])
        rank = torch.where(alike, rank + length, rank)
    best = rank.amax(-1).long()
    matched = best // length
    copied = text.gather(1, (best - matched * length + 1).clamp(max=length - 1)) * (matched > 0)
    previous, token = (text.gather(1, (positions - back).clamp(min=0)) for back in (1, 0))
    return Clues(previous.long(), token.long(), copied.long(), matched)


class DraftHead(nn.Module):
    def __init__(self, shape: HeadShape) -> None:
        super().__init__()
        self.shape = shape
        # Tables add knowledge for the price of a look-up, where a matrix is read whole for every draft.
        self.embedding = nn.Embedding(shape.vocab_size, shape.width)
        self.pair_embedding = nn.Embedding(shape.pairs, shape.width)
        self.copy_embedding = nn.Embedding(shape.vocab_size, shape.width)
        self.match_embedding, self.trust_embedding = (nn.Embedding(_LONGEST_MATCH + 1, shape.width) for _ in range(2))
        self.mix = nn.Linear(shape.width, shape.width, bias=False)
        self.state_norm, self.feed_forward_norm, self.norm = (RMSNorm(shape.width, 1e-6) for _ in range(3))
        self.feed_forward = FeedForward(shape.width, shape.feed_forward)
        for name, weight in self.named_parameters():
            if name.endswith(("_embedding.weight", "out.weight")):
                nn.init.zeros_(weight)

    def forward(self, state: Tensor, clues: Clues, output: nn.Module) -> tuple[Tensor, Tensor]:
        """From the `state` that chose `clues.token`: the state after it, and its logits by the model's `output`."""
        pair, found = (clues.previous * _PAIR_STRIDE + clues.token) % self.shape.pairs, clues.matched[..., None] > 0
        x = self.mix(self.state_norm(state)) + self.embedding(clues.token) + self.pair_embedding(pair)
        x = x + self.copy_embedding(clues.copied) * found + self.match_embedding(clues.matched)
        x = self.norm(x + self.feed_forward(self.feed_forward_norm(x)))
        trust = (x * self.trust_embedding(clues.matched)).mean(-1, keepdim=True) * found
        return x, output(x).float().scatter_add(-1, clues.copied[..., None], trust.float())
