"""Promoted models, and the aliases that point at them."""

import hashlib
import shutil
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from card.errors import UserError, nearest
from card.models import config as model_config
from card.models.config import ModelConfig
from card.records import read_record, staged, write_record
from flows.workspace import Workspace, checked_name, is_name
from flows.workspace.locks import locked
from flows.workspace.runs import Run
from flows.workspace.studies import Study

_PATIENCE_SECONDS = 120


@dataclass(frozen=True)
class Promotion:
    """`model` is a folder's name under `results/models`."""

    model: str
    study: str
    trial: int
    corpus_hash: str
    reason: str
    time: str


class Registry:
    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace

    def history(self) -> dict[str, list[Promotion]]:
        """Each alias's promotions; the last is current."""
        if not self.workspace.registry.exists():
            return {}
        aliases = read_record(self.workspace.registry)["aliases"]
        return {alias: [Promotion(**entry) for entry in entries] for alias, entries in aliases.items()}

    def store(self, source: Path, decode: dict[str, Any]) -> Path:
        """An immutable copy of the model in `source` that carries `decode`, named by its content."""
        config = replace(ModelConfig.read(source), decode=decode)
        files = sorted(path for path in source.iterdir() if path.is_file() and path.name != model_config.FILE_NAME)
        digest = hashlib.sha256(repr(config).encode())
        for path in files:
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        folder = self.workspace.models / digest.hexdigest()[:12]
        if not folder.exists():
            with staged(folder) as draft:
                config.write(draft)
                for path in files:
                    shutil.copyfile(path, draft / path.name)
        return folder

    def point(
        self, alias: str, promotion: Promotion, objection: Callable[[Promotion], str | None] = lambda _: None
    ) -> str | None:
        """Move `alias`, unless there is an `objection` to replacing its current model; that is then returned."""
        with locked(self.workspace.models, _PATIENCE_SECONDS):
            history = self.history()
            entries = history.setdefault(checked_name(alias), [])
            if entries and (cause := objection(entries[-1])):
                return cause
            entries.append(promotion)
            aliases = {name: [asdict(entry) for entry in each] for name, each in history.items()}
            write_record(self.workspace.registry, {"aliases": aliases})
        return None

    def resolve(self, model: str) -> Path:
        """The folder that MODEL means: an alias, a run's name, or a path."""
        history = self.history()
        if model in history:
            return self.workspace.models / history[model][-1].model
        if is_name(model) and (run := Run(self.workspace, model)).exists:
            if not run.model.exists():
                raise UserError(
                    f"The run {model} has no model, as it is {run.status}. Let it finish, or start it again."
                )
            return run.model
        if Path(model).is_dir():
            return Path(model).resolve()
        known = [*history, *(run.name for run in Run.all(self.workspace))]
        advice = nearest(model, known) if known and model != "best" else "Make one with `card run`."
        raise UserError(f"{model!r} is not a model folder, nor a run or alias in {self.workspace.root}. {advice}")

    def corpus_of(self, model: str) -> str | None:
        """The folder of the corpus that MODEL was trained or swept on, if this workspace knows it."""
        folder = self.resolve(model)
        promotions = [entry for entries in self.history().values() for entry in entries]
        jobs = [
            *(
                Study(self.workspace, entry.study)
                for entry in promotions
                if self.workspace.models / entry.model == folder
            ),
            *(run for run in Run.all(self.workspace) if run.model == folder),
        ]
        return next((str(self.workspace.root / job.plan.corpus) for job in jobs if job.exists), None)
