"""The four computations of a decoding step, as modules from tensors to tensors.

Each runs as it stands, compiled to native code, or captured as a CUDA graph.
"""

import torch
from torch import Tensor, nn

from card.decoding.sampling import Sampling, draw, probabilities, verify
from card.decoding.stages import StagedTransformer
from card.models.cache import Cache
from card.models.clues import clues_at
from card.models.draft_head import Head
from card.models.transformer import Transformer

PADDING = -1


class Forward(nn.Module):
    def __init__(self, model: Transformer | StagedTransformer) -> None:
        super().__init__()
        self.model = model

    def forward(
        self, store: Tensor, tokens: Tensor, starts: Tensor, wanted: Tensor, span: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Feed `tokens` [B, T] from positions `starts` [B, 1] on, over the cache columns `span` = 0, 1, ….

        Returns, for the `wanted` [B, R] rows only: hidden states, logits, and the positions predicted.
        Rows past a sequence's end land in the cache's spare last column.
        A denoiser would see them, so its are `PADDING`.
        """
        columns = (starts + torch.arange(tokens.size(1), device=tokens.device)).clamp(max=store.size(4) - 1)
        positions = columns.clamp(max=self.model.shape.context - 1)
        last_seen = columns
        if (block := self.model.shape.attention_block) > 1:
            last_fed = starts + (tokens != PADDING).sum(1, keepdim=True) - 1
            tokens, last_seen = tokens.clamp(min=0), last_fed.minimum((columns // block + 1) * block - 1)
        visible = span <= last_seen[:, None, :, None].to(span.dtype)
        hidden = self.model(tokens, positions, visible, Cache(store, columns, span.size(0)))
        hidden = hidden.gather(1, wanted[..., None].expand(-1, -1, hidden.size(-1)))
        return hidden, self.model.output(hidden), starts + wanted + 1


class Sample(nn.Module):
    def forward(self, logits: Tensor, positions: Tensor, *settings: Tensor) -> tuple[Tensor]:
        sampling = Sampling(*settings)
        return (draw(probabilities(logits, sampling.temperature), positions, sampling),)


class Draft(nn.Module):
    def __init__(self, head: Head, borrowed: nn.Module) -> None:
        super().__init__()
        self.head, self.borrowed = head, borrowed

    def forward(
        self, state: Tensor, text: Tensor, fed: Tensor, q: Tensor, starts: Tensor, *settings: Tensor
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The first four, one draft on. `fed` and `q` are as in `Drafts`; `fed` lies at `starts` of `text` [B, L]."""
        sampling, position = Sampling(*settings), starts + (fed.size(1) - 1)
        text = text.scatter(1, starts, fed[:, :1].int())
        state, logits = self.head(state, clues := clues_at(text, position), self.borrowed)
        shares = self.head.over_vocabulary(probabilities(logits, sampling.temperature), clues)
        drafted = draw(shares, position + 1, sampling)
        return (
            state,
            text.scatter(1, position + 1, drafted.int()),
            torch.cat([fed, drafted], 1),
            torch.cat([q, shares], 1),
        )


class Verify(nn.Module):
    def forward(
        self, logits: Tensor, positions: Tensor, hidden: Tensor, fed: Tensor, q: Tensor, *settings: Tensor
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Rows of [drafts accepted, own token, drafts]; and the own token, its position and the state that chose it."""
        sampling, drafts = Sampling(*settings), fed[:, 1:]
        accepted, own = verify(probabilities(logits, sampling.temperature), drafts, q[:, 1:], positions, sampling)
        state = hidden.gather(1, accepted[..., None].expand(-1, 1, hidden.size(-1)))
        return torch.cat([accepted, own, drafts], dim=1), own, positions[:, :1] + accepted, state
