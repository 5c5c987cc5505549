"""One token a forward pass."""

from torch import Tensor

from card.decoding.batch import Batch


class SingleDecoder:
    def start(self, batch: Batch) -> None:
        prefill(batch)

    def step(self, batch: Batch) -> None:
        advance(batch)


def prefill(batch: Batch) -> Tensor:
    """Feed what is left of the prompts and sample a token each. Returns the hidden states [B, 1, width]."""
    return _sample_next(batch, *unread(batch))


def unread(batch: Batch) -> tuple[Tensor, Tensor]:
    """The tokens [B, T] that the cache lacks, and the row [B, 1] of each sequence's last."""
    prompts = [sequence.tokens[sequence.cached :] for sequence in batch.sequences]
    rows = max(map(len, prompts))
    padded = batch.kernels.tensor([prompt + [0] * (rows - len(prompt)) for prompt in prompts])
    return padded, batch.kernels.tensor([[len(prompt) - 1] for prompt in prompts])


def advance(batch: Batch) -> Tensor:
    """Feed each sequence's last token and sample the next. Returns the hidden states [B, 1, width]."""
    return _sample_next(batch, batch.last_tokens, None)


def _sample_next(batch: Batch, tokens: Tensor, wanted: Tensor | None) -> Tensor:
    hidden, logits, positions = batch.forward(tokens, wanted)
    batch.last_tokens, batch.starts = batch.sample(logits, positions), positions
    for row, (sequence, token) in enumerate(zip(batch.sequences, batch.last_tokens.tolist(), strict=True)):
        sequence.cached = len(sequence.tokens)
        sequence.extend(token, sequence.notes_on(token, logits[row]) if sequence.noted else None)
    return hidden
