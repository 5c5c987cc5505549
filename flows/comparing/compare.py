"""The stages of a comparison, in order. Each does only what the comparison still lacks."""

import time
from dataclasses import asdict, dataclass, replace

import ray

from card.settings import TrainSettings
from flows import cluster
from flows.comparing.examiner import Examiner
from flows.console import say
from flows.sweeping.checkpoints import Trainings
from flows.sweeping.spaces import front_modes
from flows.sweeping.trials import DecodingTrial
from flows.workspace.comparisons import Comparison
from flows.workspace.jobs import Plan
from flows.workspace.studies import Checkpoint
from sweeps.trial import CHECKPOINT, DECODING, Trial, label


@dataclass(frozen=True)
class Comparing:
    """`plan` is this command's, which may ask for more seeds than the comparison began with."""

    comparison: Comparison
    plan: Plan
    examiner: Examiner

    def run(self) -> None:
        comparison, trainings = self.comparison, self._trainings()
        comparison.keep(replace(comparison.kept, checkpoints=self._contenders))
        seeds = [[trainings.jobs(each)[0], *trainings.repeats(each)] for each in self._contenders]
        heads = [job for each in self._contenders for job in trainings.jobs(each)[1:]]
        # Contenders take turns, so that a machine that slows down does not slow one alone.
        trainings.train([*(job for turn in zip(*seeds, strict=True) for job in turn), *heads])
        resources, _ = cluster.Capacity.of_cluster().for_trials(self.plan.settings.sweep, workers=1)
        self._time_decoders(trainings, resources)
        say("Scoring.")
        with cluster.actor(Examiner, resources, *vars(self.examiner).values()) as examiner:
            standings = [
                ray.get(examiner.standing.remote(each.role, [run for run, _ in jobs]))
                for each, jobs in zip(self._contenders, seeds, strict=True)
            ]
        comparison.finish({"standings": [*map(asdict, standings)]})

    @property
    def _contenders(self) -> list[Checkpoint]:
        return [Checkpoint(*each) for each in self.comparison.experiment.contenders.items()]

    def _trainings(self) -> Trainings:
        experiment, settings = self.comparison.experiment, self.plan.settings
        if not any(each["decode.mode"] == "exact" for each in experiment.decoders):
            settings = settings.changed({"sweep.head_share": 0})
        budgets = {f"train.{name}" for name in TrainSettings.BUDGETS}
        pacer = next((each for each in self._contenders if budgets.isdisjoint(each.params)), None)
        plan = replace(self.plan, settings=settings, space=None, study=self.comparison.name)
        if pacer is None or experiment.equal == "time":
            return Trainings(self.comparison, plan)
        return Trainings.on_equal_tokens(self.comparison, plan, pacer)

    def _time_decoders(self, trainings: Trainings, resources: dict[str, float]) -> None:
        comparison, done = self.comparison, [trial.params for trial in self.comparison.trials()]
        due = [
            (each.role, point)
            for place, each in enumerate(self._contenders)
            for decoder in comparison.experiment.decoders
            if decoder["decode.mode"] in front_modes(each.params["objective.name"])
            and (point := decoder | {CHECKPOINT: place}) not in done
        ]
        if not due:
            return
        say("Timing and scoring each decoder. The first of a kind on a machine is also compiled.")
        models = [trainings.model(each) for each in self._contenders]
        with cluster.actor(DecodingTrial, resources, comparison, self.plan, models, None) as evaluate:
            for name, point in due:
                started, found = time.time(), ray.get(evaluate.__call__.remote(point))
                comparison.add(
                    Trial(0, DECODING, point, outcome=found, seconds=time.time() - started, ended=time.time())
                )
                say(f"  {name:<14} {label(point | {CHECKPOINT: 0}):<32} {found.bits_per_byte:.3f} bits/byte")
