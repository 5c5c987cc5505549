"""Tokenizing much text. Most words have been seen before, so `tokenizers` is asked only about the new ones."""

import json
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain, filterfalse, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from card.data.pools import batched
from card.data.tokenizer import Tokenizer

Tokens = NDArray[np.integer[Any]]
_BATCH_CHARACTERS, _WORDS_A_TEXT, _KEPT_BYTES, _ENTRY_BYTES = 2**20, 256, 2**26, 150
# GPT-2's pattern always cuts before such a space, and nothing on one side of it changes the tokens of the other.
_words_of = re.compile(r" (?=\S)").split


def dtype_for(tokenizer: Tokenizer) -> str:
    return "<u2" if tokenizer.vocab_size <= 2**16 else "<u4"


def token_stream(documents: Iterable[str], tokenizer: Tokenizer) -> Tokens:
    """The documents' tokens end to end, each after a start token."""
    return np.concatenate([np.empty(0, dtype_for(tokenizer)), *in_parts(documents, tokenizer)])


def in_parts(documents: Iterable[str], tokenizer: Tokenizer) -> Iterator[Tokens]:
    for batch in batched(documents, len, _BATCH_CHARACTERS):
        if words := _known_words(tokenizer):
            yield words.encode(batch)
        else:
            encoded = ([tokenizer.start, *tokens] for tokens in tokenizer.encode_each(batch))
            yield np.fromiter(chain.from_iterable(encoded), dtype_for(tokenizer))


class _KnownWords:
    """The tokens, as bytes, of each word after a space."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer, self.dtype = tokenizer, np.dtype(dtype_for(tokenizer))
        self.known: dict[str, bytes] = {}
        self.size = 0

    def encode(self, documents: list[str]) -> Tokens:
        split = [_words_of(document) for document in documents]
        firsts = self.tokenizer.encode_each([words.pop(0) for words in split])
        if self.size > _KEPT_BYTES:
            self.known, self.size = {}, 0
        self._learn([*filterfalse(self.known.__contains__, set(chain.from_iterable(split)))])
        parts: list[bytes] = []
        start, find = self.tokenizer.start, self.known.__getitem__
        for first, words in zip(firsts, split, strict=True):
            parts += np.array([start, *first], self.dtype).tobytes(), b"".join(map(find, words))
        return np.frombuffer(b"".join(parts), self.dtype)

    def _learn(self, words: list[str]) -> None:
        """They are tokenized as running text, which is faster than one by one, and told apart by their bytes."""
        texts = [" " + " ".join(words[place : place + _WORDS_A_TEXT]) for place in range(0, len(words), _WORDS_A_TEXT)]
        tokens = np.fromiter(chain.from_iterable(self.tokenizer.encode_each(texts)), self.dtype)
        word_ends = np.cumsum([0, *(1 + len(word.encode()) for word in words)])
        cuts = self.tokenizer.byte_counts[tokens].cumsum().searchsorted(word_ends, "right") * self.dtype.itemsize
        stored = tokens.tobytes()
        self.known.update(zip(words, (stored[start:end] for start, end in pairwise(cuts.tolist())), strict=True))
        self.size += len(stored) + int(word_ends[-1]) + _ENTRY_BYTES * len(words)


@lru_cache(maxsize=1)
def _known_words(tokenizer: Tokenizer) -> _KnownWords | None:
    """Only for a tokenizer that cuts text as GPT-2's does, as our own do, and loses no byte."""
    stated = json.loads(tokenizer.definition)
    cutter = stated["pre_tokenizer"] or {}
    plain = (cutter.get("type"), cutter.get("add_prefix_space"), cutter.get("use_regex", True)) == (
        "ByteLevel",
        False,
        True,
    )
    whole = len({piece for piece in tokenizer.pieces if len(piece) == 1}) == 256
    only_specials = all(token["special"] for token in stated["added_tokens"])
    return _KnownWords(tokenizer) if plain and whole and only_specials and not stated["normalizer"] else None
