"""`card prepare`."""

from argparse import Namespace

import flows.prepare
from flows.cli.inputs import inputs
from flows.cli.report import Report, next_command


def prepare(args: Namespace) -> Report:
    workspace, config = inputs(args)
    corpus = flows.prepare.prepare(workspace, args.text, config)
    name, counts = corpus.folder.parent.name, corpus.token_counts
    fields = {"corpus": name, "version": corpus.folder.name, "path": str(corpus.folder), "documents": corpus.documents}
    sizes = ", ".join(f"{count:,} {split}" for split, count in counts.items())
    text = f"Corpus {corpus.label}: {corpus.documents:,} document(s); tokens: {sizes}."
    text += f"\nNext: {next_command(args, 'run', corpus.label)}"
    return Report(fields | {f"{split}_tokens": count for split, count in counts.items()}, text)
