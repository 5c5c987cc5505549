"""A model's description, as stored in `config.json`. Imports no PyTorch."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from card.errors import UserError
from card.records import read_record, write_record
from card.settings import DecodeSettings, ModelSettings

FILE_NAME = "config.json"


@dataclass(frozen=True)
class Architecture:
    vocab_size: int
    layers: int
    width: int
    heads: int
    kv_heads: int
    feed_forward: int
    context: int
    qk_norm: bool = True
    rope_theta: float = 10_000.0
    norm_eps: float = 1e-6

    @classmethod
    def of(cls, settings: ModelSettings, vocab_size: int) -> "Architecture":
        kv_heads, feed_forward = settings.kv_heads or settings.heads, settings.feed_forward or 3 * settings.width
        return cls(
            vocab_size, settings.layers, settings.width, settings.heads, kv_heads, feed_forward, settings.context
        )

    @property
    def head_width(self) -> int:
        return self.width // self.heads

    @property
    def mask_token(self) -> int:
        """MASK lies just outside the vocabulary, so it can be neither typed nor predicted."""
        return self.vocab_size

    @property
    def block_weights(self) -> int:
        return self.width * (2 * (self.heads + self.kv_heads) * self.head_width + 3 * self.feed_forward)

    @property
    def training_flops_per_token(self) -> int:
        """Forward and backward, in matrix products; attention counts only its causal half."""
        return 6 * (self.layers * (self.block_weights + self.width * self.context) + self.width * self.vocab_size)


@dataclass(frozen=True)
class HeadShape:
    vocab_size: int
    width: int
    feed_forward: int
    pairs: int


@dataclass(frozen=True)
class ModelConfig:
    architecture: Architecture
    objective: str
    start_token: int
    tokenizer_hash: str
    decode: dict[str, Any]
    draft_head: HeadShape | None = None

    @classmethod
    def read(cls, folder: Path) -> "ModelConfig":
        if not (folder / FILE_NAME).is_file():
            raise UserError(f"{folder} is not a model folder: it has no {FILE_NAME}. Give one that cardlab wrote.")
        record = read_record(folder / FILE_NAME)
        record["architecture"] = Architecture(**record["architecture"])
        record["draft_head"] = record["draft_head"] and HeadShape(**record["draft_head"])
        return cls(**record)

    def write(self, folder: Path) -> None:
        write_record(folder / FILE_NAME, asdict(self))

    def decode_settings(self, **changes: Any) -> DecodeSettings:
        return DecodeSettings(**self.decode | DecodeSettings.with_needs(changes))
