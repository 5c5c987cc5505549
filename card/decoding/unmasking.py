"""The decoders of MDLM and BD3LM: each pass sees a block whole, and fixes some of its masks.

MDLM's one block is the whole text, so it keeps no cache. `replayed_nats` gives the same decoders' likelihood.
"""

from random import Random
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from card.decoding.batch import Batch
from card.decoding.gaps import Gaps
from card.decoding.graphs import PADDING
from card.decoding.sequence import Sequence
from card.models.denoising import denoised, in_blocks
from card.models.transformer import Transformer
from card.settings import DecodeSettings


class Pace(NamedTuple):
    """A block is filled in groups of `size` from the left. A pass fixes the `least` surest, and all above τ."""

    size: int
    threshold: float
    least: int

    @classmethod
    def of(cls, settings: DecodeSettings, block: int) -> "Pace":
        if settings.mode != "threshold":
            return cls(block, np.inf, 1)
        size = min(settings.block_size, block)
        return cls(size, settings.threshold, -(-size // settings.max_steps))


def surest(top_probability: Tensor, in_play: Tensor, threshold: Tensor | float, least: Tensor | int) -> Tensor:
    """The slots [..., K] to fix."""
    rank = top_probability.masked_fill(~in_play, -1).argsort(dim=-1, descending=True, stable=True).argsort(-1)
    return in_play & ((top_probability > threshold) | (rank < least))


class UnmaskingDecoder:
    def __init__(self, gaps: Gaps, block: int) -> None:
        self._gaps, self._block = gaps, block

    def start(self, batch: Batch) -> None:
        self.step(batch)

    def step(self, batch: Batch) -> None:
        tensor, mask, sequences = batch.kernels.tensor, batch.kernels.shape.mask_token, batch.sequences
        paces = [Pace.of(sequence.settings, self._block) for sequence in sequences]
        playing = [self._in_play(sequence, pace) for sequence, pace in zip(sequences, paces, strict=True)]
        # A block that was finished in the last pass had masks when that ran, so it is fed again here.
        fed = [
            each.tokens[each.cached :] + [mask if token < 0 else token for token in each.ahead[: self._left(each)]]
            for each in sequences
        ]
        rows, slots = max(map(len, fed)), max(map(len, playing))
        wanted = [
            [len(each.tokens) - each.cached + slot for slot in own] + [0] * (slots - len(own))
            for each, own in zip(sequences, playing, strict=True)
        ]
        _, logits, positions = batch.forward(
            tensor([row + [PADDING] * (rows - len(row)) for row in fed]), tensor(wanted)
        )
        logits = self._gaps.restricted(batch, logits, playing)
        in_play = tensor([[place < len(own) for place in range(slots)] for own in playing], np.bool_)
        threshold, least = tensor([[each.threshold] for each in paces], np.float32), tensor([[p.least] for p in paces])
        fixed = surest(logits.softmax(-1).amax(-1), in_play, threshold, least) if slots > 1 else in_play
        for row, drawn in enumerate(batch.sample(logits, positions).where(fixed, -1).tolist()):
            sequence, places = sequences[row], [place for place, token in enumerate(drawn) if token >= 0]
            sequence.cached = len(sequence.tokens) // self._block * self._block
            chosen, tokens = [playing[row][place] for place in places], [drawn[place] for place in places]
            self._gaps.fill(sequence, chosen, tokens, logits[row, places] if sequence.noted else None)
        batch.read_sequences()

    def _left(self, sequence: Sequence) -> int:
        """How many positions remain in the block of the first open slot."""
        return self._block - len(sequence.tokens) % self._block

    def _in_play(self, sequence: Sequence, pace: Pace) -> list[int]:
        in_group = min(self._left(sequence), pace.size - len(sequence.tokens) % self._block % pace.size)
        slots = [slot for slot, token in enumerate(sequence.ahead[:in_group]) if token < 0]
        if (settings := sequence.settings).mode != "ancestral":
            return slots
        # Greedy text should repeat, so without a seed it takes one fixed order.
        seed = sequence.seed if settings.temperature or settings.seed is not None else 0
        return [Random(f"{seed} {len(sequence.tokens)} {len(slots)}").choice(slots)]


def replayed_nats(model: Transformer, windows: Tensor, unknown: Tensor, settings: DecodeSettings) -> Tensor:
    """−log q [B, L] of the `unknown` tokens of `windows`, with the true token put wherever the decoder fixes a slot.

    Every block then follows true text, so all blocks replay at once.
    """
    block, length = model.shape.attention_block, windows.size(1)
    pace, is_open = Pace.of(settings, block), in_blocks(unknown, block).clone()
    group = torch.arange(is_open.size(2), device=windows.device) // pace.size
    nats = torch.zeros(is_open.shape, device=windows.device)
    while is_open.any():
        in_play = is_open & (group == group.where(is_open, length).amin(-1, keepdim=True))
        masked, playing = (each.flatten(1)[:, :length] for each in (is_open, in_play))
        hidden = denoised(model, windows.masked_fill(masked, model.shape.mask_token), windows)
        predicted = model.output(hidden[playing]).log_softmax(-1)
        top, surprise = (
            torch.zeros_like(nats).masked_scatter(in_play, each)
            for each in (predicted.amax(-1).exp(), -predicted.gather(1, windows[playing][:, None]))
        )
        fixed = surest(top, in_play, pace.threshold, pace.least)
        nats, is_open = nats + surprise * fixed, is_open & ~fixed
    return nats.flatten(1)[:, :length]
