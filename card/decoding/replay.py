"""What the threshold decoder would have predicted for each token of a given text."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from card.decoding.threshold import slots_to_fix
from card.models.attention import branch_layout
from card.models.cache import Cache
from card.models.transformer import Transformer
from card.settings import DecodeSettings


class Fixed(NamedTuple):
    """The N slots that one step fixes: each one's window, its place after the first token, and log q [N, V]."""

    window: Tensor
    place: Tensor
    log_probabilities: Tensor
    forwards: int


def replay(model: Transformer, windows: Tensor, settings: DecodeSettings) -> Iterator[Fixed]:
    """Run the threshold decoder over `windows` [B, L+1], putting the true token wherever it fixes a slot.

    Every block then follows true text, so all blocks replay at once, as branches of one clean pass.
    """
    batch, length, device = len(windows), windows.size(1) - 1, windows.device
    size = min(settings.block_size, length)
    blocks = -(-length // size)
    store = model.new_cache_store(batch, length + blocks * size)
    columns = torch.arange(store.size(4), device=device).expand(batch, -1)
    clean = model.output(model(windows[:, :-1], cache=Cache(store, columns[:, :length], length))).log_softmax(-1)

    slot = torch.arange(blocks * size, device=device).view(blocks, size)
    targets = windows[:, 1:][:, slot.clamp(max=length - 1)]
    is_open = (slot < length).repeat(batch, 1, 1)
    for step in range(min(size, settings.max_steps)):
        # Each earlier step fixed the leftmost open slot, so slot `step` reads a clean row.
        anchors = slot[:, step].clamp(max=length - 1)
        predicted = clean[:, anchors, None]
        if depth := size - 1 - step:
            positions, visible = branch_layout(anchors, depth, length)
            inputs = targets.masked_fill(is_open, model.shape.mask_token)[..., step:-1].flatten(1)
            span = length + blocks * depth
            hidden = model(
                inputs, positions.clamp(max=length - 1), visible, Cache(store, columns[:, length:span], span)
            )
            predicted = torch.cat([predicted, model.output(hidden).log_softmax(-1).unflatten(1, (blocks, depth))], 2)
        last_step = torch.tensor(step + 1 >= settings.max_steps, device=device)
        fixed = slots_to_fix(predicted.amax(-1).exp(), is_open[..., step:], settings.threshold, last_step)
        window, block, offset = fixed.nonzero(as_tuple=True)
        yield Fixed(window, slot[block, step + offset], predicted[fixed], (step == 0) + (depth > 0))
        is_open[..., step:] &= ~fixed
        if not is_open.any():
            break
