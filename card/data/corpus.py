"""A prepared corpus: a tokenizer, and one memory-mapped shard of tokens for each split."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from card.data.splits import SPLITS, SplitPlan
from card.data.tokenizer import Tokenizer
from card.errors import UserError
from card.records import read_record, write_record
from card.settings import DataSettings

Tokens = NDArray[np.integer[Any]]
RECORD = "corpus.json"
_BATCH_CHARACTERS = 1_000_000
_FEWEST_PASSAGES = 5
# Merges settle long before this, and the trainer's memory grows with what it reads.
_TOKENIZER_CHARACTERS = 200_000_000


class Corpus:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._record = read_record(folder / RECORD)
        self.settings = DataSettings(**self._record["settings"])
        self.content_hash: str = self._record["content_hash"]
        self.documents: int = self._record["documents"]
        self.token_counts: dict[str, int] = self._record["tokens"]

    @classmethod
    def write(cls, folder: Path, documents: Iterable[str], plan: SplitPlan, settings: DataSettings) -> "Corpus":
        folder.mkdir()
        tokenizer = Tokenizer.build(settings, _training_sample(plan.stretches(documents)))
        tokenizer.save(folder)
        dtype = "<u2" if tokenizer.vocab_size <= 2**16 else "<u4"
        counts = dict.fromkeys(SPLITS, 0)
        with ExitStack() as stack:
            shards = {split: stack.enter_context((folder / f"{split}.bin").open("wb")) for split in SPLITS}
            for batch in _batches(plan.stretches(documents)):
                splits, texts = zip(*batch, strict=True)
                for split, tokens in zip(splits, tokenizer.encode_documents(texts), strict=True):
                    shards[split].write(np.array(tokens, dtype).tobytes())
                    counts[split] += len(tokens)
        record = {
            "settings": asdict(settings),
            "content_hash": plan.content_hash,
            "documents": plan.documents,
            "tokens": counts,
            "dtype": dtype,
            "start_token": tokenizer.start,
            "tokenizer_hash": tokenizer.hash,
        }
        write_record(folder / RECORD, record)
        return cls(folder)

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
        return Tokenizer.build(
            settings, _training_sample(("train", text) for text in texts_of(self.tokens("train"), self.tokenizer))
        )

    def tokens(self, split: str, tokenizer: Tokenizer | None = None) -> Tokens:
        """A split's tokens; under another `tokenizer` than the corpus's own, the same text tokenized again."""
        return self._under(tokenizer, np.memmap(self.folder / f"{split}.bin", self._record["dtype"], "r"))

    def passages(self, split: str, about_tokens: int, tokenizer: Tokenizer | None = None) -> Tokens:
        """Evenly spread passages of a split: the same text whatever the `tokenizer`."""
        tokens = self.tokens(split)
        starts = np.flatnonzero(tokens == self.tokenizer.start)
        count = min(len(starts), max(_FEWEST_PASSAGES, round(len(starts) * about_tokens / len(tokens))))
        chosen = np.linspace(0, len(starts), count, endpoint=False).astype(int)
        ends = np.append(starts[1:], len(tokens))
        return self._under(tokenizer, np.concatenate([tokens[starts[each] : ends[each]] for each in chosen]))

    def _under(self, tokenizer: Tokenizer | None, tokens: Tokens) -> Tokens:
        own = self._record["tokenizer_hash"], self._record["start_token"]
        if tokenizer is None or (tokenizer.hash, tokenizer.start) == own:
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


def token_stream(documents: Iterable[str], tokenizer: Tokenizer) -> Tokens:
    """The documents' tokens end to end, each after a start token."""
    batches = _batches(("", document) for document in documents)
    encoded = (tokenizer.encode_documents([text for _, text in batch]) for batch in batches)
    return np.concatenate([np.array(tokens, np.uint32) for batch in encoded for tokens in batch])


def texts_of(tokens: Tokens, tokenizer: Tokenizer) -> Iterator[str]:
    """The documents that `token_stream` was given."""
    documents = np.split(tokens, np.flatnonzero(tokens == tokenizer.start)[1:])
    return (tokenizer.decode(document.tolist()) for document in documents)


def _training_sample(stretches: Iterable[tuple[str, str]]) -> Iterator[str]:
    read = 0
    for split, text in stretches:
        if split == "train":
            yield text
            if (read := read + len(text)) > _TOKENIZER_CHARACTERS:
                return


def _batches(stretches: Iterable[tuple[str, str]]) -> Iterator[list[tuple[str, str]]]:
    batch, size = [], 0
    for stretch in stretches:
        batch.append(stretch)
        if (size := size + len(stretch[1])) > _BATCH_CHARACTERS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
