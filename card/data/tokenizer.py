"""Tokenizers in which every token stands for known bytes."""

import hashlib
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import tokenizers
from numpy.typing import NDArray
from tokenizers import decoders, models, pre_tokenizers, trainers

from card.data.markers import Markers
from card.data.pieces import BYTE_LEVEL, scheme_of
from card.errors import UserError, first_line
from card.settings import DataSettings

FILE_NAME, _TEMPLATE_FILE = "tokenizer.json", "chat_template.jinja"
_START = "<|start|>"


class Tokenizer:
    """Text to tokens and back. The `start` token opens a document, and so also ends the one before."""

    def __init__(
        self,
        definition: str,
        start: int,
        chat_template: str | None = None,
        markers: Markers | None = None,
        least_size: int = 0,
    ) -> None:
        """`markers` are a pretrained model's. Its vocabulary may be padded to `least_size` with unused tokens."""
        self.definition, self.start, self.chat_template = definition, start, chat_template
        self.pretrained, self._least_size = markers is not None, least_size
        self._backend = _backend(definition, reads_specials=False)
        self.scheme = scheme_of(self._backend)
        spelled = str(self._backend.id_to_token(start))
        self.markers = markers or Markers([start], {"bos_token": spelled, "eos_token": spelled}, opens_prompts=True)
        self.ends = frozenset(self.markers.ends)

    @classmethod
    def build(cls, settings: DataSettings, training_text: Iterable[str]) -> "Tokenizer":
        if settings.tokenizer not in ("bpe", "bytes"):
            return cls._named(settings.tokenizer)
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
    def _named(cls, name: str) -> "Tokenizer":
        """Only its vocabulary is taken. A corpus must give its text back, which a byte-level one alone does."""
        try:
            loaded = cls.of_transformers(name)
        except UserError as error:
            raise UserError(f"data.tokenizer must be bpe, bytes or a Hugging Face name. {error}") from None
        if loaded.scheme != BYTE_LEVEL:
            raise UserError(f"The tokenizer of {name} is not byte-level. Use one like GPT-2's.")
        return cls(loaded.definition, loaded.start)

    @classmethod
    def of_transformers(cls, source: str | Path, ends: Sequence[int] = ()) -> "Tokenizer":
        """The tokenizer as `transformers` builds it. Without `ends`, its own end token ends a text."""
        from transformers import AutoTokenizer

        try:
            loaded = AutoTokenizer.from_pretrained(source, trust_remote_code=False)
            definition = loaded.backend_tokenizer.to_str()
        except Exception as error:
            # A damaged file raises anything from KeyError to a bare Exception.
            raise UserError(f"The tokenizer of {source} does not load: {first_line(error)}") from None
        if loaded.init_kwargs.get("auto_map"):
            raise UserError(f"The tokenizer of {source} has an auto_map, and a model's own code is never run.")
        added = loaded("").input_ids
        if added not in ([], [loaded.bos_token_id]):
            raise UserError(
                f"The tokenizer of {source} adds the tokens {added} to each text, which is not implemented."
            )
        own_end = [] if loaded.eos_token_id is None else [loaded.eos_token_id]
        if not (starts := [*added, *own_end, *ends]):
            raise UserError(f"The tokenizer of {source} has no start or end token. Name an eos_token in its settings.")
        templates = loaded.chat_template
        roles = {role: spelling for role, spelling in loaded.special_tokens_map.items() if isinstance(spelling, str)}
        markers = Markers([*ends] or own_end, roles, opens_prompts=bool(added))
        return cls(
            definition, starts[0], templates.get("default") if isinstance(templates, dict) else templates, markers
        )

    @classmethod
    def load(
        cls, folder: Path, start: int, expected_hash: str, markers: Markers | None = None, least_size: int = 0
    ) -> "Tokenizer":
        definition = (folder / FILE_NAME).read_bytes()
        if _hash(definition) != expected_hash:
            raise UserError(f"{folder / FILE_NAME} is not the tokenizer that was saved there. Restore it.")
        template = path.read_text("utf-8-sig") if (path := folder / _TEMPLATE_FILE).exists() else None
        return cls(definition.decode(), start, template, markers, least_size)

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
        vocabulary, added = self._backend.get_vocab(), self._backend.get_added_tokens_decoder()
        pieces = [b""] * max(self._least_size, max(vocabulary.values()) + 1)
        for spelling, token in vocabulary.items():
            if token not in added:
                pieces[token] = self.scheme.bytes_of(spelling)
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

    def opened(self, tokens: Sequence[int]) -> tuple[int, ...]:
        """A prompt's `tokens` as the model expects them."""
        return (self.start, *tokens) if self.markers.opens_prompts or not tokens else tuple(tokens)

    def encode(self, text: str, specials: bool = False) -> list[int]:
        """Unless `specials` are asked for, a special token's spelling is text."""
        if not isinstance(text, str):
            raise UserError(f"The text is a {type(text).__name__}, and must be one string.")
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise UserError(f"The text is not valid Unicode at character {error.start}. Send UTF-8.") from None
        backend = self._reader_of_specials if specials else self._backend
        # Unlike `encode`, this lets other threads run.
        ids: list[int] = backend.encode_batch_fast([text], add_special_tokens=False)[0].ids
        return ids

    def encode_each(self, texts: Sequence[str]) -> list[list[int]]:
        """On every core."""
        return [encoding.ids for encoding in self._backend.encode_batch_fast(texts, add_special_tokens=False)]

    def decode(self, tokens: Iterable[int]) -> str:
        text = b"".join(map(self.pieces.__getitem__, tokens)).decode(errors="replace")
        return text.removeprefix(" ") if self.scheme.adds_space else text

    @cached_property
    def _reader_of_specials(self) -> tokenizers.Tokenizer:
        return _backend(self.definition, reads_specials=True)


def _backend(definition: str, reads_specials: bool) -> tokenizers.Tokenizer:
    backend = tokenizers.Tokenizer.from_str(definition)
    backend.no_truncation()
    backend.no_padding()
    backend.encode_special_tokens = not reads_specials
    return backend


def _hash(definition: bytes) -> str:
    return hashlib.sha256(definition).hexdigest()[:16]
