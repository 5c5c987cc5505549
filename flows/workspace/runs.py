"""A run: one training of a model or of a draft head."""

import hashlib
from collections.abc import Iterator
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path

from card.training import CHECKPOINT_FILE
from card.training.metrics_log import MetricsLog
from flows.workspace import Workspace, content_hash
from flows.workspace.jobs import Job, Plan
from flows.workspace.provenance import training_code_hash


class Run(Job):
    kind = "run"
    free_settings = ("sweep.", "decode.", "serve.", "train.checkpoint_every", "train.workers")

    @classmethod
    def parent(cls, workspace: Workspace) -> Path:
        return workspace.runs

    @classmethod
    def twins(cls, workspace: Workspace, plan: Plan) -> Iterator["Run"]:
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

    @property
    def model(self) -> Path:
        return self.folder / "model"

    @property
    def checkpoint(self) -> Path:
        return self.folder / CHECKPOINT_FILE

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
        asdict(replace(settings.train, checkpoint_every=None, workers=None)),
        plan.short and settings.sweep.scored_tokens,
        # A corpus's folder is named by the hash of its text and tokenizer.
        Path(plan.corpus).name,
        plan.source and content_hash(sorted((workspace.root / plan.source).glob("*.safetensors"))),
        training_code_hash(),
        version("torch"),
    ]
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]
