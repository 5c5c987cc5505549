"""`card list` and `card promote`. Neither imports PyTorch or Ray."""

from argparse import Namespace
from typing import Any

import flows.promote
from flows.cli.report import Report, next_command, table
from flows.workspace import Workspace, corpora
from flows.workspace.registry import Registry
from flows.workspace.runs import Run
from flows.workspace.studies import Study
from sweeps.selection import DEFAULT_BUDGET


def promote(args: Namespace) -> Report:
    study = Study.find(Workspace.at(args.workspace), args.study)
    choice = flows.promote.promote(study, DEFAULT_BUDGET if args.budget is None else args.budget, args.alias)
    trial, found = choice.trial, choice.trial.measured
    text = (
        f"{args.alias} is now trial {trial.number} ({trial.label}): {found.bits_per_byte:.3f} bits/byte, "
        f"{found.tokens_per_second:,.0f} tokens/s.\nNext: {next_command(args, 'serve', args.alias)}"
    )
    return Report(
        {"model": str(choice.model), "decode": found.decode, "trial": trial.number, "alias": args.alias}, text
    )


def list_all(args: Namespace) -> Report:
    workspace = Workspace.at(args.workspace)
    folders = [corpora.find_corpus(workspace, name) for name in corpora.corpus_names(workspace)]
    found: dict[str, list[dict[str, Any]]] = {
        "corpora": [{"corpus": folder.parent.name, "version": folder.name} for folder in folders if folder],
        "runs": [
            {"run": run.name, "status": run.status}
            | {key: (run.result or {}).get(key) for key in ("steps", "bits_per_byte", "split")}
            for run in Run.all(workspace)
        ],
        "studies": [
            {"study": study.name, "status": study.status, "trials": len(study.trials())}
            for study in Study.all(workspace)
        ],
        "aliases": [
            {"alias": alias, "model": entries[-1].model, "study": entries[-1].study, "trial": entries[-1].trial}
            for alias, entries in Registry(workspace).history().items()
        ],
    }
    tables = [
        table(list(rows[0]), ([_cell(value) for value in row.values()] for row in rows))
        for rows in found.values()
        if rows
    ]
    return Report(
        dict(found), "\n\n".join(tables) or f"{workspace.root} is empty. Start with: {next_command(args, 'run')}"
    )


def _cell(value: object) -> object:
    return f"{value:.3f}" if isinstance(value, float) else value
