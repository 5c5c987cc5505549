"""A prepared corpus: a tokenizer, and one memory-mapped shard of tokens for each split."""

from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from card.data import LOCAL
from card.data.bulk import Tokens, dtype_for, in_parts, token_stream
from card.data.tokenizer import Tokenizer
from card.errors import UserError
from card.file_locks import exclusive
from card.records import read_record, staged
from card.settings import DataSettings

RECORD = "corpus.json"
_BLOCK_TOKENS = 2**20
_FEWEST_PASSAGES = 5
# Past this many tokens a split is sampled in blocks, and another tokenizer's version of it is kept on disk.
_LONG_SPLIT = 2**26


class Corpus:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._record = read_record(folder / RECORD)
        self.settings = DataSettings(**self._record["settings"])
        self.content_hash: str = self._record["content_hash"]
        self.documents: int = self._record["documents"]
        self.token_counts: dict[str, int] = self._record["tokens"]

    @property
    def label(self) -> str:
        return f"{self.folder.parent.name}/{self.folder.name}"

    @cached_property
    def tokenizer(self) -> Tokenizer:
        return Tokenizer.load(self.folder, self._record["start_token"], self._record["tokenizer_hash"])

    def tokenizer_for(self, settings: DataSettings) -> Tokenizer:
        """The corpus's own, or one built from its training split if `settings` ask for another."""
        if (settings.tokenizer, settings.vocab_size) == (self.settings.tokenizer, self.settings.vocab_size):
            return self.tokenizer
        return Tokenizer.build(settings, texts_of(self.passages("train", sampled_bytes(settings) // 3), self.tokenizer))

    def tokens(self, split: str, tokenizer: Tokenizer | None = None) -> Tokens:
        """A split's tokens; under another `tokenizer` than the corpus's own, the same text tokenized again."""
        own = np.memmap(self.folder / f"{split}.bin", self._record["dtype"], "r")
        if tokenizer is None or self._has(tokenizer) or len(own) <= _LONG_SPLIT:
            return self._under(tokenizer, own)
        path = self.folder.parent / LOCAL / f"{self.folder.name}-{split}-{tokenizer.hash}-{tokenizer.start}.bin"
        with exclusive(self.folder / f"{split}.bin"):
            if not path.exists():
                with staged(path, durable=True) as draft, draft.open("wb") as file:
                    file.writelines(part.data for part in in_parts(texts_of(own, self.tokenizer), tokenizer))
        return np.memmap(path, dtype_for(tokenizer), "r")

    def passages(self, split: str, about_tokens: int, tokenizer: Tokenizer | None = None) -> Tokens:
        """Evenly spread passages of a split: the same text whatever the `tokenizer`."""
        tokens = self.tokens(split)
        if (stride := len(tokens) // max(_LONG_SPLIT, about_tokens)) > 1:
            places = range(0, len(tokens), stride * _BLOCK_TOKENS)
            tokens = np.concatenate([_whole_documents(tokens, place, self.tokenizer.start) for place in places])
        starts = np.flatnonzero(tokens == self.tokenizer.start)
        count = min(len(starts), max(_FEWEST_PASSAGES, round(len(starts) * about_tokens / len(tokens))))
        chosen = np.linspace(0, len(starts), count, endpoint=False).astype(int)
        ends = np.append(starts[1:], len(tokens))
        return self._under(tokenizer, np.concatenate([tokens[starts[each] : ends[each]] for each in chosen]))

    def _has(self, tokenizer: Tokenizer) -> bool:
        return (tokenizer.hash, tokenizer.start) == (self._record["tokenizer_hash"], self._record["start_token"])

    def _under(self, tokenizer: Tokenizer | None, tokens: Tokens) -> Tokens:
        if tokenizer is None or self._has(tokenizer):
            return tokens
        return token_stream(texts_of(tokens, self.tokenizer), tokenizer)

    def require_window(self, context: int) -> None:
        require_window(self.token_counts["train"], context)


def require_window(training_tokens: int, context: int) -> None:
    if training_tokens <= context:
        raise UserError(
            f"The text is too short: {training_tokens:,} training tokens do not fill one window of {context:,}. "
            "Give more text, or lower model.context."
        )


def identifying(settings: DataSettings) -> dict[str, Any]:
    """The settings that a corpus keeps. The others only say how its files were read."""
    return {name: getattr(settings, name) for name in DataSettings.OF_CORPUS}


def sampled_bytes(settings: DataSettings) -> int:
    """How much text a tokenizer is trained on. Merges have settled by then, and the trainer holds all that it reads."""
    return min(max(2**24, 1000 * settings.vocab_size), 200_000_000)


def texts_of(tokens: Tokens, tokenizer: Tokenizer) -> Iterator[str]:
    """The documents that `token_stream` was given."""
    for place in range(0, len(tokens), _BLOCK_TOKENS):
        block = _whole_documents(tokens, place, tokenizer.start)
        for start, end in pairwise([*np.flatnonzero(block == tokenizer.start), len(block)]):
            yield tokenizer.decode(block[start:end].tolist())


def _whole_documents(tokens: Tokens, place: int, start_token: int) -> Tokens:
    """Those that start in the block at `place`."""

    def next_start(first: int) -> int:
        for each in range(first, len(tokens), _BLOCK_TOKENS):
            if len(found := np.flatnonzero(tokens[each : each + _BLOCK_TOKENS] == start_token)):
                return each + int(found[0])
        return len(tokens)

    return np.asarray(tokens[next_start(place) : next_start(place + _BLOCK_TOKENS)])
