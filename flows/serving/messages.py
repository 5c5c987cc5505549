"""What a replica and its engine's process tell each other."""

from dataclasses import dataclass
from pathlib import Path

from card.decoding.request import Note, Request
from card.errors import UserError
from card.models import config
from card.settings import ServeSettings
from flows.serving.errors import ApiError
from flows.workspace import content_hash


@dataclass(frozen=True)
class Source:
    """A model's folder, and the hash of its weights, tokenizer and chat template when it was named."""

    folder: Path
    content: str

    @classmethod
    def of(cls, folder: Path) -> Source:
        patterns = "*.safetensors", "tokenizer.json", "*.jinja"
        return cls(folder, content_hash(sorted(path for each in patterns for path in folder.glob(each))))

    def check(self) -> None:
        if not (self.folder / config.FILE_NAME).exists() or Source.of(self.folder) != self:
            raise UserError("Its files have changed since it was first served. Start the endpoint again.")


@dataclass(frozen=True)
class Setup:
    """The first message. `host_bytes` is the default bound on memory, for models that run on a CPU."""

    settings: ServeSettings
    compile: bool | None
    threads: int
    host_bytes: int
    precision: str | None = None


@dataclass(frozen=True)
class Job:
    """One HTTP request: a `Request` for each choice."""

    number: int
    source: Source
    requests: list[Request]
    streamed: bool


@dataclass(frozen=True)
class Cancel:
    number: int


@dataclass(frozen=True)
class Keep:
    """Any other model is unloaded once it is idle."""

    sources: frozenset[Source]


@dataclass(frozen=True)
class Update:
    """What a choice has gained since its last update. Its first has the `prompt_notes`, if they were asked for."""

    index: int
    text: str
    tokens: int
    forwards: int
    notes: list[Note]
    prompt_notes: list[Note] | None
    finish_reason: str | None


@dataclass(frozen=True)
class Report:
    """Sent at least once a second, unless it says that the engine has `paused` for another command's timing."""

    updates: dict[int, list[Update] | ApiError]
    running: int
    paused: bool = False
