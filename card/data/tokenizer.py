"""Byte-level tokenizers: every token stands for known bytes, so any text round-trips."""

import hashlib
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import tokenizers
from numpy.typing import NDArray
from tokenizers import decoders, models, pre_tokenizers, trainers

from card.data.documents import read_text
from card.errors import UserError
from card.settings import DataSettings

FILE_NAME, _TEMPLATE_FILE = "tokenizer.json", "chat_template.jinja"
_START = "<|start|>"


class Tokenizer:
    """Text to tokens and back. The `start` token opens a document, and so also ends the one before."""

    def __init__(self, definition: str, start: int, chat_template: str | None = None) -> None:
        self.definition, self.start, self.chat_template = definition, start, chat_template
        self._backend = tokenizers.Tokenizer.from_str(definition)
        self._backend.no_truncation()
        self._backend.no_padding()
        # A special token's spelling in users' text is text.
        self._backend.encode_special_tokens = True

    @classmethod
    def build(cls, settings: DataSettings, training_text: Iterable[str]) -> "Tokenizer":
        if settings.tokenizer not in ("bpe", "bytes"):
            return cls._pretrained(settings.tokenizer)
        backend = tokenizers.Tokenizer(models.BPE())
        backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        backend.decoder = decoders.ByteLevel()
        trainer = trainers.BpeTrainer(
            vocab_size=settings.vocab_size,
            initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
            special_tokens=[_START],
            show_progress=False,
        )
        backend.train_from_iterator(training_text if settings.tokenizer == "bpe" else [], trainer)
        return cls(backend.to_str(), backend.get_vocab()[_START])

    @classmethod
    def _pretrained(cls, name: str) -> "Tokenizer":
        from transformers import AutoTokenizer

        try:
            loaded = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        except (OSError, ValueError) as error:
            cause = str(error).splitlines()[0]
            raise UserError(
                f"data.tokenizer must be bpe, bytes or a Hugging Face name, not {name!r}: {cause}"
            ) from None
        backend = getattr(loaded, "backend_tokenizer", None)
        start = loaded.eos_token_id if loaded.bos_token_id is None else loaded.bos_token_id
        if backend is None or not isinstance(backend.decoder, decoders.ByteLevel) or start is None:
            raise UserError(f"The tokenizer of {name} is not byte-level with a start token. Use one like GPT-2's.")
        return cls(backend.to_str(), start)

    @classmethod
    def load(cls, folder: Path, start: int, expected_hash: str) -> "Tokenizer":
        definition = (folder / FILE_NAME).read_bytes()
        if _hash(definition) != expected_hash:
            raise UserError(f"{folder / FILE_NAME} is not the tokenizer that was saved there. Restore it.")
        template = folder / _TEMPLATE_FILE
        return cls(definition.decode(), start, read_text(template) if template.exists() else None)

    def save(self, folder: Path) -> None:
        (folder / FILE_NAME).write_bytes(self.definition.encode())
        if self.chat_template is not None:
            (folder / _TEMPLATE_FILE).write_bytes(self.chat_template.encode())

    @cached_property
    def hash(self) -> str:
        return _hash(self.definition.encode())

    @cached_property
    def pieces(self) -> list[bytes]:
        """The bytes of each token; none for a special one."""
        printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
        shifted = [byte for byte in range(256) if byte not in printable]
        byte_of = {chr(byte): byte for byte in printable} | {chr(256 + n): byte for n, byte in enumerate(shifted)}
        vocabulary, added = self._backend.get_vocab(), self._backend.get_added_tokens_decoder()
        pieces = [b""] * (max(vocabulary.values()) + 1)
        for spelling, token in vocabulary.items():
            if token not in added:
                pieces[token] = bytes(byte_of[character] for character in spelling)
            elif not added[token].special:
                pieces[token] = spelling.encode()
        return pieces

    @cached_property
    def specials(self) -> dict[int, str]:
        """The spelling of each special token."""
        return {token: each.content for token, each in self._backend.get_added_tokens_decoder().items() if each.special}

    @cached_property
    def byte_counts(self) -> NDArray[np.int64]:
        return np.array([len(piece) for piece in self.pieces])

    @property
    def vocab_size(self) -> int:
        return len(self.pieces)

    def encode(self, text: str) -> list[int]:
        if not isinstance(text, str):
            raise UserError(f"The text is a {type(text).__name__}, and must be one string.")
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise UserError(f"The text is not valid Unicode at character {error.start}. Send UTF-8.") from None
        # Unlike `encode`, this lets other threads run.
        ids: list[int] = self._backend.encode_batch_fast([text], add_special_tokens=False)[0].ids
        return ids

    def encode_documents(self, documents: Sequence[str]) -> list[list[int]]:
        """Each document's tokens after a start token, on every core."""
        encodings = self._backend.encode_batch_fast(documents, add_special_tokens=False)
        return [[self.start, *encoding.ids] for encoding in encodings]

    def decode(self, tokens: Iterable[int]) -> str:
        return b"".join(map(self.pieces.__getitem__, tokens)).decode(errors="replace")


def _hash(definition: bytes) -> str:
    return hashlib.sha256(definition).hexdigest()[:16]
