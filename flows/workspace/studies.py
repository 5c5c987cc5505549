"""A study: one sweep's trials."""

import json
import os
from dataclasses import asdict
from pathlib import Path

from card.records import FORMAT
from flows.workspace import Workspace
from flows.workspace.jobs import Job
from sweeps.trial import Trial


class Study(Job):
    kind = "study"
    free_settings = ("sweep.trials", "train.checkpoint_every", "train.workers")

    @classmethod
    def parent(cls, workspace: Workspace) -> Path:
        return workspace.studies

    @property
    def optuna_file(self) -> Path:
        return self.folder / "optuna.log"

    def trials(self) -> list[Trial]:
        return [Trial.from_record(json.loads(line)["trial"]) for line in self._whole_lines().splitlines()]

    def add(self, trial: Trial) -> None:
        with self._table.open("ab") as file:
            file.truncate(len(self._whole_lines()))
            file.write(json.dumps({"format": FORMAT, "trial": asdict(trial)}).encode() + b"\n")
            file.flush()
            os.fsync(file.fileno())

    @property
    def _table(self) -> Path:
        return self.folder / "trials.jsonl"

    def _whole_lines(self) -> bytes:
        """A last line without its end is being written, or was when its writer died."""
        content = self._table.read_bytes() if self._table.exists() else b""
        return content[: content.rfind(b"\n") + 1]
