"""A model's description, as stored in `config.json`. Imports no PyTorch."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from card.data.markers import Markers
from card.errors import UserError
from card.records import read_record, write_record
from card.settings import DecodeSettings, ModelSettings

if TYPE_CHECKING:
    from card.data.tokenizer import Tokenizer

FILE_NAME = "config.json"
_SMALL_WEIGHTS = 20_000_000


@dataclass(frozen=True)
class RopeScaling:
    """The rotary `frequencies`, and the `gain` of cosines and sines, that `transformers` derives from `parameters`."""

    parameters: dict[str, Any]
    frequencies: list[float]
    gain: float


@dataclass(frozen=True)
class Architecture:
    """`head_size` is given only where it is not width / heads. A `tied` model stores its embedding for its output.

    Above an `attention_block` of 1 the model `denoises`: a token sees all of its block, and the blocks before.
    With an `encoder` it is a Tracformer, whose `layers` are levels of three blocks.
    `past_context` keeps, for export, the settings by which `transformers` reads further than we do.
    """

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
    head_size: int | None = None
    qkv_bias: bool = False
    tied: bool = False
    rope_scaling: RopeScaling | None = None
    attention_block: int = 1
    encoder: str | None = None
    past_context: dict[str, Any] | None = None

    @classmethod
    def of(cls, settings: ModelSettings, vocab_size: int) -> "Architecture":
        kv_heads, feed_forward = settings.kv_heads or settings.heads, settings.feed_forward or 3 * settings.width
        return cls(
            vocab_size, settings.layers, settings.width, settings.heads, kv_heads, feed_forward, settings.context
        )

    @property
    def head_width(self) -> int:
        return self.head_size or self.width // self.heads

    @property
    def mask_token(self) -> int:
        """MASK lies just outside the vocabulary, so it can be neither typed nor predicted."""
        return self.vocab_size

    @property
    def denoises(self) -> bool:
        return self.attention_block > 1

    @property
    def causal(self) -> bool:
        return not self.denoises and not self.encoder

    @property
    def cache_layers(self) -> int:
        return self.layers * (3 if self.encoder else 1)

    @property
    def block_weights(self) -> int:
        """Those of one of `layers`. A Tracformer's decoder has keys and values for each side."""
        block = self.width * (2 * (self.heads + self.kv_heads) * self.head_width + 3 * self.feed_forward)
        return 3 * block + 2 * self.width * self.kv_heads * self.head_width if self.encoder else block

    @property
    def weights(self) -> int:
        """Those of the matrices that a pass reads."""
        return self.layers * self.block_weights + self.width * self.vocab_size

    @property
    def small(self) -> bool:
        """Whether a pass is so short that one core runs it best, as a single compiled graph."""
        return self.weights <= _SMALL_WEIGHTS

    @property
    def cache_bytes_per_token(self) -> int:
        return 4 * self.cache_layers * 2 * self.kv_heads * self.head_width

    @property
    def training_flops_per_token(self) -> int:
        """Forward and backward, in matrix products; attention counts only its causal half."""
        return 6 * (self.layers * (self.block_weights + self.width * self.context) + self.width * self.vocab_size)


@dataclass(frozen=True)
class HeadShape:
    """With a `shortlist`, the head scores only that many frequent tokens."""

    vocab_size: int
    width: int
    feed_forward: int
    pairs: int
    shortlist: int | None = None


@dataclass(frozen=True)
class ModelConfig:
    """`markers` are those of a pretrained model's tokenizer."""

    architecture: Architecture
    objective: str
    start_token: int
    tokenizer_hash: str
    decode: dict[str, Any]
    draft_head: HeadShape | None = None
    markers: Markers | None = None

    @classmethod
    def read(cls, folder: Path) -> "ModelConfig":
        if not (folder / FILE_NAME).is_file():
            raise UserError(f"{folder} is not a model folder: it has no {FILE_NAME}. Give one that has.")
        record = read_record(folder / FILE_NAME)
        scaling, head, markers = record["architecture"].get("rope_scaling"), record["draft_head"], record.get("markers")
        record["architecture"]["rope_scaling"] = scaling and RopeScaling(**scaling)
        record["architecture"] = Architecture(**record["architecture"])
        record["draft_head"], record["markers"] = head and HeadShape(**head), markers and Markers(**markers)
        return cls(**record)

    def write(self, folder: Path) -> None:
        write_record(folder / FILE_NAME, asdict(self))

    def tokenizer(self, folder: Path) -> "Tokenizer":
        # Imported here, so that commands which only list models start without it.
        from card.data.tokenizer import Tokenizer

        return Tokenizer.load(folder, self.start_token, self.tokenizer_hash, self.markers, self.architecture.vocab_size)

    def decode_settings(self, **changes: Any) -> DecodeSettings:
        return DecodeSettings(**self.decode | DecodeSettings.with_needs(changes))
