"""One token a forward pass."""

from torch import Tensor

from card.decoding.batch import Batch


class SingleDecoder:
    def start(self, batch: Batch) -> None:
        prefill(batch)

    def step(self, batch: Batch) -> None:
        advance(batch)


def prefill(batch: Batch) -> Tensor:
    """Feed the prompt and sample one token. Returns the hidden state [1, 1, width] that chose it."""
    prompt = batch.sequences[0].tokens
    return _sample_next(batch, batch.kernels.tensor([prompt]), batch.kernels.tensor([[len(prompt) - 1]]))


def advance(batch: Batch) -> Tensor:
    """Feed each sequence's last token and sample the next. Returns the hidden states [B, 1, width]."""
    return _sample_next(batch, batch.last_tokens, None)


def _sample_next(batch: Batch, tokens: Tensor, wanted: Tensor | None) -> Tensor:
    hidden, logits, positions = batch.forward(tokens, wanted)
    batch.last_tokens, batch.starts = batch.sample(logits, positions), positions
    for sequence, token in zip(batch.sequences, batch.last_tokens.tolist(), strict=True):
        sequence.cached = len(sequence.tokens)
        sequence.extend(token)
    return hidden
