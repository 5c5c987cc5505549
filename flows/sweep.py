"""`card sweep`: short trainings choose the recipe, the winner is trained in full, and its decoding is searched."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from card.data.corpus import Corpus
from card.errors import UserError
from card.models.config import ModelConfig
from card.objectives import OBJECTIVES
from flows import cluster
from flows.config import Config
from flows.console import say
from flows.train import check_training, plan_for, train
from flows.trials import DecodingTrial, TrainingTrial
from flows.workspace import Workspace, checked_name
from flows.workspace.jobs import Plan
from flows.workspace.runs import Run
from flows.workspace.studies import Study
from sweeps import selection
from sweeps.space import Space
from sweeps.trial import DECODING, TRAINING, Trial

if TYPE_CHECKING:
    from sweeps.search import Stage

BASELINE = {"objective.name": "ar"}
# A study's runs are named after it.
_LONGEST_NAME = 80


def check_sweep(config: Config, name: str | None) -> None:
    """Refuse, before anything is written, a sweep that could not start."""
    check_training(config.settings)
    if "threshold" not in OBJECTIVES[config.settings.objective.name].modes:
        raise UserError(
            "A sweep searches CARD's settings, and trains the baseline anyway. For it alone, use `card train`."
        )
    if name and len(checked_name(name)) > _LONGEST_NAME:
        raise UserError(f"A study's name has at most {_LONGEST_NAME} characters. Shorten it.")


def sweep(workspace: Workspace, corpus: Corpus, config: Config, name: str, model: Path | None, note: str) -> Study:
    """Run the study, or what is left of it. With `model`, only its decoding is searched."""
    plan = plan_for(workspace, config.settings, corpus, model)
    with Study(workspace, name).claimed(plan, note) as study, cluster.connected():
        baseline, result = None, {}
        if model is None:
            winner, reference = _train_models(study, plan, config)
            model, baseline = winner[-1].model, reference[-1].model
            result = {"winner": winner[0].name, "baseline": reference[0].name}
        _search_decoding(study, plan, config, model, baseline)
        study.finish(result)
    return study


def _train_models(study: Study, plan: Plan, config: Config) -> tuple[list[Run], list[Run]]:
    """The winner's runs and the baseline's: the model, then its draft head if it gets one."""
    from sweeps.search import Stage

    settings = plan.settings
    say("Training the autoregressive baseline. Its steps become every other run's budget.")
    reference = Run(study.workspace, f"{study.name}-ar")
    train([(reference, replace(plan, settings=settings.changed(BASELINE)))], study.provenance.note)
    steps = reference.finished_result["steps"]

    say("Short trainings choose the recipe, and λ, p and β.")
    short = replace(plan, settings=settings.for_steps(steps * settings.sweep.trial_share))
    space = Space.shipped(TRAINING).pinned(config.given)
    goals = {"bits_per_byte": "min", "parallel_bits_per_byte": "min"}
    evaluate = TrainingTrial(study.workspace, study.name, short)
    best = selection.best_quality(
        _search(Stage(TRAINING, space, evaluate, goals, settings.sweep.training_trials), study)
    )

    say(f"Training the winner in full: {best.label}.")
    winner = Run(study.workspace, f"{study.name}-card")
    full = replace(plan, settings=settings.changed(best.params).for_steps(steps))
    heads = [_head_of(run, plan, steps) for run in (winner, reference) if settings.sweep.head_share]
    train([(winner, full), *heads], study.provenance.note)
    return [winner, *(run for run, _ in heads[:1])], [reference, *(run for run, _ in heads[1:])]


def _head_of(run: Run, plan: Plan, steps: int) -> tuple[Run, Plan]:
    settings = plan.settings.for_steps(steps * plan.settings.sweep.head_share)
    head_plan = replace(plan, settings=settings, base=run.workspace.stored_path(run.model))
    return Run(run.workspace, f"{run.name}-head"), head_plan


def _search_decoding(study: Study, plan: Plan, config: Config, model: Path, baseline: Path | None) -> None:
    from sweeps.search import Stage

    say("Searching the decoding settings. The first trial on a machine also compiles the decoder.")
    space = Space.shipped(DECODING).pinned(config.given)
    modes = OBJECTIVES[ModelConfig.read(model).objective].modes
    if "threshold" not in modes:
        space = replace(
            space, always=tuple(point for point in space.always if point["decode.mode"] in modes), search={}
        )
    baseline_modes = OBJECTIVES[BASELINE["objective.name"]].modes if baseline else ()
    baselines = [BASELINE | {"decode.mode": mode} for mode in baseline_modes]
    evaluate = DecodingTrial(study.workspace, plan, model, baseline, config.given_in("decode"))
    goals = {"bits_per_byte": "min", "bytes_per_second": "max"}
    _search(Stage(DECODING, space, evaluate, goals, plan.settings.sweep.trials, baselines), study)


def _search(stage: "Stage", study: Study) -> list[Trial]:
    from sweeps.search import search

    search(stage, study, cluster.Capacity.of_cluster().for_each(1), study.plan.settings.train.seed, _announce)
    trials = study.trials()
    if not (completed := selection.completed(trials, stage.name)):
        raise UserError(f"Every {stage.name} trial failed. The last: {trials[-1].error}")
    return completed


def _announce(trial: Trial) -> None:
    if (found := trial.outcome) is None:
        figures = f"failed: {trial.error}"
    elif trial.stage == TRAINING:
        figures = f"{found.bits_per_byte:.3f} bits/byte ({found.parallel_bits_per_byte:.3f} at four tokens a pass)"
    else:
        figures = f"{found.bits_per_byte:.3f} bits/byte, {found.tokens_per_second:,.0f} tokens/s"
    say(f"  trial {trial.number:<3} {trial.label:<36} {figures}")
