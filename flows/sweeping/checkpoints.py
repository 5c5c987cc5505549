"""A study's full trainings: its checkpoints, the baseline, their draft heads, and repeats under other seeds."""

from dataclasses import dataclass, replace
from pathlib import Path

from card.data.corpus import Corpus
from card.objectives import OBJECTIVES
from card.settings import TrainSettings
from card.training.schedule import counted_steps
from flows.console import say
from flows.sweeping.spaces import BASELINE
from flows.train import train
from flows.workspace.jobs import Plan
from flows.workspace.registry import Registry
from flows.workspace.runs import Run
from flows.workspace.studies import Checkpoint, Study
from sweeps.trial import Params

REFERENCE = Checkpoint("ar", BASELINE)
Job = tuple[Run, Plan]


def plan_with(plan: Plan, params: Params) -> Plan:
    """A searched budget replaces the study's."""
    own_budget = any(f"train.{name}" in params for name in TrainSettings.BUDGETS)
    settings = plan.settings.with_budget() if own_budget else plan.settings
    return replace(plan, settings=settings.changed(params))


@dataclass(frozen=True)
class Trainings:
    """`plan` has the budget that all share. A checkpoint that is `paced` has its own plan, which is in seconds."""

    study: Study
    plan: Plan
    paced: tuple[Checkpoint, Plan] | None = None

    @classmethod
    def on_equal_tokens(cls, study: Study, plan: Plan, pacer: Checkpoint) -> Trainings:
        """A budget in seconds becomes the tokens that `pacer` gets through in that time."""
        settings, paced = plan.settings, (pacer, plan_with(plan, pacer.params))
        if settings.train.max_seconds is None:
            counts = Corpus(study.workspace.root / plan.corpus).token_counts
            steps = counted_steps(settings.train, settings.model.context, counts["train"]) or 0
            tokens = steps * settings.train.batch_size * settings.model.context
        else:
            trainings = cls(study, plan)
            if not (job := trainings.job(pacer.role, paced[1]))[0].complete:
                say(f"Training {pacer.role} first. Its tokens become every other run's budget.")
            trainings.train([job])
            tokens = job[0].finished_result["tokens"]
        shared = replace(plan, settings=settings.with_budget(tokens=tokens))
        return cls(study, shared, paced if settings.train.max_seconds else None)

    def jobs(self, checkpoint: Checkpoint) -> list[Job]:
        """The model's, and then its draft head's if it gets one."""
        plan = plan_with(self.plan, checkpoint.params)
        model = self.job(checkpoint.role, self.paced[1] if self.paced and checkpoint == self.paced[0] else plan)
        if (
            not (share := plan.settings.sweep.head_share)
            or "exact" not in OBJECTIVES[plan.settings.objective.name].modes
        ):
            return [model]
        base = self.study.workspace.stored_path(model[0].model)
        return [
            model,
            self.job(f"{checkpoint.role}-head", replace(plan, settings=plan.settings.scaled(share), base=base)),
        ]

    def model(self, checkpoint: Checkpoint) -> Path:
        return self.jobs(checkpoint)[-1][0].model

    def repeats(self, checkpoint: Checkpoint) -> list[Job]:
        """One for each further seed. They need no head, which changes speed alone."""
        plan = plan_with(self.plan, checkpoint.params)
        seeds = range(plan.settings.train.seed + 1, plan.settings.train.seed + plan.settings.sweep.seeds)
        return [self.job(f"{checkpoint.role}-seed{seed}", plan_with(plan, {"train.seed": seed})) for seed in seeds]

    def job(self, role: str, plan: Plan) -> Job:
        """The run that already has this role, else one that did the same work, else a new one."""
        workspace, own = self.study.workspace, f"{self.study.name}-{role}"
        # `card clean` takes the same lock, so a run cannot go between being found and being recorded.
        with Registry(workspace).locked():
            kept = self.study.kept
            if role not in kept.runs:
                kept.runs[role] = next((twin.name for twin in Run.twins(workspace, plan)), own)
                self.study.keep(kept)
        run = Run(workspace, kept.runs[role])
        return run, plan if run.name == own else run.plan

    def train(self, jobs: list[Job]) -> None:
        # Another study's finished run is only read, so that both may use it at once.
        borrowed = [run for run, plan in jobs if plan.study != self.study.name and run.complete]
        train([job for job in jobs if job[0] not in borrowed], self.study.provenance.note)
