"""A study: one sweep's trials, and the runs that it keeps."""

import json
import os
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from card.errors import UserError
from card.records import FORMAT, read_record, write_record
from flows.workspace import Workspace
from flows.workspace.jobs import Job
from flows.workspace.typed import typed
from sweeps.selection import calibrated
from sweeps.space import Space
from sweeps.trial import Params, Quality, Timing, Trial


@dataclass(frozen=True)
class Checkpoint:
    """Training settings that were trained in full, and the name under which the study knows their runs."""

    role: str
    params: Params


@dataclass
class Kept:
    """`checkpoints` only grows, since trials refer to them by place. `runs` has a run's name for each role."""

    checkpoints: list[Checkpoint] = field(default_factory=list)
    runs: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Confirmation:
    """A finalist's second timing, which replaces its first, and its test scores."""

    number: int
    timing: Timing
    tests: list[Quality]


class Study(Job):
    kind = "study"
    free_settings = (
        *(
            f"sweep.{name}"
            for name in ("trials", "training_trials", "checkpoints", "seeds", "trial_gpus", "trial_cpus")
        ),
        "train.checkpoint_every",
        "train.workers",
        "serve.",
    )

    @classmethod
    def parent(cls, workspace: Workspace) -> Path:
        return workspace.studies

    @property
    def optuna_file(self) -> Path:
        return self.folder / "optuna.log"

    @property
    def space(self) -> Space:
        return typed(Space, self.plan.space)

    @property
    def kept(self) -> Kept:
        path = self.folder / "kept.json"
        return typed(Kept, read_record(path)) if path.exists() else Kept()

    def keep(self, kept: Kept) -> None:
        write_record(self.folder / "kept.json", asdict(kept))

    def trials(self) -> list[Trial]:
        trials: list[Trial] = []
        try:
            for line in map(json.loads, self._whole_lines().splitlines()):
                if "trial" in line:
                    trials.append(typed(Trial, line["trial"]))
                else:
                    again = typed(Confirmation, line["confirmation"])
                    first = trials[again.number]
                    trials[again.number] = replace(
                        first, outcome=replace(first.decoded, timing=again.timing, tests=again.tests)
                    )
        except (ValueError, LookupError, TypeError):
            raise UserError(f"{self._table} is damaged after trial {len(trials) - 1}. Restore it.") from None
        return calibrated(trials)

    def add(self, trial: Trial) -> Trial:
        """Store it under the next number."""
        trial = replace(trial, number=self._whole_lines().count(_TRIAL_LINE))
        self._append({"trial": asdict(trial)})
        return trial

    def confirm(self, confirmation: Confirmation) -> None:
        self._append({"confirmation": asdict(confirmation)})

    def _append(self, record: dict[str, Any]) -> None:
        with self._table.open("ab") as file:
            file.truncate(len(self._whole_lines()))
            file.write(json.dumps({"format": FORMAT, **record}).encode() + b"\n")
            file.flush()
            os.fsync(file.fileno())

    @property
    def _table(self) -> Path:
        return self.folder / "trials.jsonl"

    def _whole_lines(self) -> bytes:
        """A last line without its end is being written, or was when its writer died."""
        content = self._table.read_bytes() if self._table.exists() else b""
        return content[: content.rfind(b"\n") + 1]


# Within a JSON string the quotes would be escaped, so this occurs once for each trial.
_TRIAL_LINE = b'"trial": {"number"'
