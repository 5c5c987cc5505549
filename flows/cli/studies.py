"""`card sweep` and `card run`."""

from argparse import Namespace
from typing import Any

import flows.sweep
from card.data.corpus import Corpus
from card.language_model import LanguageModel
from flows.cli.inputs import inputs
from flows.cli.report import Report, next_command, printable, table
from flows.console import say
from flows.prepare import prepare
from flows.promote import BEST
from flows.run import bits_per_byte, promote_if_better
from flows.workspace import fresh_name
from flows.workspace.registry import Registry
from flows.workspace.runs import Run
from flows.workspace.studies import Study
from sweeps import selection
from sweeps.trial import DECODING, Trial


def sweep(args: Namespace) -> Report:
    study, _ = _sweep(args, args.model)
    report = _study_report(study)
    return Report(report.fields, f"{report.text}\n\nNext: {next_command(args, 'promote', study.name)}")


def run(args: Namespace) -> Report:
    study, corpus = _sweep(args, None)
    choice = promote_if_better(study, corpus)
    quality = bits_per_byte(choice.model, corpus, "test")
    report, trial = _study_report(study), choice.trial
    command = next_command(args, "promote", study.name)
    kept = f"{BEST} stays as it was, because {choice.objection}. To replace it:\n  {command}"
    if choice.objection and args.json:
        say(kept)
    model = str(choice.model) if choice.objection else BEST
    commands = [["generate", model, "--prompt", "The"], ["serve", model], ["dashboard"]]
    paragraphs = [
        report.text,
        f"Chosen: trial {trial.number} ({trial.label}), the fastest within {selection.DEFAULT_BUDGET:.0%} of the best "
        f"quality; {quality:.3f} bits/byte on the test split.\n{kept if choice.objection else f'It is now {BEST}.'}",
        f"A sample, at temperature 1:\n{printable(trial.measured.sample)}",
        "\n  ".join(["Next:", *(next_command(args, *words) for words in commands)]),
    ]
    fields = {"model": str(choice.model), "bits_per_byte": quality, "promoted": not choice.objection}
    return Report(fields | {"decode": trial.measured.decode} | report.fields, "\n\n".join(paragraphs))


def _sweep(args: Namespace, model: str | None) -> tuple[Study, Corpus]:
    workspace, config = inputs(args)
    flows.sweep.check_sweep(config, args.name)
    folder = Registry(workspace).resolve(model) if model else None
    if folder:
        LanguageModel(folder, "cpu", compile=False).settings(**config.given_in("decode"))
    corpus = prepare(workspace, args.text, config, 0 if folder else config.settings.model.context)
    name = args.name or fresh_name(workspace.studies, corpus.folder.parent.name)
    say(f"Study {name}, on the corpus {corpus.label}.")
    return flows.sweep.sweep(workspace, corpus, config, name, folder, args.note), corpus


def _study_report(study: Study) -> Report:
    trials = study.trials()
    front, baselines = selection.front(trials), selection.completed(trials, DECODING, baseline=True)
    single = [trial for trial in selection.completed(trials, DECODING) if trial.measured.decode["mode"] == "single"]
    rows = [_row(trial, "front") for trial in front]
    rows += [_row(trial, "reference") for trial in (*single, *baselines) if trial not in front]
    headers = ["", "trial", "settings", "bits/byte", "tokens/s", "bytes/s", "tokens/forward", "speed-up"]
    text = f"Study {study.name}: {len(trials)} trials. Validation split, temperature 1.\n{table(headers, rows, 3)}"
    fields = {
        "study": study.name,
        "trials": len(trials),
        "front": [*map(_point, front)],
        "baselines": [*map(_point, baselines)],
    }
    if names := study.finished_result:
        card, ar = (Run(study.workspace, names[role]).finished_result for role in ("winner", "baseline"))
        gap = fields["gap_to_baseline"] = card["bits_per_byte"] / ar["bits_per_byte"] - 1
        text += (
            f"\n\nAfter {ar['tokens']:,} training tokens each, CARD is {abs(gap):.1%} "
            f"{'worse' if gap > 0 else 'better'} than the autoregressive baseline:\n"
            f"{card['bits_per_byte']:.3f} against {ar['bits_per_byte']:.3f} bits/byte on the "
            f"test split, in {card['train_seconds']:.0f} s against {ar['train_seconds']:.0f} s, with one seed."
        )
    return Report(fields, text)


def _row(trial: Trial, role: str) -> list[object]:
    found = trial.measured
    rates = (f"{rate:,.0f}" for rate in (found.tokens_per_second, found.bytes_per_second))
    return [
        role,
        trial.number,
        trial.label,
        f"{found.bits_per_byte:.3f}",
        *rates,
        f"{found.tokens_per_forward:.2f}",
        f"{found.speedup:.2f}×",
    ]


def _point(trial: Trial) -> dict[str, Any]:
    keys = ("bits_per_byte", "bytes_per_second", "tokens_per_second", "tokens_per_forward", "speedup")
    return {"trial": trial.number, "params": trial.params, **{key: getattr(trial.measured, key) for key in keys}}
