"""The workspace as the pages read it. Each record is parsed once, and a damaged one is named and skipped."""

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from card.training.metrics_log import Progress
from flows import export
from flows.reports.trade_off import Landscape
from flows.workspace import Workspace
from flows.workspace.comparisons import Comparison, Standing
from flows.workspace.jobs import Job
from flows.workspace.locks import is_locked
from flows.workspace.registry import Promotion, Registry
from flows.workspace.runs import Run
from flows.workspace.studies import Study
from sweeps import selection
from sweeps.importance import importances
from sweeps.trial import DECODING, TRAINING, Decoded, Trial

_UNREADABLE = ValueError, LookupError, TypeError, AttributeError, ArithmeticError, OSError
_CURVE_POINTS = 800
# Only the latest state of each job, shared by all visitors.
_CACHE: dict[Job, tuple[object, Any]] = {}


@dataclass(frozen=True, eq=False)
class StudyRecord:
    study: Study
    status: str
    trials: list[Trial]
    damaged: list[str]
    _landscapes: dict[str | None, Landscape] = field(default_factory=dict)

    @cached_property
    def hardware(self) -> list[str]:
        return selection.hardware_of(self.trials)

    def landscape(self, hardware: str | None = None) -> Landscape:
        hardware = hardware or next(iter(self.hardware), None)
        return self._landscapes.setdefault(hardware, Landscape(self.study.name, self.trials, hardware))

    @cached_property
    def by_number(self) -> dict[int, Trial]:
        return {trial.number: trial for trial in self.trials}

    @cached_property
    def by_run(self) -> dict[str, list[Trial]]:
        """The trials that trained each run, or decoded with its model."""
        found: dict[str, list[Trial]] = defaultdict(list)
        for trial in self.trials:
            if outcome := trial.outcome:
                found[Run.name_of(outcome.model) if isinstance(outcome, Decoded) else outcome.run].append(trial)
        return dict(found)

    @cached_property
    def table(self) -> pd.DataFrame:
        return pd.DataFrame(export.rows(self.trials))

    @cached_property
    def importances(self) -> dict[str, dict[str, dict[str, float]]]:
        return {
            stage: importances(stage, self.study.space.of_stage(stage), self.trials) for stage in (TRAINING, DECODING)
        }


@dataclass(frozen=True, eq=False)
class ComparisonRecord:
    comparison: Comparison
    status: str
    standings: list[Standing]
    trials: list[Trial]
    damaged: list[str]


@dataclass(frozen=True, eq=False)
class RunRecord:
    run: Run
    status: str
    result: dict[str, Any]
    error: str | None
    latest: Progress | None
    damaged: list[str]

    @cached_property
    def curve(self) -> list[Progress]:
        return self.run.metrics.sample(_CURVE_POINTS, self.damaged.append)


def _stamp(job: Job) -> object:
    """Differs whenever a file of the job has changed, or its writer has come or gone."""
    files = []
    with suppress(OSError), os.scandir(job.parent(job.workspace) / job.name) as entries:
        files = sorted((each.name, each.stat().st_mtime_ns, each.stat().st_size) for each in entries)
    return hash((*files, is_locked(job.parent(job.workspace) / job.name)))


def warm(workspace: Workspace) -> None:
    """Read ahead what the first page needs."""
    shelf = Shelf(workspace)
    if record := next(filter(None, map(shelf.study, shelf.study_names)), None):
        _ = record.table, record.landscape().front and (record.landscape().intervals, record.landscape().drawn)


def _read_study(study: Study) -> StudyRecord:
    damaged: list[str] = []
    _ = study.provenance, study.space
    return StudyRecord(study, study.status, study.trials(damaged.append), damaged)


def _read_comparison(comparison: Comparison) -> ComparisonRecord:
    damaged: list[str] = []
    _ = comparison.provenance, comparison.experiment, comparison.error
    trials = comparison.trials(damaged.append)
    return ComparisonRecord(comparison, comparison.status, comparison.standings, trials, damaged)


def _read_run(run: Run) -> RunRecord:
    damaged: list[str] = []
    _ = run.provenance, run.plan
    return RunRecord(run, run.status, run.result or {}, run.error, run.metrics.latest(damaged.append), damaged)


_READERS: dict[type, Any] = {Study: _read_study, Comparison: _read_comparison, Run: _read_run}


class Shelf:
    """One drawing of a page. `seen` is the state of what it read, to tell when that has changed."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self._unreadable: list[str] = []
        self._records: list[StudyRecord | ComparisonRecord | RunRecord] = []
        self._seen: dict[Job | Path, object] = {}

    @property
    def damaged(self) -> list[str]:
        causes = [*self._unreadable, *(cause for record in self._records for cause in record.damaged)]
        return list(dict.fromkeys(cause.replace(f"{self.workspace.root}/", "") for cause in causes))

    @property
    def changed(self) -> bool:
        return any(_state(key) != state for key, state in self._seen.items())

    @cached_property
    def study_names(self) -> list[str]:
        """The latest first."""
        self._watch(self.workspace.studies)
        return [study.name for study in reversed(Study.all(self.workspace))]

    def study(self, name: str) -> StudyRecord | None:
        record: StudyRecord | None = self._record(Study(self.workspace, name))
        return record

    def studies(self) -> list[StudyRecord]:
        return [*filter(None, map(self.study, self.study_names))]

    def comparisons(self) -> list[ComparisonRecord]:
        self._watch(self.workspace.comparisons)
        return [*filter(None, map(self._record, reversed(Comparison.all(self.workspace))))]

    def runs(self) -> list[RunRecord]:
        self._watch(self.workspace.runs)
        return [*filter(None, map(self._record, reversed(Run.all(self.workspace))))]

    @cached_property
    def aliases(self) -> dict[str, Promotion]:
        self._watch(self.workspace.registry)
        with self._skipping(self.workspace.registry):
            return {alias: entries[-1] for alias, entries in Registry(self.workspace).history().items()}
        return {}

    def _watch(self, key: Job | Path) -> object:
        if key not in self._seen:
            self._seen[key] = _state(key)
        return self._seen[key]

    def _record(self, job: Study | Run) -> Any:
        stamp = self._watch(job)
        with self._skipping(job.parent(job.workspace) / job.name):
            if job not in _CACHE or _CACHE[job][0] != stamp:
                _CACHE[job] = stamp, _READERS[type(job)](job)
            self._records.append(record := _CACHE[job][1])
            return record
        return None

    @contextmanager
    def _skipping(self, path: Path) -> Iterator[None]:
        try:
            yield
        except _UNREADABLE as error:
            named = str(path) in str(error)
            self._unreadable.append(str(error) if named else f"{path} is damaged ({type(error).__name__}).")


def _state(key: Job | Path) -> object:
    if isinstance(key, Job):
        return _stamp(key)
    return key.stat().st_mtime_ns if key.exists() else None
