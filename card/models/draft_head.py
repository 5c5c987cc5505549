"""Draft heads: small recurrent MLPs that guess the model's next hidden state.

From the `state` that chose `clues.token`, a head gives the state after it and that state's logits. It uses one
`borrowed` part of the model. `over_vocabulary` turns the shares of its logits into those of all tokens.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from card.models.clues import LONGEST_MATCH, Clues
from card.models.config import HeadShape
from card.models.transformer import FeedForward, RMSNorm, Transformer

_PAIR_STRIDE = 1_000_003
_NEVER = -1e30


class DraftHead(nn.Module):
    """For a small vocabulary, which it scores with the model's output matrix."""

    def __init__(self, shape: HeadShape) -> None:
        super().__init__()
        self.shape = shape
        # Tables add knowledge for the price of a look-up, where a matrix is read whole for every draft.
        self.embedding = nn.Embedding(shape.vocab_size, shape.width)
        self.pair_embedding = nn.Embedding(shape.pairs, shape.width)
        self.copy_embedding = nn.Embedding(shape.vocab_size, shape.width)
        self.match_embedding, self.trust_embedding = (nn.Embedding(LONGEST_MATCH + 1, shape.width) for _ in range(2))
        self.mix = nn.Linear(shape.width, shape.width, bias=False)
        self.state_norm, self.feed_forward_norm, self.norm = (RMSNorm(shape.width, 1e-6) for _ in range(3))
        self.feed_forward = FeedForward(shape.width, shape.feed_forward)
        _start_at_zero(self)

    def borrowed(self, model: Any) -> nn.Module:
        return model.output

    def over_vocabulary(self, shares: Tensor, clues: Clues) -> Tensor:
        return shares

    def forward(self, state: Tensor, clues: Clues, output: nn.Module) -> tuple[Tensor, Tensor]:
        pair, found = (clues.previous * _PAIR_STRIDE + clues.token) % self.shape.pairs, clues.matched[..., None] > 0
        x = self.mix(self.state_norm(state)) + self.embedding(clues.token) + self.pair_embedding(pair)
        x = x + self.copy_embedding(clues.copied) * found + self.match_embedding(clues.matched)
        x = self.norm(x + self.feed_forward(self.feed_forward_norm(x)))
        trust = (x * self.trust_embedding(clues.matched)).mean(-1, keepdim=True) * found
        return x, output(x).float().scatter_add(-1, clues.copied[..., None], trust.float())


class ShortlistHead(nn.Module):
    """For a large vocabulary. It scores the `frequent` tokens and, in a last slot, a copied token that is not one.

    Little text shows few of the tokens, so it reads them through the model's embedding. It works on states in
    standard units, since a pretrained model's have a few channels far larger than the rest.
    """

    frequent: Tensor
    slots: Tensor
    mean_token: Tensor
    mean_state: Tensor
    state_spread: Tensor
    tied: Tensor

    def __init__(self, shape: HeadShape) -> None:
        super().__init__()
        self.shape, self.size = shape, shape.shortlist or 0
        self.register_buffer("frequent", torch.zeros(self.size, dtype=torch.int64))
        self.register_buffer("slots", torch.zeros(shape.vocab_size, dtype=torch.int64))
        for name in "mean_token", "mean_state", "state_spread":
            self.register_buffer(name, torch.ones(shape.width))
        self.register_buffer("tied", torch.zeros(1))
        self.output = nn.Linear(shape.width, self.size, bias=False).requires_grad_(False)
        self.match_embedding, self.trust_embedding = (
            nn.Embedding(2 * LONGEST_MATCH + 2, shape.width) for _ in range(2)
        )
        self.mix = nn.Linear(3 * shape.width, shape.width, bias=False)
        self.state_norm, self.feed_forward_norm, self.norm = (RMSNorm(shape.width, 1e-6) for _ in range(3))
        self.feed_forward = FeedForward(shape.width, shape.feed_forward)
        _start_at_zero(self)

    @torch.no_grad()
    def fit_to(self, model: Transformer, counts: Tensor, states: Tensor) -> None:
        """Before training: from each token's `counts` in the text, and some of the model's `states` [N, width]."""
        # Among tokens that the text lacks, a tokenizer numbers the commoner first.
        self.frequent.copy_(counts.argsort(descending=True, stable=True)[: self.size])
        self.slots.fill_(self.size)[self.frequent] = torch.arange(self.size, device=self.slots.device)
        self.output.weight.copy_(model.output.weight[self.frequent] - model.output.weight.mean(0))
        self.mean_token.copy_(model.embedding.weight.mean(0))
        self.tied.fill_(model.shape.tied)
        self.mean_state.copy_(states.mean(0))
        self.state_spread.copy_(states.std(0).clamp(min=1e-3))

    def borrowed(self, model: Any) -> nn.Module:
        return model.embedding

    def copies_rare(self, clues: Clues) -> Tensor:
        return (self.slots[clues.copied] == self.size) & (clues.matched > 0)

    def with_last_slot(self, logits: Tensor, copied_logit: Tensor, clues: Clues) -> Tensor:
        return torch.cat([logits, copied_logit.where(self.copies_rare(clues), _NEVER)[..., None]], -1)

    def over_vocabulary(self, shares: Tensor, clues: Clues) -> Tensor:
        spread = shares.new_zeros(*shares.shape[:-1], self.shape.vocab_size).index_copy(
            -1, self.frequent, shares[..., :-1]
        )
        return spread.scatter_add(-1, clues.copied[..., None], shares[..., -1:])

    def forward(self, state: Tensor, clues: Clues, embedding: nn.Module) -> tuple[Tensor, Tensor]:
        found, kind = clues.matched[..., None] > 0, 2 * clues.matched + self.copies_rare(clues)
        token, copied = (embedding(each) - self.mean_token for each in (clues.token, clues.copied))
        read = [F.rms_norm(each, each.shape[-1:], eps=1e-12) for each in (token, copied * found)]
        x = self.mix(torch.cat([self.state_norm((state - self.mean_state) / self.state_spread), *read], -1))
        x = x + self.match_embedding(kind)
        x = self.mean_state + self.state_spread * self.norm(x + self.feed_forward(self.feed_forward_norm(x)))
        trust = (x * self.trust_embedding(kind)).mean(-1, keepdim=True) * found
        # A rare token's row of the output matrix is at hand only where it is the token's embedding.
        logits = self.with_last_slot(self.output(x).float(), (x * copied).sum(-1) * self.tied, clues)
        return x, logits.scatter_add(-1, self.slots[clues.copied][..., None], trust.float())


Head = DraftHead | ShortlistHead


def head_of(shape: HeadShape) -> Head:
    return ShortlistHead(shape) if shape.shortlist else DraftHead(shape)


def _start_at_zero(head: nn.Module) -> None:
    for name, weight in head.named_parameters():
        if name.endswith(("_embedding.weight", "out.weight")):
            nn.init.zeros_(weight)
