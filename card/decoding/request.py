"""What is asked of the engine, and what it can tell of each token. Imports no PyTorch."""

from dataclasses import dataclass
from typing import NamedTuple

from card.errors import UserError
from card.settings import DecodeSettings

MAX_STOPS, MAX_STOP_CHARACTERS = 64, 1024
# An open slot takes any token, any that is text, or any that begins with a space.
FREE, TEXT, SPACED = -1, -2, -3


class Note(NamedTuple):
    """A token, the pass that chose it (0 in a prompt), and the likeliest tokens there, all at temperature 1."""

    token: int
    forward: int
    log_probability: float
    likeliest: list[tuple[int, float]]


@dataclass(frozen=True)
class Request:
    """`prompt` holds every token, a start token included. `fixed_length` decodes on past an end token.

    If `noted`, each token that is made gets a note, which is rated only if a number of `alternatives` is given.
    With `rate_prompt`, the prompt's tokens get notes too. `ahead` is an infill's text after the prompt: open slots,
    the last of which ends its `max_tokens`, and given tokens.
    """

    prompt: tuple[int, ...]
    max_tokens: int
    settings: DecodeSettings
    stop: tuple[str, ...] = ()
    fixed_length: bool = False
    alternatives: int | None = None
    rate_prompt: bool = False
    noted: bool = False
    ahead: tuple[int, ...] = ()

    def check(self, context: int, vocab_size: int) -> None:
        if self.ahead and (length := len(self.prompt) + len(self.ahead)) > context:
            raise UserError(
                f"The text and its gaps take {length:,} tokens, over the model's context of {context:,}. Shorten them."
            )
        if len(self.prompt) >= context:
            raise UserError(
                f"The prompt takes {len(self.prompt):,} tokens, which leaves no room in the "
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
