"""The paper's decoder: fill a block of masks, fixing the confident slots in each pass."""

from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

import numpy as np
from torch import Tensor

from card.decoding.batch import Batch
from card.decoding.request import Note
from card.decoding.sequence import Sequence


def slots_to_fix(top_probability: Tensor, is_open: Tensor, threshold: Tensor | float, last_step: Tensor) -> Tensor:
    """Of the open slots [..., K]: those above τ and the leftmost; at the step limit, all."""
    leftmost = is_open.cumsum(-1) == 1
    return is_open & ((top_probability > threshold) | leftmost | last_step)


@dataclass
class _Block:
    """The slots from the leftmost open one on; an open slot holds the mask token."""

    slots: list[int]
    steps: int = 0
    # By position, on the slots that are fixed but not yet delivered.
    notes: dict[int, Note] = field(default_factory=dict)


class ThresholdDecoder:
    def __init__(self) -> None:
        self._blocks: WeakKeyDictionary[Sequence, _Block] = WeakKeyDictionary()

    def start(self, batch: Batch) -> None:
        self.step(batch)

    def step(self, batch: Batch) -> None:
        tensor, mask = batch.kernels.tensor, batch.kernels.shape.mask_token
        pairs = [(sequence, self._block_of(sequence, mask)) for sequence in batch.sequences]
        # Tokens fixed in the last pass were masks when it ran, so they are fed again here. Slot j
        # reads the output at slot j − 1, so the last slot is not fed at all.
        fed = [sequence.tokens[sequence.cached :] + block.slots[:-1] for sequence, block in pairs]
        rows, slots = max(map(len, fed)), max(len(block.slots) for _, block in pairs)
        first = np.array([len(sequence.tokens) - sequence.cached - 1 for sequence, _ in pairs])
        wanted = tensor(np.minimum(first[:, None] + np.arange(slots), rows - 1))
        _, logits, positions = batch.forward(tensor([row + [mask] * (rows - len(row)) for row in fed]), wanted)

        current = tensor([block.slots + [-1] * (slots - len(block.slots)) for _, block in pairs])
        threshold = tensor([[sequence.settings.threshold] for sequence, _ in pairs], np.float32)
        last_step = tensor([[block.steps + 1 >= sequence.settings.max_steps] for sequence, block in pairs], np.bool_)
        fixed = slots_to_fix(logits.softmax(-1).amax(-1), current == mask, threshold, last_step)
        filled = batch.sample(logits, positions).where(fixed, current)

        for index, ((sequence, block), row) in enumerate(zip(pairs, filled.tolist(), strict=True)):
            row, done, notes = row[: len(block.slots)], len(sequence.tokens), None
            ready = row.index(mask) if mask in row else len(row)
            if sequence.noted:
                fresh = [slot for slot, token in enumerate(row) if token != block.slots[slot]]
                made = sequence.notes_on([row[slot] for slot in fresh], logits[index, fresh])
                block.notes.update(zip([done + slot for slot in fresh], made, strict=True))
                notes = [block.notes.pop(done + slot) for slot in range(ready)]
            block.slots, block.steps = row[ready:], block.steps + 1
            sequence.cached = done
            sequence.extend(row[:ready], notes)
        batch.read_sequences()

    def _block_of(self, sequence: Sequence, mask: int) -> _Block:
        block = self._blocks.get(sequence)
        if block is None or not block.slots:
            size = min(sequence.settings.block_size, sequence.limit - len(sequence.tokens))
            block = self._blocks[sequence] = _Block([mask] * size)
        return block
