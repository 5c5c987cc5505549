"""A text with gaps: how it is written, what the engine is asked, and the filled text."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from card.data.tokenizer import Tokenizer
from card.decoding.request import SPACED, TEXT, Request
from card.errors import UserError
from card.settings import MAX_CONTEXT, DecodeSettings

_GAP = re.compile(r"(?<!\\)\[\[\s*(\d+)\s*\]\]")
_ESCAPED = re.compile(r"\\(?=\[\[\s*\d+\s*\]\])")


def infill_request(prompt: Sequence[int], ahead: Sequence[int], settings: DecodeSettings) -> Request:
    """`ahead` begins with an open slot."""
    last = max(place for place, token in enumerate(ahead) if token < 0)
    return Request(tuple(prompt), last + 1, settings, fixed_length=True, ahead=tuple(ahead))


@dataclass(frozen=True)
class Template:
    """`tokens` has the `given` texts, and between them the open slots at each of `gaps`."""

    given: list[str]
    gaps: list[slice]
    tokens: list[int]

    @classmethod
    def parse(cls, text: str, tokenizer: Tokenizer) -> "Template":
        """`[[3]]` is a gap of three tokens, and `\\[[3]]` is that very text."""
        tokenizer.encode(text)
        parts = _GAP.split(text)
        given, sizes = [_ESCAPED.sub("", part) for part in parts[::2]], parts[1::2]
        if not sizes or not all(len(size) < 9 and 0 < int(size) <= MAX_CONTEXT for size in sizes):
            raise UserError('Mark each gap with its number of tokens, 1 or more, as in "a [[3]] b".')
        tokens, gaps = list(tokenizer.opened(tokenizer.encode(given[0]))), []
        joins_spaces = any(len(piece) > 1 and piece.startswith(b" ") for piece in tokenizer.pieces)
        for size, following in zip(map(int, sizes), given[1:], strict=True):
            # In real text a space belongs to the word after it, so the gap's first token takes it over.
            spaced = joins_spaces and len(tokens) > 1 and tokens[-1] >= 0 and tokenizer.pieces[tokens[-1]] == b" "
            start = len(tokens) - spaced
            tokens[start:] = [SPACED if spaced else TEXT, *[TEXT] * (size - 1), *tokenizer.encode(following)]
            gaps.append(slice(start, start + size))
            if len(tokens) > MAX_CONTEXT:
                raise UserError(f"The text and its gaps take over {MAX_CONTEXT:,} tokens. Shorten them.")
        return cls(given, gaps, tokens)

    def request(self, settings: DecodeSettings) -> Request:
        first = self.gaps[0].start
        return infill_request(self.tokens[:first], self.tokens[first:], settings)

    def fills(self, decoded: Sequence[int], tokenizer: Tokenizer) -> list[str]:
        made = (b"".join(tokenizer.pieces[token] for token in decoded[gap]) for gap in self.gaps)
        return [
            fill[self.tokens[gap.start] == SPACED :].decode(errors="replace")
            for fill, gap in zip(made, self.gaps, strict=True)
        ]

    def filled(self, fills: Sequence[str]) -> str:
        return self.given[0] + "".join(fill + text for fill, text in zip(fills, self.given[1:], strict=True))
