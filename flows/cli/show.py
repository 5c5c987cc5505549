"""`card show`: one study, comparison, run, alias or corpus in full."""

from argparse import Namespace
from dataclasses import asdict
from pathlib import Path

from card.errors import UserError, nearest
from card.objectives import OBJECTIVES, owner_of
from flows.cli.report import Report, printable, table
from flows.cli.study_report import study_report
from flows.console import say
from flows.export import export, figures
from flows.workspace import Workspace, corpora, is_name
from flows.workspace.comparisons import Comparison
from flows.workspace.registry import Promotion, Registry
from flows.workspace.runs import Run
from flows.workspace.studies import Study
from sweeps.selection import Rule
from sweeps.trial import DECODING, TRAINING, Trial, label_of

_LISTED = 200


def show(args: Namespace) -> Report:
    workspace, name = Workspace.at(args.workspace), args.subject
    if args.budget is not None and args.html is None:
        raise UserError("--budget sets the advice in the --html page. Give --html too.")
    if is_name(name) and (comparison := Comparison(workspace, name)).exists:
        if args.export or args.html is not None:
            raise UserError("--export and --html are for studies. For a comparison, use --json or the dashboard.")
        from flows.cli.comparisons import comparison_report

        return comparison_report(comparison)
    if args.export or args.html is not None or (is_name(name) and Study(workspace, name).exists):
        study = Study.find(workspace, name)
        trials = study.trials()
        for path in args.export:
            export(trials, path)
            say(f"Wrote {path}.")
        if args.html is None:
            return _study(study, trials)
        from flows.reports.page import write_page

        path = Path(args.html or f"{name}.html")
        write_page(study, trials, Rule() if args.budget is None else Rule(args.budget), path)
        return Report(study_report(study, trials).fields | {"html": str(path.resolve())}, f"Wrote {path}.")
    if name in (history := Registry(workspace).history()):
        return _alias(name, history[name])
    if is_name(name) and (run := Run(workspace, name)).exists:
        return _run(run)
    if folder := corpora.find_corpus(workspace, name):
        return _corpus(folder)
    known = [
        *corpora.corpus_names(workspace),
        *history,
        *(job.name for kind in (Study, Comparison, Run) for job in kind.all(workspace) if not job.plan.short),
    ]
    advice = nearest(name, known) or "Try `card run`."
    raise UserError(f"{workspace.root} has no study, comparison, alias, run or corpus {name!r}. {advice}")


def _study(study: Study, trials: list[Trial]) -> Report:
    from sweeps.importance import caveat, importances

    report = study_report(study, trials)
    found = {stage: importances(stage, study.space.of_stage(stage), trials) for stage in (TRAINING, DECODING)}
    listed = table(["trial", "stage", "settings", "state", "bits/byte", "tokens/s"], map(_row, trials[-_LISTED:]), 4)
    paragraphs = [report.text, listed + f"\nThese are the last {_LISTED}; --export has all." * (len(trials) > _LISTED)]
    for stage, goals in found.items():
        if goals:
            keys = list(next(iter(goals.values())))
            rows = [[label_of(key) or key, *(f"{shares.get(key, 0):.0%}" for shares in goals.values())] for key in keys]
            count = sum(t.stage == stage and t.state == "complete" and not t.baseline for t in trials)
            paragraphs.append(f"{table([f'importance in {stage}', *goals], rows, 1)}\n{caveat(count)}".rstrip())
    if not any(found.values()):
        paragraphs.append("Importances need four or more finished trials of a stage that differ in a searched setting.")
    if failed := [[trial.number, trial.label, trial.error] for trial in trials if trial.error]:
        paragraphs.append(table(["failed", "settings", "cause"], failed))
    paragraphs += [f"The study failed: {study.error}"] if study.error else []
    return Report(report.fields | {"importances": found}, printable("\n\n".join(paragraphs)))


def _row(trial: Trial) -> list[object]:
    found, layouts = figures(trial), {"bits_per_byte": ".3f", "tokens_per_second": ",.0f"}
    cells = (format(found[key], layout) if key in found else "" for key, layout in layouts.items())
    return [trial.number, trial.stage, trial.label, trial.state + f", from {trial.source}" * bool(trial.source), *cells]


def _alias(name: str, history: list[Promotion]) -> Report:
    rows = [[entry.time, entry.model, entry.study, entry.trial, entry.reason] for entry in history]
    fields = {"alias": name, "history": [*map(asdict, history)]}
    return Report(fields, table(["time", "model", "study", "trial", "why"], rows))


def _corpus(folder: Path) -> Report:
    label, sources = f"{folder.parent.name}/{folder.name}", corpora.sources_of(folder)
    if sources is None:
        raise UserError(f"The record of what {label} was made from is gone. Restore its .sources.json from git.")
    summary = (
        f"Corpus {label}, made on {sources['created']} from {' '.join(sources['text'])}: "
        f"{sources['files_read']:,} file(s) read, {sources['files_skipped']:,} skipped."
    )
    rows = [[each["path"], each["field"] or "", f"{each['bytes']:,}", each["documents"]] for each in sources["files"]]
    paragraphs = [summary, table(["file", "field", "bytes", "documents"], rows, 2), "\n".join(sources["skipped"])]
    return Report(
        {"corpus": folder.parent.name, "version": folder.name} | sources, printable("\n\n".join(paragraphs).strip())
    )


def _run(run: Run) -> Report:
    result = {key: value for key, value in (run.result or {}).items() if key != "trial"}
    facts = {"run": run.name, "status": run.status, "error": run.error, "corpus": run.plan.corpus, **result}
    facts |= asdict(run.provenance)
    settings = {key: value for key, value in run.plan.settings.flat().items() if not key.startswith("sweep.")}
    objective = settings["objective.name"]
    settings["decode.mode"] = OBJECTIVES[objective].mode_or_default(settings["decode.mode"])
    read = {key: value for key, value in settings.items() if owner_of(key) in (None, objective)}
    rows = [[key, value] for key, value in (facts | read).items() if value not in (None, "")]
    return Report(facts | {"settings": settings}, printable(table(["", ""], rows)))
