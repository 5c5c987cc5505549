"""`card list` and `card clean`. Neither imports PyTorch or Ray."""

from argparse import Namespace
from typing import Any

import flows.clean
from flows.cli.report import Report, at_most, next_command, table
from flows.workspace import Workspace, corpora
from flows.workspace.comparisons import Comparison
from flows.workspace.registry import Registry
from flows.workspace.runs import Run
from flows.workspace.studies import Study


def clean(args: Namespace) -> Report:
    workspace = Workspace.at(args.workspace)
    removals = flows.clean.clean(workspace, args.dry_run)
    total, paths = sum(each.bytes for each in removals), [workspace.stored_path(each.path) for each in removals]
    summary = (
        f"{'Would free' if args.dry_run else 'Freed'} {total / 1e6:,.1f} MB." if removals else "Nothing to remove."
    )
    return Report({"removed": paths, "bytes": total, "dry_run": args.dry_run}, "\n".join([*paths, summary]))


def list_all(args: Namespace) -> Report:
    workspace = Workspace.at(args.workspace)
    found: dict[str, list[dict[str, Any]]] = {
        "corpora": [
            {"corpus": name, "version": folder.name, "current": folder == corpora.find_corpus(workspace, name)}
            for name in corpora.corpus_names(workspace)
            for folder in corpora.versions(workspace, name)
        ],
        "runs": [
            {"run": run.name, "status": run.status}
            | {key: (run.result or {}).get(key) for key in ("steps", "bits_per_byte", "bound")}
            for run in Run.all(workspace)
            if not run.plan.short
        ],
        "studies": [
            {"study": study.name, "status": study.status, "trials": study.trial_count} for study in Study.all(workspace)
        ],
        "comparisons": [
            {"comparison": each.name, "status": each.status, "contenders": len(each.experiment.contenders)}
            for each in Comparison.all(workspace)
        ],
        "aliases": [
            {"alias": alias, "model": entries[-1].model, "study": entries[-1].study, "trial": entries[-1].trial}
            for alias, entries in Registry(workspace).history().items()
        ],
    }
    tables = [table(_headers(rows[0]), map(_cells, rows)) for rows in found.values() if rows]
    return Report(
        dict(found), "\n\n".join(tables) or f"{workspace.root} is empty. Start with: {next_command(args, 'run')}"
    )


def _headers(row: dict[str, Any]) -> list[str]:
    return ["test bits/byte" if key == "bits_per_byte" else key for key in row if key != "bound"]


def _cells(row: dict[str, Any]) -> list[object]:
    sign, values = at_most(row.get("bound")), (value for key, value in row.items() if key != "bound")
    return [f"{sign}{value:.3f}" if isinstance(value, float) else value for value in values]
