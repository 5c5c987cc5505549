"""Every setting, with its meaning and its allowed values. Imports nothing heavy."""

import math
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from numbers import Real
from typing import Any, ClassVar, get_args

from card.errors import UserError

MAX_DRAFT_LENGTH, MAX_BLOCK_SIZE = 8, 256
MAX_CONTEXT = 131_072
MAX_SEED = 2**63 - 1
MODES = "single", "exact", "threshold", "ancestral"
_KINDS: dict[object, tuple[type, str]] = {
    int: (int, "a whole number"),
    float: (Real, "a number"),
    bool: (bool, "true or false"),
    str: (str, "a word"),
}


@dataclass(frozen=True)
class Allowed:
    """A range, or a list of choices."""

    least: float | None = None
    above: float | None = None
    most: float | None = None
    choices: tuple[str, ...] = ()

    def admits(self, value: Any) -> bool:
        if self.choices:
            return value in self.choices
        return not (
            (isinstance(value, float) and not math.isfinite(value))
            or (self.least is not None and value < self.least)
            or (self.above is not None and value <= self.above)
            or (self.most is not None and value > self.most)
        )

    def __str__(self) -> str:
        if self.choices:
            return "one of " + ", ".join(self.choices)
        bounds = {"at least": self.least, "above": self.above, "at most": self.most}
        return " and ".join(f"{word} {bound}" for word, bound in bounds.items() if bound is not None)


def setting[T](default: T, meaning: str, needs: Mapping[str, str] | None = None, **allowed: Any) -> T:
    """`needs` names the choice in the same section under which this setting has an effect."""
    return field(default=default, metadata={"meaning": meaning, "needs": needs or {}, "allowed": Allowed(**allowed)})


_PAPER, _BRANCH = {"recipe": "paper"}, {"recipe": "branch"}
_THRESHOLD, _EXACT = {"mode": "threshold"}, {"mode": "exact"}


