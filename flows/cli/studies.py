"""`card sweep` and `card run`."""

import os
from argparse import Namespace

from card.data.corpus import Corpus
from flows.cli.inputs import inputs
from flows.cli.report import Report, next_command, printable
from flows.cli.study_report import study_report
from flows.console import say
from flows.reports.recommendation import tie_note
from flows.run import bits_per_byte, promote_if_better
from flows.sweeping.launch import SweepRequest, launch
from flows.workspace import Workspace
from flows.workspace.registry import BEST
from flows.workspace.studies import Study
from sweeps.selection import Rule


def sweep(args: Namespace) -> Report:
    source = Study.find(Workspace.at(args.workspace), args.source) if args.source else None
    study, _ = _sweep(args, args.model, source)
    report = study_report(study, study.trials())
    return Report(report.fields, f"{report.text}\n\nNext: {next_command(args, 'promote', study.name)}")


def run(args: Namespace) -> Report:
    study, corpus = _sweep(args, None, None)
    choice = promote_if_better(study, corpus)
    quality = bits_per_byte(choice.model, corpus, "test")
    report, trial = study_report(study, study.trials()), choice.trial
    command = next_command(args, "promote", study.name)
    kept = f"{BEST} stays as it was, because {choice.objection}. To replace it:\n  {command}"
    if choice.objection and args.json:
        say(kept)
    model = str(choice.model) if choice.objection else BEST
    commands = [["generate", model, "--prompt", "The"], ["serve", model], ["dashboard"]]
    paragraphs = [
        report.text,
        f"Chosen: trial {trial.number} ({trial.label}), {Rule()}.{tie_note(choice.ties)}\n"
        f"It needs {quality:.3f} bits/byte for the whole test split. "
        f"{kept if choice.objection else f'It is now {BEST}.'}",
        f"A sample, at temperature 1:\n{printable(trial.decoded.samples.texts[0])}",
        "\n  ".join(["Next:", *(next_command(args, *words) for words in commands)]),
    ]
    fields = {"model": str(choice.model), "bits_per_byte": quality, "promoted": not choice.objection}
    return Report(fields | {"decode": trial.decoded.decode} | report.fields, "\n\n".join(paragraphs))


def _sweep(args: Namespace, model: str | None, source: Study | None) -> tuple[Study, Corpus]:
    named = Study(Workspace.at(args.workspace), args.name) if args.name else None
    like = source or (named if named and named.exists else None)
    workspace, config = inputs(args, like.plan.settings if like else None, kind=Study)
    storage = args.storage or os.environ.get("CARD_OPTUNA_URL")
    request = SweepRequest(
        config, args.text, model, args.space, args.trials, args.name, args.note, source, storage, like
    )
    return launch(workspace, request)
