"""The stages of a study, in order. Each does only what the study still lacks."""

import hashlib
import time
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from optuna.storages import BaseStorage

from card.errors import UserError
from card.objectives import OBJECTIVES
from flows import cluster
from flows.console import say
from flows.stopping import checkpointing_first
from flows.sweeping import inheritance
from flows.sweeping.checkpoints import REFERENCE, Trainings
from flows.sweeping.confirmation import confirm
from flows.sweeping.spaces import BASELINE, PAPER, has_recipes, most_workers
from flows.sweeping.trials import DecodingTrial, ShortTraining
from flows.workspace.jobs import Plan
from flows.workspace.runs import Run
from flows.workspace.studies import Checkpoint, Study
from sweeps import selection
from sweeps.optuna_records import new_study
from sweeps.search import Stage, search
from sweeps.short_trainings import worth_training
from sweeps.space import Dimension, Space
from sweeps.trial import CHECKPOINT, DECODING, FULL, TRAINING, Decoded, Trial, label

_CHECKPOINTS_OF_MANY_SIZES = 3


@dataclass(frozen=True)
class Sweep:
    """`plan` is this command's, which may ask for more trials or seeds than the study began with."""

    study: Study
    plan: Plan
    storage: BaseStorage
    source: Study | None

    def run(self) -> None:
        if self.plan.base is None:
            self._choose_checkpoints()
        models = self._models()
        say("Searching the decoding settings. The first trial on a machine may also compile the decoder.")
        baseline = None
        if self.plan.base is None:
            # The baseline is no candidate, so unless it set the budget it waits until the front is known.
            if not all(run.complete for run, _ in self._trainings.jobs(REFERENCE)):
                self._search_decoding(DecodingTrial(self.study, self.plan, models, None))
                say("Training the autoregressive baseline on the same budget.")
            self._trainings.train(self._trainings.jobs(REFERENCE))
            baseline = self._trainings.model(REFERENCE)
        evaluate = DecodingTrial(self.study, self.plan, models, baseline)
        self._search_decoding(evaluate)
        self._confirm(evaluate)
        self.study.finish({})

    @cached_property
    def _trainings(self) -> Trainings:
        return Trainings.on_equal_tokens(self.study, replace(self.plan, space=None, study=self.study.name), REFERENCE)

    def _choose_checkpoints(self) -> None:
        trainings, space, objective = self._trainings, self._space(TRAINING), self.plan.settings.objective.name
        if not space.search and not space.always:
            self._keep([Checkpoint(objective, {})])
            return
        say("Short trainings choose among the training settings.")
        baselines = [BASELINE, *[PAPER] * (has_recipes(objective) and PAPER not in space.always)]
        if self.source:
            inheritance.inherit_trainings(self.study, self.plan, self.source, space, baselines)
        settings, capacity = self.plan.settings, cluster.Capacity.of_cluster()
        workers = most_workers(space, settings)
        evaluate = ShortTraining(self.study, trainings.plan, [*space.always, *baselines], nested=workers > 1)
        resources, at_once = capacity.for_trials(settings.sweep, workers)
        stage = Stage(TRAINING, space, evaluate, settings.sweep.training_trials, resources, baselines, at_once)
        with checkpointing_first(self._own_runs):
            self._search(stage)

        sizes_vary = any(
            key.startswith(("model.", "data.")) for point in (space.search, *space.always) for key in point
        )
        most = settings.sweep.checkpoints or (_CHECKPOINTS_OF_MANY_SIZES if sizes_vary else 1)
        while True:
            if not (chosen := worth_training(trials := self.study.trials(), most, bool(settings.sweep.checkpoints))):
                causes = [trial.error for trial in trials if trial.error] or ["all were pruned"]
                raise UserError(f"No short training can be trained in full. The last cause: {causes[-1]}")
            if self._keep([Checkpoint(f"{objective}-{trial.number}", trial.params) for trial in chosen]):
                return

    def _own_runs(self) -> list[Run]:
        return [run for run in Run.all(self.study.workspace) if run.plan.study == self.study.name]

    def _keep(self, wanted: list[Checkpoint]) -> bool:
        """Train these, and any kept earlier. False if one failed; that is recorded, so that another takes its place."""
        trainings, earlier = self._trainings, self.study.kept.checkpoints
        fresh = [each for each in wanted if each not in earlier]
        jobs = [job for each in (*earlier, *fresh) for job in trainings.jobs(each)]
        if self.plan.settings.train.max_seconds is not None:
            jobs += trainings.jobs(REFERENCE)
        if fresh:
            say(f"Training in full: {'; '.join(label(each.params) for each in fresh)}.")
        try:
            trainings.train(jobs)
        except UserError as error:
            failed = [each for each in fresh if each.params and any(run.error for run, _ in trainings.jobs(each))]
            if not failed:
                raise
            _announce(self.study.add(Trial(0, FULL, failed[0].params, error=str(error), ended=time.time())))
            return False
        self.study.keep(replace(self.study.kept, checkpoints=[*earlier, *fresh]))
        return True

    def _models(self) -> list[Path]:
        if self.plan.base:
            return [self.study.workspace.root / self.plan.base]
        return [self._trainings.model(each) for each in self.study.kept.checkpoints]

    def _search_decoding(self, evaluate: DecodingTrial) -> None:
        space, sweep, others = self._space(DECODING), self.plan.settings.sweep, range(1, len(evaluate.models))
        if self.source:
            inheritance.inherit_decodings(self.study, self.source, space, evaluate.models, evaluate.settings_of)
        first = space.always[: sweep.trials]
        always = [*first, *(point | {CHECKPOINT: place} for place in others for point in first)]
        checkpoint = {CHECKPOINT: Dimension(range=[0, len(others)], step=1)} if others and space.search else {}
        modes = OBJECTIVES[BASELINE["objective.name"]].modes if evaluate.baseline else ()
        resources, _ = cluster.Capacity.of_cluster().for_trials(sweep, workers=1)
        trials, baselines = sweep.trials + len(always) - len(first), [BASELINE | {"decode.mode": m} for m in modes]
        self._search(Stage(DECODING, Space(space.search | checkpoint, always), evaluate, trials, resources, baselines))
        if not selection.decoded(done := self.study.trials()):
            raise UserError(f"Every decoding trial failed. The last: {done[-1].error}")

    def _confirm(self, evaluate: DecodingTrial) -> None:
        workspace, repeats = self.study.workspace, {}
        if self.plan.base is None and (seeds := self.plan.settings.sweep.seeds) > 1:
            say(f"Repeating the finalists' trainings under {seeds - 1} more seed(s).")
            trainings, finalists = self._trainings, selection.finalists(self.study.trials())
            used = {workspace.root / trial.decoded.model for trial in finalists}
            checkpoints = {trainings.model(each): each for each in (*self.study.kept.checkpoints, REFERENCE)}
            repeats = {model: trainings.repeats(each) for model, each in checkpoints.items() if model in used}
            trainings.train([job for jobs in repeats.values() for job in jobs])

        def seeds_of(trial: Trial) -> list[Path]:
            model = workspace.root / trial.decoded.model
            return [model, *(run.model for run, _ in repeats.get(model, []))]

        say("Timing the finalists again, and scoring them on the test split.")
        confirm(
            self.study, evaluate, seeds_of, cluster.Capacity.of_cluster().for_trials(self.plan.settings.sweep, 1)[0]
        )

    def _space(self, stage: str) -> Space:
        space = self.study.space
        # A point with no settings, which is the study's own, belongs to the training stage.
        return space.of_stage(stage).led_by(*[{}] * (stage == TRAINING and {} in space.always))

    def _search(self, stage: Stage) -> None:
        # A database may hold studies of the same name from several workspaces.
        tag = hashlib.sha256(repr(self.study.provenance).encode()).hexdigest()[:6]
        mirror = new_study(stage.name, self.storage, f"{self.study.name}/{stage.name}/{tag}")
        search(stage, self.study, mirror, self.plan.settings.train.seed, _announce)


def _announce(trial: Trial) -> None:
    if trial.state != "complete":
        figures = f"failed: {trial.error}" if trial.error else "pruned: poor at one token a pass and at four"
    elif isinstance(found := trial.outcome, Decoded):
        figures = f"{found.bits_per_byte:.3f} bits/byte, {found.timing.speedup:.2f}× the reference's tokens/s"
    else:
        parallel = f" ({each.bits_per_byte:.3f} at four tokens a pass)" if (each := trial.final.parallel) else ""
        figures = f"{trial.final.single.bits_per_byte:.3f} bits/byte{parallel}"
    say(f"  trial {trial.number:<3} {trial.label:<36} {figures}")