@dataclass(frozen=True)
class Section:
    """A group of settings that refuses values outside their ranges."""

    key: ClassVar[str]

    def __post_init__(self) -> None:
        for spec in fields(self):
            self.checked(spec.name, getattr(self, spec.name))

    @classmethod
    def checked[T](cls, name: str, value: T) -> T:
        spec, (kind, in_words) = cls.__dataclass_fields__[name], cls.kind_of(name)
        allowed = spec.metadata["allowed"]
        if not isinstance(value, kind) and not (value is None and spec.default is None):
            raise UserError(f"{cls.key}.{name} is {value!r}, and must be {in_words}.")
        if value is not None and not allowed.admits(value):
            raise UserError(f"{cls.key}.{name} is {value!r}, and must be {allowed}.")
        return value

    @classmethod
    def kind_of(cls, name: str) -> tuple[type, str]:
        declared = cls.__dataclass_fields__[name].type
        return _KINDS[next(iter(get_args(declared)), declared)]

    @classmethod
    def with_needs(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        """`given`, and the choices that its settings need in order to take effect, unless it makes them itself."""
        needs = [spec.metadata["needs"] for spec in fields(cls) if spec.name in given]
        return {name: value for need in reversed(needs) for name, value in need.items()} | dict(given)


@dataclass(frozen=True)
class DataSettings(Section):
    key = "data"
    OF_CORPUS: ClassVar[tuple[str, ...]] = ("tokenizer", "vocab_size", "group_field")
    tokenizer: str = setting("bpe", "`bpe` (trained on the training split), `bytes`, or a Hugging Face name")
    vocab_size: int = setting(1024, "Most tokens that `bpe` may have", least=257, most=1_000_000)
    group_field: str | None = setting(None, "Records with the same value in this field share a split")
    field: str | None = setting(None, "The field or column that holds the text; by default the only one that can")
    format: str = setting("auto", "`auto` goes by a file's suffix", choices=("auto", "text", "jsonl", "csv", "parquet"))
    encoding: str = setting("utf-8", "Encoding of files that have no byte-order mark")
    separator: str | None = setting(None, "Between the cells of CSV: a character, or `tab`; by default the header's")
    quotes: bool | None = setting(
        None, "Whether a quote that starts a CSV cell encloses it; by default, unless in doubt"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.separator is not None and not re.fullmatch(r'[^"\r\n]|tab|\\t', self.separator):
            raise UserError(f"data.separator is {self.separator!r}, and must be one character, or `tab`.")


@dataclass(frozen=True)
class ModelSettings(Section):
    key = "model"
    layers: int = setting(4, "Transformer blocks; a Tracformer's follow from `context`", least=1, most=256)
    width: int = setting(128, "Size of the hidden state", least=8, most=32_768)
    heads: int = setting(2, "Attention heads", least=1)
    kv_heads: int | None = setting(None, "Key-value heads; by default as many as `heads`", least=1)
    feed_forward: int | None = setting(None, "Width of the gated feed-forward; by default 3 × `width`", least=1)
    context: int = setting(256, "The window, in tokens", least=8, most=MAX_CONTEXT)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.width % (2 * self.heads):
            raise UserError(f"model.width is {self.width}, and must be a multiple of 2 × model.heads ({self.heads}).")
        if self.heads % (self.kv_heads or self.heads):
            raise UserError(f"model.kv_heads is {self.kv_heads}, and must divide model.heads ({self.heads}).")


@dataclass(frozen=True)
class ObjectiveSettings(Section):
    key = "objective"
    name: str = setting(
        "card", "What is trained: CARD, or one of its rivals", choices=("card", "ar", "mdlm", "bd3lm", "tracformer")
    )
    recipe: str = setting("branch", "How CARD learns to read masks", choices=("paper", "branch"))
    tail_factor: float = setting(1.5, "λ: N masks fall among the last λN positions", _PAPER, least=1)
    decay: float = setting(0.5, "p: how fast a mask's harm fades with distance", _PAPER, least=0, most=1)
    smoothing: float = setting(1.0, "β: the larger, the more equal the weights", _PAPER, least=0.001, most=10_000)
    branches: int = setting(10, "Side branches of masks in each sequence", _BRANCH, least=1, most=1024)
    branch_weight: float = setting(0.3, "Weight of the branches' loss", _BRANCH, least=0, most=100)
    block_size: int = setting(16, "Tokens in a block of BD3LM", least=2, most=MAX_BLOCK_SIZE)
    loss: str = setting(
        "autoregressive",
        "Whether Tracformer trains on the true tokens to the left, or only on known ones",
        choices=("autoregressive", "arbitrary"),
    )
    encoder: str = setting("sparse", "Tracformer's attention; `dense` is its ablation", choices=("sparse", "dense"))


@dataclass(frozen=True)
class TrainSettings(Section):
    key = "train"
    BUDGETS: ClassVar[tuple[str, ...]] = ("steps", "tokens", "epochs", "max_seconds")
    # These change no result by more than rounding, so a run may be continued with others.
    LOGISTICS: ClassVar[tuple[str, ...]] = (
        "workers", "parallelism", "recompute", "micro_batch", "storage", "checkpoint_every",
    )  # fmt: skip
    steps: int | None = setting(None, "Budget in optimizer steps. Of several budgets the smallest holds", least=1)
    tokens: int | None = setting(None, "Budget in tokens", least=1)
    epochs: float | None = setting(None, "Budget in passes over the training split", above=0)
    max_seconds: float | None = setting(None, "Budget in seconds; turned into steps early, and stored", above=0)
    batch_size: int = setting(8, "Sequences in a step, over all workers", least=1, most=65_536)
    learning_rate: float = setting(0.02, "Peak rate of Muon; Adam's rates are multiples of it", above=0, most=1)
    weight_decay: float = setting(0.05, "Decoupled decay of the blocks' matrices", least=0, most=1)
    averaging: float = setting(
        0.0, "Decay of a moving average that becomes the weights; 0 is none", least=0, most=0.99999
    )
    init: str | None = setting(None, "A MODEL to go on from; it decides the sizes and the tokenizer")
    seed: int = setting(0, "Seeds the weights, batches and masks", least=0, most=MAX_SEED)
    workers: int | None = setting(None, "Ray Train workers; by default one a GPU, or one with every core", least=1)
    parallelism: str = setting(
        "ddp", "Workers each hold the model (`ddp`), or a shard of it (`fsdp`)", choices=("ddp", "fsdp")
    )
    recompute: bool = setting(False, "Activation checkpointing: far less memory, and a third more arithmetic")
    micro_batch: int | None = setting(
        None, "Most sequences in one pass of a worker; by default as many as fit in memory", least=1
    )
    storage: str | None = setting(None, "For checkpoints: `s3://BUCKET/FOLDER` or a path; by default the run's folder")
    checkpoint_every: int | None = setting(None, "Steps between checkpoints; by default three minutes", least=1)
    precision: str = setting("auto", "Compute type; `auto` is bf16 where native", choices=("auto", "fp32", "bf16"))
    compile: bool | None = setting(None, "Use `torch.compile`; by default on a GPU and for long runs")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.storage is not None and not re.match(r"(s3|gs|file)://|/", self.storage):
            raise UserError("train.storage must be s3://BUCKET/FOLDER, gs://BUCKET/FOLDER or an absolute path.")
        if re.match(r"\w+://.*@", self.storage or ""):
            raise UserError(
                "train.storage holds credentials, which would be stored with the run. "
                "Give them as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
            )


@dataclass(frozen=True)
class DecodeSettings(Section):
    key = "decode"
    # These are the caller's: no study searches them, and no model stores them.
    SAMPLING: ClassVar[tuple[str, ...]] = ("temperature", "top_p", "top_k", "seed")
    mode: str = setting("exact", "How tokens are made; a model that lacks `exact` has its own default", choices=MODES)
    threshold: float = setting(
        0.9, "τ: a slot is fixed when its top probability exceeds it", _THRESHOLD, least=0, most=1
    )
    block_size: int = setting(16, "K: slots in a block", _THRESHOLD, least=1, most=MAX_BLOCK_SIZE)
    max_steps: int = setting(16, "Passes after which a block's open slots are all fixed", _THRESHOLD, least=1)
    drafts: str = setting("auto", "Source of drafts", _EXACT, choices=("auto", "head", "copy", "masks"))
    draft_length: int | None = setting(
        None, "Drafts in a pass; by default the engine chooses", _EXACT, least=0, most=MAX_DRAFT_LENGTH
    )
    precision: str = setting(
        "auto",
        "Type of the weights; `auto` is the fastest that rounds none",
        choices=("auto", "fp32", "bf16", "fp16", "int8"),
    )
    compile: bool | None = setting(None, "Build native kernels on a CPU; by default wherever that pays")
    temperature: float = setting(0.8, "0 is greedy", least=0, most=100)
    top_p: float = setting(1.0, "Keep the likeliest tokens up to this total probability", least=0, most=1)
    top_k: int = setting(0, "Keep this many of the likeliest tokens; 0 keeps all", least=0, most=2**31)
    seed: int | None = setting(None, "The same seed gives the same text", least=-MAX_SEED - 1, most=MAX_SEED)

    def in_effect(self) -> dict[str, Any]:
        """The mode, its own settings and a chosen precision, but none of sampling."""
        own = [spec.name for spec in fields(self) if spec.metadata["needs"] == {"mode": self.mode}]
        return {name: getattr(self, name) for name in ("mode", *own, *["precision"] * (self.precision != "auto"))}

    def without_sampling(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if name not in self.SAMPLING}


@dataclass(frozen=True)
class SweepSettings(Section):
    key = "sweep"
    training_trials: int = setting(6, "Short trainings that choose among training settings", least=1, most=10_000)
    trials: int = setting(16, "Decoding trials", least=2, most=10_000)
    checkpoints: int | None = setting(
        None,
        "Most short trainings that are repeated in full; by default 1, or 3 if sizes are searched",
        least=1,
        most=64,
    )
    seeds: int = setting(1, "Seeds with which the finalists' checkpoints are trained", least=1, most=64)
    prune: bool = setting(True, "Stop a short training that is poor both at one token a pass and at four")
    trial_share: float = setting(0.08, "Budget of a short training, as a share of a full one's", above=0, most=1)
    head_share: float = setting(
        0.7, "Budget of a draft head, as a share of its model's; 0 trains none", least=0, most=10
    )
    scored_tokens: int = setting(16_384, "About how many held-out tokens every trial is scored on", least=16)
    timing_seconds: float = setting(0.6, "Time spent measuring each decoding trial's speed", above=0, most=3600)
    batch_size: int = setting(1, "Concurrent requests while speed is measured", least=1, most=64)
    trial_gpus: float | None = setting(None, "Share of a GPU for a trial; by default a whole one", least=0.01, most=1)
    trial_cpus: int | None = setting(None, "Cores for a trial without GPUs; by default the smallest node's", least=1)


@dataclass(frozen=True)
class ServeSettings(Section):
    key = "serve"
    replicas: int = setting(1, "Replicas of the endpoint; with `max_replicas`, the fewest", least=1, most=1024)
    max_replicas: int | None = setting(None, "Add replicas under load, up to this many", least=1, most=1024)
    target_requests: int = setting(16, "Requests under way in each replica that autoscaling aims at", least=1)
    cpus: int | None = setting(None, "Cores of a replica; by default an equal share, up to 8", least=1)
    gpus: float | None = setting(None, "Share of a GPU for a replica; by default a whole one, if any", least=0, most=1)
    batch_size: int = setting(64, "Most choices that share a model's forward passes", least=1, most=1024)
    queue: int = setting(256, "Choices that may wait in a replica; past that, requests get 429", least=0, most=65_536)
    memory_gb: float | None = setting(
        None, "Memory for a replica's models and caches; by default its share of half the RAM, or 80% of a GPU", above=0
    )
    timeout_seconds: float = setting(300.0, "A request's deadline, waiting included", above=0, most=86_400)
    stall_seconds: float = setting(60.0, "An engine that is silent for this long is restarted", least=2, most=86_400)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.most_replicas < self.replicas:
            raise UserError(f"serve.max_replicas is {self.max_replicas}, and must be at least serve.replicas.")

    @property
    def most_replicas(self) -> int:
        return self.max_replicas or self.replicas


@dataclass(frozen=True)
class Settings:
    data: DataSettings = field(default_factory=DataSettings)
    model: ModelSettings = field(default_factory=ModelSettings)
    objective: ObjectiveSettings = field(default_factory=ObjectiveSettings)
    train: TrainSettings = field(default_factory=TrainSettings)
    decode: DecodeSettings = field(default_factory=DecodeSettings)
    sweep: SweepSettings = field(default_factory=SweepSettings)
    serve: ServeSettings = field(default_factory=ServeSettings)

    @classmethod
    def sections(cls) -> dict[str, Any]:
        return {spec.name: spec.type for spec in fields(cls)}

    @classmethod
    def from_dict(cls, sections: Mapping[str, Mapping[str, Any]]) -> "Settings":
        return cls(**{name: cls.sections()[name](**values) for name, values in sections.items()})

    def changed(self, values: Mapping[str, Any]) -> "Settings":
        """A copy with `values`, given by dotted key, in place."""
        sections = asdict(self)
        for key, value in values.items():
            section, name = key.split(".")
            sections[section][name] = value
        return self.from_dict(sections)

    def with_budget(self, **budgets: float | None) -> "Settings":
        """A copy that has only these of `TrainSettings.BUDGETS`."""
        return self.changed({f"train.{name}": budgets.get(name) for name in TrainSettings.BUDGETS})

    def scaled(self, share: float) -> "Settings":
        """A copy with `share` of each budget."""
        budgets = {name: whole * share for name in TrainSettings.BUDGETS if (whole := getattr(self.train, name))}
        counts = {name: max(1, round(budgets[name])) for name in budgets.keys() & {"steps", "tokens"}}
        return self.with_budget(**budgets | counts)

    @classmethod
    def needs(cls, key: str) -> dict[str, str]:
        """The choices, by dotted key, under which the setting `key` has an effect."""
        section, name = key.split(".")
        spec = next(spec for spec in fields(cls.sections()[section]) if spec.name == name)
        return {f"{section}.{other}": value for other, value in spec.metadata["needs"].items()}

    def flat(self) -> dict[str, Any]:
        """Every value by its dotted key."""
        return {f"{key}.{name}": value for key, section in asdict(self).items() for name, value in section.items()}
