"""The draft head's objective: match a frozen model's distributions, unrolled several steps."""

import torch
from torch import Tensor

from card.models.draft_head import Clues, DraftHead, clues_at
from card.models.transformer import Transformer
from card.objectives.task import Examples, Task

_DEPTH_FADE = 0.8
_DISTANCE_WEIGHT = 3.0


def task(frozen: Transformer, depth: int) -> Task:
    def examples(windows: Tensor, generator: torch.Generator) -> Examples:
        return windows[:, :-1], torch.full((len(windows), 1), 1 / len(windows))

    def loss(head: DraftHead, tokens: Tensor, weights: Tensor) -> Tensor:
        """Cross-entropy, plus the total variation distance, which is exactly the chance of a rejection."""
        with torch.no_grad():
            state = frozen(tokens)
            teacher = frozen.output(state).float().softmax(-1)
        clues = clues_at(tokens, torch.arange(tokens.size(1), device=tokens.device).expand_as(tokens))
        total = torch.zeros((), device=tokens.device)
        for step in range(1, depth + 1):
            state, logits = head(state[:, :-1], Clues(*(clue[:, step:] for clue in clues)), frozen.output)
            target, guess = teacher[:, step:], logits.log_softmax(-1)
            by_token = _DISTANCE_WEIGHT * (target - guess.exp()).relu() - target * guess
            total = total + _DEPTH_FADE**step * (by_token.sum(-1).mean(-1, keepdim=True) * weights).sum()
        return total

    return Task(examples, loss)
