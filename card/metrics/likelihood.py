"""Quality: the likelihood of real text under the decoder itself."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from card import devices
from card.data.bulk import Tokens
from card.data.queries import Query
from card.data.tokenizer import Tokenizer
from card.decoding.replay import replay
from card.decoding.unmasking import replayed_nats
from card.errors import UserError
from card.metrics.bound import bound_nats
from card.models.config import Architecture
from card.models.transformer import Transformer
from card.settings import DecodeSettings

_BATCH_TOKENS, _BATCH_LOGITS = 2048, 2**26
# A replay's memory grows with the square of its window, and a sample of a text is better spread over several.
_LONGEST_SHORT_WINDOW = 2048


@dataclass(frozen=True)
class Score:
    """Nats and bytes for each document, so that two scores of one text can be compared in pairs.

    A `bound` is an estimate of a figure that is no better than the true one.
    """

    nats: NDArray[np.float64]
    bytes: NDArray[np.int64]
    tokens: int
    bound: bool = False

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
    return min(context, _LONGEST_SHORT_WINDOW) if sampled or settings.mode == "threshold" else context


def windows_of(
    shape: Architecture, tokens: Tokens, window: int, length: int, most_tokens: int | None, batch_tokens: int
) -> Iterator[tuple[list[int], NDArray[np.int64]]]:
    """Batches of a known token and the `length` after it, with their places. The text's last may be shorter.

    A sample's places follow from `window` alone, so that models whose `length` is one less read the same text.
    """
    starts = np.arange(0, len(tokens) - 1, length)
    if most_tokens and most_tokens < len(tokens) - 1:
        starts = np.arange(0, len(tokens) - 1, window)
        starts = starts[np.linspace(0, len(starts), max(1, most_tokens // window), endpoint=False).astype(int)]
    whole, size = (
        starts[starts + length < len(tokens)],
        max(1, min(batch_tokens, _BATCH_LOGITS // shape.vocab_size) // length),
    )
    for first in range(0, len(whole), size):
        some = whole[first : first + size]
        yield some.tolist(), tokens[some[:, None] + np.arange(length + 1)].astype(np.int64)
    for start in starts[len(whole) :]:
        yield [int(start)], tokens[None, start:].astype(np.int64)


@torch.no_grad()
def score(
    model: Transformer,
    tokenizer: Tokenizer,
    tokens: Tokens,
    settings: DecodeSettings,
    most_tokens: int | None = None,
    window: int | None = None,
    query: Query | None = None,
) -> Score:
    """Score every token after the first once, in windows of the model's context. Start tokens carry no text.

    With `most_tokens`, only that many are read, in evenly spread windows. With a `query`, only the tokens that it
    leaves unknown are scored, given the others.
    """
    shape, device = model.shape, model.norm.weight.device
    if query and settings.mode == "threshold" and shape.causal:
        raise UserError("A causal model's threshold mode cannot skip known tokens. Give decode.mode=single.")
    # A denoiser's context holds the known first token too. Under a query all models get its windows.
    window = window or default_window(shape.context, settings, bool(most_tokens))
    length = window - bool(query or shape.denoises)
    batch_tokens = _BATCH_TOKENS * (1 if device.type == "cpu" else 16)
    # Runs of tokens: whether each opens a document, its nats and its bytes.
    opens, nats, byte_counts, counted = [], [], [], 0
    with devices.working(device) as give_way:
        for starts, windows in windows_of(shape, tokens, window, length, most_tokens, batch_tokens):
            give_way()
            targets, unknown = windows[:, 1:].ravel(), query.unknown(starts, windows.shape[1] - 1) if query else None
            sizes, runs = tokenizer.byte_counts[targets], np.union1d(0, np.flatnonzero(targets == tokenizer.start))
            sizes = sizes if unknown is None else sizes * unknown.numpy().ravel()
            by_token = token_nats(model, torch.from_numpy(windows).to(device), settings, unknown)
            opens.append(targets[runs] == tokenizer.start)
            nats.append(np.add.reduceat(np.where(sizes > 0, by_token.double().cpu().numpy().ravel(), 0), runs))
            # A space that the tokenizer puts before a document is no part of the text.
            added = tokenizer.scheme.adds_space & (windows[:, :-1].ravel() == tokenizer.start) & (sizes > 0)
            byte_counts.append(np.add.reduceat(sizes - added, runs))
            counted += int(np.count_nonzero(sizes))
    if query and not counted:
        raise UserError(f"The query {query.name} leaves no token of this text unknown. Give more text.")
    document = np.concatenate(opens).cumsum()
    summed_nats, summed_bytes = (np.bincount(document, np.concatenate(parts)) for parts in (nats, byte_counts))
    kept = summed_bytes > 0
    return Score(
        summed_nats[kept].astype(np.float64), summed_bytes[kept].astype(np.int64), counted, settings.mode == "ancestral"
    )


def token_nats(model: Transformer, windows: Tensor, settings: DecodeSettings, unknown: Tensor | None = None) -> Tensor:
    """−log q [B, L] of each token of `windows` [B, L+1] after the first, where the decoder samples it from q.

    The decoder is given those that are not `unknown` [B, L], as far as its model can see them.
    """
    targets = windows[:, 1:]
    hidden = torch.ones_like(targets, dtype=torch.bool) if unknown is None else unknown.to(windows.device)
    hidden = F.pad(hidden, (1, 0))
    if settings.mode == "ancestral":
        return bound_nats(model, windows, hidden)[:, 1:]
    if model.shape.denoises:
        return replayed_nats(model, windows, hidden, settings)[:, 1:]
    if settings.mode != "threshold":
        sees_right = model.shape.encoder and unknown is not None
        given = {"known": windows.masked_fill(hidden, model.shape.mask_token)} if sees_right else {}
        rows = max(1, _BATCH_LOGITS // model.shape.vocab_size // len(windows))
        pieces = zip(model(windows[:, :-1], **given).split(rows, 1), targets.split(rows, 1), strict=True)
        return torch.cat([_surprise(model.output(states).log_softmax(-1), wanted) for states, wanted in pieces], 1)
    nats = torch.zeros(targets.shape, device=windows.device)
    for window, place, predicted, _ in replay(model, windows, settings):
        nats[window, place] = _surprise(predicted, targets[window, place])
    return nats


def _surprise(log_probabilities: Tensor, targets: Tensor) -> Tensor:
    return -log_probabilities.gather(-1, targets[..., None])[..., 0]
