"""The four computations of a decoding step, as modules from tensors to tensors.

Each runs as it stands, compiled to native code, or captured as a CUDA graph.
"""

import torch
from torch import Tensor, nn

from card.decoding.sampling import Sampling, draw, probabilities, verify
from card.models.cache import Cache
from card.models.draft_head import DraftHead, clues_at
from card.models.transformer import Transformer


class Forward(nn.Module):
    def __init__(self, model: Transformer) -> None:
        super().__init__()
        self.model = model

    def forward(
        self, store: Tensor, tokens: Tensor, starts: Tensor, wanted: Tensor, span: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Feed `tokens` [B, T] from positions `starts` [B] on, over the cache columns `span` = 0, 1, ….

        Returns, for the `wanted` [B, R] rows only: hidden states, logits, and the positions predicted.
        Rows past a sequence's end land in the cache's spare last column.
        """
        columns = (starts[:, None] + torch.arange(tokens.size(1), device=tokens.device)).clamp(max=store.size(4) - 1)
        positions = columns.clamp(max=self.model.shape.context - 1)
        visible = span <= columns[:, None, :, None]
        hidden = self.model(tokens, positions, visible, Cache(store, columns, span.size(0)))
        hidden = hidden.gather(1, wanted[..., None].expand(-1, -1, hidden.size(-1)))
        return hidden, self.model.output(hidden), starts[:, None] + wanted + 1


class Sample(nn.Module):
    def forward(self, logits: Tensor, positions: Tensor, *settings: Tensor) -> tuple[Tensor]:
        sampling = Sampling(*settings)
        return (draw(probabilities(logits, sampling.temperature), positions, sampling),)


class Draft(nn.Module):
    def __init__(self, head: DraftHead, output: nn.Module) -> None:
        super().__init__()
        self.head, self.output = head, output

    def forward(
        self, state: Tensor, text: Tensor, token: Tensor, position: Tensor, *settings: Tensor
    ) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
        """From `token` [B, 1] at `position` of `text` [B, L]: the same four one draft on, and its distribution."""
        sampling, column = Sampling(*settings), torch.arange(text.size(1), device=text.device)
        text = text.where(column != position, token)
        state, logits = self.head(state, clues_at(text, position), self.output)
        shares = probabilities(logits, sampling.temperature)
        drafted = draw(shares, position + 1, sampling)
        return state, text.where(column != position + 1, drafted), drafted, position + 1, shares


class Verify(nn.Module):
    def forward(
        self, logits: Tensor, positions: Tensor, hidden: Tensor, fed: Tensor, q: Tensor, *settings: Tensor
    ) -> tuple[Tensor, Tensor]:
        """For `fed` = [last token, drafts]: rows of [drafts accepted, own token, drafts], and the state that chose."""
        sampling = Sampling(*settings)
        accepted, own = verify(probabilities(logits, sampling.temperature), fed[:, 1:], q, positions, sampling)
        state = hidden.gather(1, accepted[:, None, None].expand(-1, 1, hidden.size(-1)))
        return torch.cat([accepted[:, None], own[:, None], fed[:, 1:]], dim=1), state
