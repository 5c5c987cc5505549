"""Reads a prompt a piece at a time, so that other sequences keep their turns. It can also rate each token."""

from collections.abc import Iterator
from functools import cached_property

from torch import Tensor

from card.decoding.kernels import Kernels
from card.decoding.replay import Fixed, replay
from card.decoding.request import Note
from card.decoding.sequence import Sequence

_MOST_LOGITS = 2**25


class Reader:
    """Fills `store`, a cache of its own, with all of the prompt but the last token."""

    def __init__(self, kernels: Kernels, sequence: Sequence) -> None:
        self.kernels, self.sequence = kernels, sequence
        self._notes: dict[int, Note] = {}
        self._rating = sequence.request.rate_prompt and sequence.prompt_notes is None
        self._replay: Iterator[Fixed] | None = None
        if self._rating and sequence.settings.mode == "threshold" and len(sequence.tokens) > 1:
            self._replay = replay(kernels.model, kernels.tensor([sequence.tokens]), sequence.settings)

    @cached_property
    def store(self) -> Tensor:
        length = len(self.sequence.tokens)
        return self.kernels.model.new_cache_store(1, length + -length % self.kernels.span_step)

    @property
    def done(self) -> bool:
        return not self._rating and self.sequence.cached == len(self.sequence.tokens) - 1

    def advance(self, rows: int) -> int:
        """Make one pass, over at most `rows` tokens unless it replays the threshold decoder. Returns how many."""
        sequence = self.sequence
        spent = self._replay_step(self._replay) if self._replay else self._feed(rows)
        if self._rating and len(self._notes) == len(sequence.tokens) - 1:
            sequence.prompt_notes = [note for _, note in sorted(self._notes.items())]
            self._rating, self._replay = False, None
            if not sequence.request.max_tokens:
                sequence.finish_reason = "length"
        return spent

    def _feed(self, rows: int) -> int:
        kernels, sequence, start = self.kernels, self.sequence, self.sequence.cached
        rows = min(rows, _MOST_LOGITS // kernels.shape.vocab_size) if self._rating else rows
        if not (piece := sequence.tokens[start:-1][:rows]):
            return 0
        wanted = kernels.every_row(1, len(piece) if self._rating else 1)
        _, logits, _ = kernels.forward(self.store, kernels.tensor([piece]), kernels.tensor([[start]]), start, wanted)
        sequence.cached += len(piece)
        sequence.forwards += 1
        if self._rating:
            self._note([*range(start, sequence.cached)], logits[0])
        return len(piece)

    def _replay_step(self, steps: Iterator[Fixed]) -> int:
        _, places, predicted, forwards = next(steps)
        self.sequence.forwards += forwards
        self._note(places.tolist(), predicted)
        return len(self.sequence.tokens)

    def _note(self, places: list[int], logits: Tensor) -> None:
        tokens = [self.sequence.tokens[place + 1] for place in places]
        self._notes.update(zip(places, self.sequence.notes_on(tokens, logits, forward=0), strict=True))
