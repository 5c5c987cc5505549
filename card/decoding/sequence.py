"""A request, and its state while it is being decoded."""

import secrets
from dataclasses import dataclass

from card.data.tokenizer import Tokenizer
from card.decoding.sampling import scrambled
from card.decoding.text import TextStream
from card.errors import UserError
from card.settings import DecodeSettings

MAX_STOPS, MAX_STOP_CHARACTERS = 64, 1024


@dataclass(frozen=True)
class Request:
    """`prompt` holds tokens, the start token among them. `fixed_length` decodes on past an end token."""

    prompt: tuple[int, ...]
    max_tokens: int
    settings: DecodeSettings
    stop: tuple[str, ...] = ()
    fixed_length: bool = False

    def check(self, context: int, vocab_size: int) -> None:
        if len(self.prompt) >= context:
            raise UserError(
                f"The prompt takes {len(self.prompt):,} tokens with its start token, which leaves no room in the "
                f"model's context of {context:,}. Shorten the prompt."
            )
        if not self.prompt or min(self.prompt) < 0 or max(self.prompt) >= vocab_size:
            raise UserError(f"A prompt needs one or more tokens, each from 0 to {vocab_size - 1}.")
        if not isinstance(self.max_tokens, int) or self.max_tokens < 0:
            raise UserError(f"max_tokens is {self.max_tokens!r}, and must be a whole number, at least 0.")
        if len(self.stop) > MAX_STOPS or not all(map(_is_stop_string, self.stop)):
            raise UserError(f"Give at most {MAX_STOPS} stop strings, each of 1 to {MAX_STOP_CHARACTERS} characters.")


def _is_stop_string(text: object) -> bool:
    return isinstance(text, str) and 0 < len(text) <= MAX_STOP_CHARACTERS


class Sequence:
    """`finish_reason` becomes "stop" (an end token or stop string), "length" or "cancelled"."""

    def __init__(self, request: Request, tokenizer: Tokenizer, context: int) -> None:
        self.request, self.settings = request, request.settings
        self.tokens = list(request.prompt)
        self.limit = min(len(self.tokens) + request.max_tokens, context)
        self.seed = secrets.randbits(63) if self.settings.seed is None else scrambled(self.settings.seed)
        self.text = TextStream(tokenizer.pieces, request.stop)
        self.finish_reason: str | None = None if request.max_tokens else "length"
        self.forwards = 0
        # (drafts made, drafts accepted) in each pass that had some.
        self.verdicts: list[tuple[int, int]] = []
        # How many of `tokens` have their rows in the cache.
        self.cached = 0
        self._end = None if request.fixed_length else tokenizer.start

    @property
    def generated(self) -> list[int]:
        return self.tokens[len(self.request.prompt) :]

    def extend(self, tokens: list[int]) -> None:
        """Deliver one pass's tokens, as far as one-token decoding would have gone."""
        self.forwards += 1
        room = self.limit - len(self.tokens)
        if len(tokens) >= room:
            tokens, self.finish_reason = tokens[:room], "length"
        if self._end in tokens:
            tokens, self.finish_reason = tokens[: tokens.index(self._end)], "stop"
        if (until_stop := self.text.add(tokens)) is not None:
            tokens, self.finish_reason = tokens[:until_stop], "stop"
        self.tokens += tokens
