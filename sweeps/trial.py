"""What is kept of a trial."""

from dataclasses import dataclass, field
from typing import Any

TRAINING, DECODING = "training", "decoding"


@dataclass(frozen=True)
class Outcome:
    """What a trial function measures. Quality is on the validation split.

    A training trial has `parallel_bits_per_byte`, at four tokens a pass; a decoding trial has the
    speeds, where `speedup` is against one-token decoding timed in turns with it.
    """

    model: str
    objective: str
    bits_per_byte: float
    parallel_bits_per_byte: float | None = None
    tokens_per_second: float = 0.0
    bytes_per_second: float = 0.0
    tokens_per_forward: float = 0.0
    speedup: float = 0.0
    hardware: str = ""
    decode: dict[str, Any] = field(default_factory=dict)
    sample: str = ""
    entropy: float = 0.0
    repetition: float = 0.0


@dataclass(frozen=True)
class Trial:
    """It has an `outcome`, or else the `error` that ended it. A `baseline` is shown but never chosen."""

    number: int
    stage: str
    params: dict[str, Any]
    baseline: bool
    outcome: Outcome | None
    error: str | None = None

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "Trial":
        record = record | {"outcome": record["outcome"] and Outcome(**record["outcome"])}
        return cls(**record)

    @property
    def measured(self) -> Outcome:
        if self.outcome is None:
            raise LookupError(f"Trial {self.number} failed: {self.error}")
        return self.outcome

    @property
    def label(self) -> str:
        """The parameters in a few characters, such as `threshold τ 0.9 K 16 steps 8`."""
        words = []
        for key, value in self.params.items():
            name = key.rpartition(".")[2]
            shown = f"{value:.3g}" if isinstance(value, float) else str(value)
            words.append(shown if name in ("name", "recipe", "mode") else f"{_SYMBOLS.get(name, name)} {shown}")
        return " ".join(words)


_SYMBOLS = {
    "tail_factor": "λ",
    "decay": "p",
    "smoothing": "β",
    "threshold": "τ",
    "block_size": "K",
    "max_steps": "steps",
}
