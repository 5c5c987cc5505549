"""Quality: the likelihood of real text under the decoder itself."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from card import devices
from card.data.corpus import Tokens
from card.data.tokenizer import Tokenizer
from card.decoding.replay import replay
from card.models.transformer import Transformer
from card.settings import DecodeSettings

_BATCH_TOKENS, _BATCH_LOGITS = 2048, 2**26
# A replay's memory grows with the square of its window, and a sample of a text is better spread over several.
LONGEST_SHORT_WINDOW = 2048


@dataclass(frozen=True)
class Score:
    """Nats and bytes for each document, so that two scores of one text can be compared in pairs."""

    nats: NDArray[np.float64]
    bytes: NDArray[np.int64]
    tokens: int

    @property
    def log_likelihood(self) -> float:
        return -float(self.nats.sum())

    @property
    def bits_per_byte(self) -> float:
        return float(self.nats.sum() / math.log(2) / self.bytes.sum())

    @property
    def perplexity(self) -> float:
        return math.exp(self.nats.sum() / self.tokens)


def default_window(context: int, settings: DecodeSettings, sampled: bool = False) -> int:
    return min(context, LONGEST_SHORT_WINDOW) if sampled or settings.mode == "threshold" else context


@torch.no_grad()
def score(
    model: Transformer,
    tokenizer: Tokenizer,
    tokens: Tokens,
    settings: DecodeSettings,
    most_tokens: int | None = None,
    window: int | None = None,
) -> Score:
    """Score every token after the first once, in windows of the model's context. Start tokens carry no text.

    With `most_tokens`, only that many are scored, in evenly spread windows.
    """
    shape, device = model.shape, model.norm.weight.device
    length = min(window or default_window(shape.context, settings, bool(most_tokens)), len(tokens) - 1)
    starts = np.arange(0, len(tokens) - 1, length)
    if most_tokens and most_tokens < len(tokens) - 1:
        starts = starts[np.linspace(0, len(starts), max(1, most_tokens // length), endpoint=False).astype(int)]
    batch_tokens = min(_BATCH_TOKENS * (1 if device.type == "cpu" else 16), _BATCH_LOGITS // shape.vocab_size)
    batch_size = max(1, batch_tokens // length)
    # Runs of tokens: whether each opens a document, its nats and its bytes.
    opens, nats, byte_counts, counted = [], [], [], 0
    with devices.working(device) as give_way:
        for first in range(0, len(starts), batch_size):
            give_way()
            places = starts[first : first + batch_size, None] + np.arange(length + 1)
            # Padding follows the text, and nothing that is scored can see what follows it.
            padded = np.where(places < len(tokens), tokens[places.clip(max=len(tokens) - 1)], tokenizer.start)
            windows = torch.from_numpy(padded.astype(np.int64))
            targets = padded[:, 1:].ravel()
            sizes, runs = tokenizer.byte_counts[targets], np.union1d(0, np.flatnonzero(targets == tokenizer.start))
            by_token = token_nats(model, windows.to(device), settings).double().cpu().numpy().ravel()
            opens.append(targets[runs] == tokenizer.start)
            nats.append(np.add.reduceat(np.where(sizes > 0, by_token, 0), runs))
            # A space that the tokenizer puts before a document is no part of the text.
            added = tokenizer.scheme.adds_space & (padded[:, :-1].ravel() == tokenizer.start) & (sizes > 0)
            byte_counts.append(np.add.reduceat(sizes - added, runs))
            counted += int(np.count_nonzero(sizes))
    document = np.concatenate(opens).cumsum()
    summed_nats, summed_bytes = (np.bincount(document, np.concatenate(parts)) for parts in (nats, byte_counts))
    return Score(
        summed_nats[summed_bytes > 0].astype(np.float64), summed_bytes[summed_bytes > 0].astype(np.int64), counted
    )


def token_nats(model: Transformer, windows: Tensor, settings: DecodeSettings) -> Tensor:
    """−log q [B, L] of each token of `windows` [B, L+1] after the first, where the decoder samples it from q."""
    targets = windows[:, 1:]
    if settings.mode != "threshold":
        rows = max(1, _BATCH_LOGITS // model.shape.vocab_size // len(windows))
        pieces = zip(model(windows[:, :-1]).split(rows, 1), targets.split(rows, 1), strict=True)
        return torch.cat([_surprise(model.output(hidden).log_softmax(-1), wanted) for hidden, wanted in pieces], 1)
    nats = torch.zeros(targets.shape, device=windows.device)
    for window, place, predicted, _ in replay(model, windows, settings):
        nats[window, place] = _surprise(predicted, targets[window, place])
    return nats


def _surprise(log_probabilities: Tensor, targets: Tensor) -> Tensor:
    return -log_probabilities.gather(-1, targets[..., None])[..., 0]
