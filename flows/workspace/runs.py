"""A run: one training of a model or of a draft head."""

from pathlib import Path

from card.training.metrics_log import MetricsLog
from flows.workspace import Workspace
from flows.workspace.jobs import Job


class Run(Job):
    kind = "run"
    free_settings = ("sweep.", "decode.", "train.checkpoint_every", "train.workers")

    @classmethod
    def parent(cls, workspace: Workspace) -> Path:
        return workspace.runs

    @property
    def model(self) -> Path:
        return self.folder / "model"

    @property
    def metrics(self) -> MetricsLog:
        return MetricsLog(self.folder)
