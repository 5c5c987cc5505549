"""Tokens to text as they arrive: whole characters only, and nothing at or past a stop string."""

import codecs
from collections.abc import Iterable, Sequence


class TextStream:
    def __init__(self, pieces: Sequence[bytes], stop: Iterable[str]) -> None:
        self._pieces, self.stops = pieces, [text.encode() for text in stop]
        self.data = bytearray()
        self._taken = 0
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")

    def add(self, tokens: list[int]) -> int | None:
        """Append the tokens' bytes. If a stop string appears, cut there and return how many tokens it took."""
        if not self.stops:
            self.data += b"".join(map(self._pieces.__getitem__, tokens))
            return None
        # Token by token, so that the same stop string wins however many tokens a pass made.
        for count, token in enumerate(tokens, 1):
            known = len(self.data)
            self.data += self._pieces[token]
            found = [self.data.find(stop, max(0, known - len(stop) + 1)) for stop in self.stops]
            if max(found) >= 0:
                del self.data[min(place for place in found if place >= 0) :]
                return count
        return None

    def take(self, final: bool) -> str:
        """The text not yet taken. Unless `final`, an end that may still become a stop string is held back."""
        end = len(self.data)
        if not final and self.stops:
            for start in range(max(self._taken, end - max(map(len, self.stops)) + 1), end):
                if any(stop.startswith(self.data[start:]) for stop in self.stops):
                    end = start
                    break
        fresh, self._taken = self.data[self._taken : end], end
        return self._decoder.decode(fresh, final)
