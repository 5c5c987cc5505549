"""The draft head's objective: match a frozen model's distributions, unrolled several steps."""

from collections import OrderedDict
from collections.abc import Callable

import torch
from torch import Tensor

from card.data.batches import echo_span
from card.models.clues import Clues, clues_at
from card.models.draft_head import DraftHead, Head, ShortlistHead
from card.models.transformer import Transformer
from card.objectives.task import Examples, Task

_DEPTH_FADE = 0.8
_DISTANCE_WEIGHT, _STATE_WEIGHT = 3.0, 3.0


class _States:
    """The frozen model's hidden states of windows, each computed once and kept until its last use."""

    def __init__(self, frozen: Transformer, most_kept: int) -> None:
        self._frozen, self._most_kept = frozen, most_kept
        self._kept: OrderedDict[bytes, Tensor] = OrderedDict()

    @torch.no_grad()
    def __call__(self, tokens: Tensor) -> Tensor:
        keys = [window.tobytes() for window in tokens.cpu().numpy()]
        if fresh := [row for row, key in enumerate(keys) if key not in self._kept]:
            self._kept.update(zip([keys[row] for row in fresh], self._frozen(tokens[fresh]).half(), strict=True))
        states = torch.stack([self._kept[key].float() for key in keys])
        while len(self._kept) > self._most_kept:
            self._kept.popitem(last=False)
        return states


def task(frozen: Transformer, depth: int, batch_size: int, echoes: int) -> Task:
    states_of: Callable[[Tensor], Tensor] = frozen
    if echoes > 1:
        states_of = torch.compiler.disable(_States(frozen, echo_span(batch_size, echoes)).__call__)
    mean_output = frozen.output.weight.mean(0)

    def examples(windows: Tensor, generator: torch.Generator) -> Examples:
        return windows[:, :-1], windows[:, 1:], torch.full((len(windows), 1), 1 / len(windows))

    def loss(head: Head, tokens: Tensor, following: Tensor, weights: Tensor) -> Tensor:
        """Cross-entropy, plus the total variation distance, which is exactly the chance of a rejection."""
        clues = clues_at(tokens, torch.arange(tokens.size(1), device=tokens.device).expand_as(tokens))
        with torch.no_grad():
            state = states = states_of(tokens)
            teacher, reachable = lesson(head, states, clues, following)
        total = torch.zeros((), device=tokens.device)
        for step in range(1, depth + 1):
            state, logits = head(state[:, :-1], Clues(*(clue[:, step:] for clue in clues)), head.borrowed(frozen))
            target, guess = teacher[:, step:], logits.log_softmax(-1)
            by_token = (_DISTANCE_WEIGHT * (target - guess.exp()).relu() - target * guess).sum(-1) * reachable[:, step:]
            if isinstance(head, ShortlistHead):
                by_token = by_token + _STATE_WEIGHT * ((state - states[:, step:]) / head.state_spread).square().mean(-1)
            total = total + _DEPTH_FADE**step * (by_token.mean(-1, keepdim=True) * weights).sum()
        return total

    def lesson(head: Head, states: Tensor, clues: Clues, following: Tensor) -> tuple[Tensor, Tensor]:
        """The model's distribution over what the head scores, and whether the text's next token is among that."""
        if isinstance(head, DraftHead):
            return frozen.output(states).float().softmax(-1), torch.ones_like(following)
        copied_logit = (states * (frozen.output.weight[clues.copied] - mean_output)).sum(-1)
        logits = head.with_last_slot(head.output(states).float(), copied_logit, clues)
        return logits.softmax(-1), (head.slots[following] < head.size) | (following == clues.copied)

    return Task(examples, loss, echoes)
