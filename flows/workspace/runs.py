"""A run: one training of a model or of a draft head."""

import hashlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path
from typing import Self

from card.settings import TrainSettings
from card.training.checkpoints import Checkpoints
from card.training.metrics_log import MetricsLog
from flows.workspace import Workspace, content_hash
from flows.workspace.jobs import Job, Plan
from flows.workspace.locks import is_locked, locked
from flows.workspace.provenance import training_code_hash

_TRAINING, _PATIENCE_SECONDS = ".training", 120


class Run(Job):
    kind = "run"
    free_settings = ("sweep.", "decode.", "serve.", *(f"train.{name}" for name in TrainSettings.LOGISTICS))

    @classmethod
    def parent(cls, workspace: Workspace) -> Path:
        return workspace.runs

    @classmethod
    def twins(cls, workspace: Workspace, plan: Plan) -> Iterator[Run]:
        """The complete runs that did what `plan` would, oldest first."""
        if plan.source is None or (workspace.root / plan.source).exists():
            wanted = _fingerprint(workspace, plan)
            for run in cls.all(workspace):
                if (run.result or {}).get("fingerprint") == wanted and run.complete:
                    yield run

    @staticmethod
    def name_of(model: str) -> str:
        """The run whose model has this stored path; empty if it is no run's."""
        return model.removeprefix("results/runs/").removesuffix("/model") if model.startswith("results/runs/") else ""

    @contextmanager
    def claimed(self, plan: Plan, note: str = "", patience: float = 0) -> Iterator[Self]:
        """What is left of it is carried out with this plan's workers, storage and the like."""
        with super().claimed(plan, note, patience):
            if not self.complete and plan.settings.train != self.plan.settings.train:
                self._replan(replace(self.plan, settings=replace(self.plan.settings, train=plan.settings.train)))
            yield self

    @property
    def model(self) -> Path:
        return self.folder / "model"

    @property
    def checkpoints(self) -> Checkpoints:
        return Checkpoints(self.folder)

    def training(self) -> AbstractContextManager[None]:
        """Held by the process that writes the run's files. One whose command was killed may take a while to go."""
        return locked(self.folder / _TRAINING, _PATIENCE_SECONDS)

    @property
    def is_training(self) -> bool:
        return is_locked(self.folder / _TRAINING)

    @property
    def metrics(self) -> MetricsLog:
        return MetricsLog(self.folder)

    @property
    def complete(self) -> bool:
        """Finished, and not since cleaned away. A short training never has a model."""
        return self.result is not None and (self.model.exists() or self.plan.short)

    @property
    def status(self) -> str:
        if (status := super().status) != "finished":
            return status
        if self.plan.short:
            return status if self.finished_result["trial"]["final"] else "pruned"
        return status if self.complete else "cleaned"

    @property
    def fingerprint(self) -> str:
        return _fingerprint(self.workspace, self.plan)


def _fingerprint(workspace: Workspace, plan: Plan) -> str:
    """Of the settings and seed, the data, the initial weights, and the code that trains and scores."""
    settings = plan.settings
    parts = [
        *map(asdict, (settings.data, settings.model, settings.objective)),
        {name: value for name, value in asdict(settings.train).items() if name not in TrainSettings.LOGISTICS},
        plan.short and settings.sweep.scored_tokens,
        # A corpus's folder is named by the hash of its files.
        Path(plan.corpus).name,
        plan.source and content_hash(sorted((workspace.root / plan.source).glob("*.safetensors"))),
        training_code_hash(),
        version("torch"),
    ]
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]
