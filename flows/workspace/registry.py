"""Promoted models, and the aliases that point at them."""

import hashlib
import shutil
from contextlib import AbstractContextManager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from card.errors import UserError, nearest
from card.models import config as model_config
from card.models.config import ModelConfig
from card.pretrained.locate import is_converted, is_hub_name, model_folder
from card.records import read_record, record_text, staged, write_record
from flows.workspace import Workspace, checked_name, content_hash, is_name
from flows.workspace.locks import locked
from flows.workspace.provenance import now
from flows.workspace.runs import Run
from flows.workspace.studies import Study

BEST = "best"
# `card run` scores two models while it holds the lock.
_PATIENCE_SECONDS = 3600


@dataclass(frozen=True)
class Promotion:
    """`model` is a folder's name under `results/models`."""

    model: str
    study: str
    trial: int
    corpus_hash: str
    reason: str
    time: str
    rollback: bool = False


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
        folder = self.workspace.models / _content_name(source, record_text(asdict(config)).encode())
        if not folder.exists():
            with staged(folder) as draft:
                _copy_model(source, config, draft)
        elif not self.is_stored(folder):
            # The earlier copy has been damaged.
            _copy_model(source, config, folder)
        return folder

    @staticmethod
    def is_stored(folder: Path) -> bool:
        """Whether `store` made it. A folder that someone else put among the models is not ours to remove."""
        with suppress(OSError):
            return folder.name == _content_name(folder, (folder / model_config.FILE_NAME).read_bytes())
        return False

    def locked(self) -> AbstractContextManager[None]:
        """Needed for changing an alias, and for anything that `card clean` must not come between."""
        return locked(self.workspace.models, _PATIENCE_SECONDS)

    def current(self, alias: str) -> Promotion | None:
        return next(reversed(self.history().get(alias, [])), None)

    def promoted_from(self, study: str) -> dict[str, int]:
        """The trial of each alias that now points into `study`."""
        return {alias: entries[-1].trial for alias, entries in self.history().items() if entries[-1].study == study}

    def point(self, alias: str, promotion: Promotion) -> None:
        history = self.history()
        history.setdefault(checked_name(alias), []).append(promotion)
        aliases = {name: [asdict(entry) for entry in each] for name, each in history.items()}
        write_record(self.workspace.registry, {"aliases": aliases})

    def roll_back(self, alias: str) -> Promotion:
        """Undo the latest change of model that still stands. The history keeps both."""
        if self.current(alias) is None:
            raise UserError(f"{self.workspace.root} has no alias {alias!r}. `card list` names them.")
        with self.locked():
            standing: list[Promotion] = []
            for entry in self.history()[alias]:
                if entry.rollback:
                    standing.pop()
                elif not standing or standing[-1].model != entry.model:
                    standing.append(entry)
            if len(standing) < 2:
                raise UserError(f"{alias} has no earlier model to go back to. `card show {alias}` lists its history.")
            self.point(alias, restored := replace(standing[-2], reason="rolled back", time=now(), rollback=True))
        return restored

    def resolve(self, model: str) -> Path:
        """The folder that MODEL means: an alias, a run's name, a path, or a Hugging Face name."""
        history = self.history()
        if model in history:
            return self.workspace.models / history[model][-1].model
        if is_name(model) and (run := Run(self.workspace, model)).exists:
            if not run.model.exists():
                cause = (
                    "a study's short training" if run.plan.short else f"{run.status}. Let it finish, or start it again"
                )
                raise UserError(f"The run {model} has no model, as it is {cause}.")
            return run.model
        if Path(model).exists() or is_hub_name(model):
            return model_folder(model)
        if is_name(model) and Study(self.workspace, model).exists:
            raise UserError(
                f"{model} is a study, not a model. `card promote {model}` makes its choice the model {BEST}."
            )
        known = [*history, *(run.name for run in Run.all(self.workspace) if run.model.exists())]
        advice = nearest(model, known) if known and model != BEST else "Make one with `card run`."
        raise UserError(
            f"{model!r} is not a model folder or a Hugging Face owner/model, "
            f"nor a run or alias in {self.workspace.root}. {advice}"
        )

    def kept(self, model: str) -> Path:
        """As `resolve`, for a job. A pretrained model is stored in the workspace, where every node finds it later."""
        if not is_converted(folder := self.resolve(model)):
            return folder
        with self.locked():
            return self.store(folder, ModelConfig.read(folder).decode)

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


def _copy_model(source: Path, config: ModelConfig, folder: Path) -> None:
    config.write(folder)
    for path in _files_beside_config(source):
        with staged(folder / path.name) as draft:
            shutil.copyfile(path, draft)


def _files_beside_config(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.is_file() and path.name != model_config.FILE_NAME)


def _content_name(folder: Path, config: bytes) -> str:
    return hashlib.sha256(config + content_hash(_files_beside_config(folder)).encode()).hexdigest()[:12]
