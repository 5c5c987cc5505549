"""A study: one sweep's trials, and the runs that it keeps."""

import json
import os
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from card.errors import UserError
from card.records import FORMAT, read_record, write_record
from card.settings import TrainSettings
from flows.workspace import Workspace
from flows.workspace.jobs import Job
from flows.workspace.typed import typed, typed_json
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


@dataclass(frozen=True)
class _Line:
    trial: Trial | None = None
    confirmation: Confirmation | None = None


class Study(Job):
    kind = "study"
    continuing = "give its --name alone"
    free_settings = (
        *(
            f"sweep.{name}"
            for name in ("trials", "training_trials", "checkpoints", "seeds", "trial_gpus", "trial_cpus")
        ),
        *(f"train.{name}" for name in TrainSettings.LOGISTICS),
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

    def trials(self, skipping: Callable[[str], None] | None = None) -> list[Trial]:
        """A damaged line is an error, unless there is `skipping` to tell of it."""
        trials: dict[int, Trial] = {}
        *lines, unended = self._content().split(b"\n")
        for place, text in enumerate(lines, 1):
            try:
                line = typed_json(_Line, text)
                if line.trial:
                    trials[line.trial.number] = line.trial
                elif again := line.confirmation:
                    outcome = replace(trials[again.number].decoded, timing=again.timing, tests=again.tests)
                    trials[again.number] = replace(trials[again.number], outcome=outcome)
                else:
                    raise ValueError
            except ValueError, LookupError:
                cause = f"Line {place} of {self._table} is damaged."
                if skipping is None:
                    raise UserError(f"{cause} Restore it.") from None
                skipping(cause)
        if unended and skipping and self.status != "running":
            skipping(f"The last line of {self._table} is half written.")
        return calibrated(list(trials.values()))

    @property
    def trial_count(self) -> int:
        return self._whole_lines().count(_TRIAL_LINE)

    def add(self, trial: Trial) -> Trial:
        """Store it under the next number."""
        trial = replace(trial, number=self.trial_count)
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
        content = self._content()
        return content[: content.rfind(b"\n") + 1]

    def _content(self) -> bytes:
        return self._table.read_bytes() if self._table.exists() else b""


# Within a JSON string the quotes would be escaped, so this occurs once for each trial.
_TRIAL_LINE = b'"trial": {"number"'
