"""A request's state while it is being decoded."""

import math
import secrets

from torch import Tensor

from card.data.tokenizer import Tokenizer
from card.decoding.request import FREE, Note, Request
from card.decoding.sampling import scrambled
from card.decoding.text import TextStream
from card.models.config import Architecture
from card.settings import MAX_BLOCK_SIZE

_LONGEST_PASS, _ROOM_STEP = MAX_BLOCK_SIZE + 1, 256


class Sequence:
    """`finish_reason` becomes "stop" (an end token or stop string), "length" or "cancelled"."""

    def __init__(self, request: Request, tokenizer: Tokenizer, shape: Architecture, context: int) -> None:
        self.request, self.settings = request, request.settings
        self.noted = request.noted or request.alternatives is not None
        self.tokens = list(request.prompt)
        self.limit = min(len(self.tokens) + request.max_tokens, context)
        self.seed = secrets.randbits(63) if self.settings.seed is None else scrambled(self.settings.seed)
        self.text = TextStream(tokenizer.pieces, request.stop)
        self.finish_reason: str | None = None if request.max_tokens or request.rate_prompt else "length"
        # If they were asked for: a note for each token made, an end token too, and for the prompt's after the first.
        self.notes: list[Note] = []
        self.prompt_notes: list[Note] | None = None
        self.forwards = 0
        # (drafts made, drafts accepted) in each pass that had some.
        self.verdicts: list[tuple[int, int]] = []
        # How many of `tokens` have their rows in the cache.
        self.cached = 0
        self._ends = frozenset() if request.fixed_length else tokenizer.ends
        # For a model that looks to the right: the slots after `tokens`, and by position the notes on those fixed early.
        self.ahead = [] if shape.causal else list(request.ahead or [FREE] * (self.limit - len(self.tokens)))
        self.early_notes: dict[int, Note] = {}
        # Such a model needs all of its columns from the start, and the spare one.
        self._columns = 0 if shape.causal else 1 + (shape.context if shape.encoder else len(self.tokens + self.ahead))

    @property
    def generated(self) -> list[int]:
        return self.tokens[len(self.request.prompt) :]

    @property
    def room(self) -> int:
        """The cache columns that it needs for now: those of its next pass, and some to grow into."""
        growing = min(self.limit, (len(self.tokens) + _LONGEST_PASS) // _ROOM_STEP * _ROOM_STEP + _ROOM_STEP)
        return self._columns or growing

    @property
    def held(self) -> int:
        """The cache columns that must move with it."""
        return self._columns or self.cached

    def extend(self, tokens: list[int], notes: list[Note] | None = None) -> None:
        """Deliver one pass's tokens, as far as one-token decoding would have gone."""
        self.forwards += 1
        room = self.limit - len(self.tokens)
        if len(tokens) >= room:
            tokens, self.finish_reason = tokens[:room], "length"
        noted = len(tokens)
        if not self._ends.isdisjoint(tokens):
            noted = min(map(tokens.index, self._ends.intersection(tokens))) + 1
            tokens, self.finish_reason = tokens[: noted - 1], "stop"
        if (until_stop := self.text.add(tokens)) is not None:
            tokens, noted, self.finish_reason = tokens[:until_stop], until_stop, "stop"
        self.tokens += tokens
        if notes:
            self.notes += notes[:noted]

    def notes_on(self, tokens: list[int], logits: Tensor, forward: int | None = None) -> list[Note]:
        """On `tokens`, from the first rows of `logits` [R, V]. By default they are from the pass under way."""
        forward = self.forwards + 1 if forward is None else forward
        if (alternatives := self.request.alternatives) is None:
            return [Note(token, forward, math.nan, []) for token in tokens]
        rated = logits[: len(tokens)].float().log_softmax(-1)
        own = rated[range(len(tokens)), tokens].tolist()
        values, indices = (each.tolist() for each in rated.topk(min(alternatives, rated.size(-1))))
        return [
            Note(token, forward, own[row], list(zip(indices[row], values[row], strict=True)))
            for row, token in enumerate(tokens)
        ]
