"""The draft head: a small recurrent MLP that guesses the model's next hidden state."""

import torch
from torch import Tensor, nn

from card.models.config import HeadShape
from card.models.transformer import FeedForward, RMSNorm

_PAIR_STRIDE = 1_000_003


class DraftHead(nn.Module):
    def __init__(self, shape: HeadShape) -> None:
        super().__init__()
        self.shape = shape
        self.embedding = nn.Embedding(shape.vocab_size, shape.width)
        # A hashed table of token pairs adds knowledge for the price of one look-up.
        self.pair_embedding = nn.Embedding(shape.pairs, shape.width)
        self.mix = nn.Linear(3 * shape.width, shape.width, bias=False)
        self.state_norm, self.feed_forward_norm, self.norm = (RMSNorm(shape.width, 1e-6) for _ in range(3))
        self.feed_forward = FeedForward(shape.width, shape.feed_forward)
        nn.init.zeros_(self.pair_embedding.weight)
        nn.init.zeros_(self.feed_forward.out.weight)

    def forward(self, state: Tensor, previous: Tensor, token: Tensor) -> Tensor:
        """The state after `token`, from the `state` that chose it and the `previous` token before it."""
        pair = (previous * _PAIR_STRIDE + token) % self.shape.pairs
        x = self.mix(torch.cat([self.state_norm(state), self.embedding(token), self.pair_embedding(pair)], dim=-1))
        return self.norm(x + self.feed_forward(self.feed_forward_norm(x)))
