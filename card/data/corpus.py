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

    def tokens(self, split: str, tokenizer: Tokenizer | None = None) -> Tokens:
        """A split's tokens; under another `tokenizer` than the corpus's own, the same text tokenized again."""
        tokens: Tokens = np.memmap(self.folder / f"{split}.bin", self._record["dtype"], "r")
        if tokenizer is None or tokenizer.hash == self._record["tokenizer_hash"]:
            return tokens
        documents = np.split(tokens, np.flatnonzero(tokens == self.tokenizer.start)[1:])
        return token_stream((self.tokenizer.decode(document.tolist()) for document in documents), tokenizer)

    def require_window(self, context: int) -> None:
        if (count := self.token_counts["train"]) <= context:
            raise UserError(
                f"The text is too short: {count:,} training tokens do not fill one window of {context:,}. "
                "Give more text, or lower model.context."
            )


def token_stream(documents: Iterable[str], tokenizer: Tokenizer) -> Tokens:
    """The documents' tokens end to end, each after a start token."""
    batches = _batches(("", document) for document in documents)
    encoded = (tokenizer.encode_documents([text for _, text in batch]) for batch in batches)
    return np.concatenate([np.array(tokens, np.uint32) for batch in encoded for tokens in batch])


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
