"""What runs and studies share: a folder that is claimed for one plan, and continued only with that plan."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self

from card.errors import UserError, nearest
from card.models.config import Architecture
from card.records import read_record, staged, write_record
from card.settings import Settings
from flows.workspace import Workspace, checked_name, is_name
from flows.workspace.locks import is_locked, locked
from flows.workspace.provenance import Provenance

_STOP = ".stop"


@dataclass(frozen=True)
class Plan:
    """`corpus` and `base` (the model that is adapted or swept) are paths as `Workspace.stored_path` gives them.

    A study or a comparison has a `space`.
    A run that a `study` made may be `short`, and is then pruned if it falls below the `bar`.
    """

    settings: Settings
    corpus: str
    corpus_hash: str
    base: str | None = None
    space: dict[str, Any] | None = None
    study: str | None = None
    short: bool = False
    bar: tuple[float, float] | None = None

    @property
    def source(self) -> str | None:
        """The model whose weights it starts from, if any."""
        return self.base or self.settings.train.init

    @property
    def corpus_label(self) -> str:
        """As `name/version`."""
        return self.corpus.removeprefix("corpora/")

    @property
    def flops_per_token(self) -> int:
        data = self.settings.data
        return Architecture.of(
            self.settings.model, data.vocab_size if data.tokenizer == "bpe" else 256
        ).training_flops_per_token


@dataclass(frozen=True)
class Job:
    kind: ClassVar[str]
    continuing: ClassVar[str] = "repeat its whole command"
    other_space: ClassVar[str] = "it has another space"
    # Keys, or starts of keys, of the settings that may differ when a job is continued.
    free_settings: ClassVar[tuple[str, ...]]

    workspace: Workspace
    name: str

    @classmethod
    def parent(cls, workspace: Workspace) -> Path:
        raise NotImplementedError

    @classmethod
    def all(cls, workspace: Workspace) -> list[Self]:
        """Oldest first."""
        records = cls.parent(workspace).glob(f"[!.]*/{cls.kind}.json")
        return [cls(workspace, path.parent.name) for path in sorted(records, key=lambda path: path.stat().st_mtime)]

    @classmethod
    def find(cls, workspace: Workspace, name: str) -> Self:
        if is_name(name) and (job := cls(workspace, name)).exists:
            return job
        known = [job.name for job in cls.all(workspace)]
        raise UserError(f"{workspace.root} has no {cls.kind} {name!r}. {nearest(name, known) or 'Try `card run`.'}")

    @classmethod
    def interrupted(cls, workspace: Workspace, plan: Plan) -> str | None:
        """The name of the latest job that was cut short while carrying out `plan`."""
        jobs = (job for job in reversed(cls.all(workspace)) if job.status == "interrupted" and not job.plan.study)
        return next((job.name for job in jobs if not job._differences(plan)), None)

    @property
    def folder(self) -> Path:
        return self.parent(self.workspace) / checked_name(self.name)

    @property
    def exists(self) -> bool:
        return self._record_path.exists()

    @cached_property
    def plan(self) -> Plan:
        stored = self._record["plan"]
        return Plan(**stored | {"settings": Settings.from_dict(stored["settings"])})

    @property
    def provenance(self) -> Provenance:
        return Provenance(**self._record["provenance"])

    @property
    def result(self) -> dict[str, Any] | None:
        return self.finished_result if (self.folder / "result.json").exists() else None

    @property
    def finished_result(self) -> dict[str, Any]:
        return read_record(self.folder / "result.json")

    @property
    def error(self) -> str | None:
        path = self.folder / "error.json"
        return read_record(path)["cause"] if path.exists() else None

    @property
    def status(self) -> str:
        if is_locked(self.folder):
            return "running"
        return "finished" if self.result is not None else "failed" if self.error else "interrupted"

    def finish(self, result: dict[str, Any]) -> None:
        write_record(self.folder / "result.json", result)

    def reopen(self) -> None:
        (self.folder / "result.json").unlink(missing_ok=True)

    def fail(self, cause: str) -> None:
        write_record(self.folder / "error.json", {"cause": cause})

    def ask_to_stop(self) -> None:
        (self.folder / _STOP).touch()

    def should_stop(self) -> bool:
        return (self.folder / _STOP).exists()

    @contextmanager
    def claimed(self, plan: Plan, note: str = "", patience: float = 0) -> Iterator[Self]:
        """Create the job, or take it up again if it has this plan, and be its one writer."""
        if not self.folder.exists():
            with staged(self.folder) as draft:
                record = {"plan": asdict(plan), "provenance": asdict(Provenance.current(note))}
                write_record(draft / self._record_path.name, record)
        elif not self.exists:
            raise UserError(f"{self.folder} exists and is not a {self.kind} of cardlab's. Use another name.")
        with locked(self.folder, patience):
            self.require_same(plan)
            for name in "error.json", _STOP:
                (self.folder / name).unlink(missing_ok=True)
            yield self

    def require_same(self, plan: Plan) -> None:
        if differences := self._differences(plan):
            shown = "; ".join([*differences[:3], *["…"] * (len(differences) > 3)])
            own_data = f", with {self.plan.corpus_label} as its TEXT" * (self.plan.corpus != plan.corpus)
            raise UserError(
                f"The {self.kind} {self.name} exists with other settings or data: {shown}. "
                f"To continue it, {self.continuing}{own_data}; otherwise use another name."
            )

    def _replan(self, plan: Plan) -> None:
        write_record(self._record_path, self._record | {"plan": asdict(plan)})
        del self.__dict__["_record"], self.__dict__["plan"]

    def _differences(self, plan: Plan) -> list[str]:
        old, new = ({"corpus": each.corpus, "model": each.base, **each.settings.flat()} for each in (self.plan, plan))
        changed = [key for key in new if old[key] != new[key] and not key.startswith(self.free_settings)]
        space = [self.other_space] * (self.plan.space != plan.space)
        return [*(f"{key} was {old[key]}, now {new[key]}" for key in changed), *space]

    @property
    def _record_path(self) -> Path:
        return self.folder / f"{self.kind}.json"

    @cached_property
    def _record(self) -> dict[str, Any]:
        return read_record(self._record_path)
