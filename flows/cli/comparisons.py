"""`card compare`, and a comparison as it and `card show` print it."""

from argparse import Namespace
from dataclasses import asdict, replace
from statistics import mean
from typing import Any

from flows.cli.inputs import inputs
from flows.cli.report import Report, next_command, printable, table
from flows.export import figures
from flows.reports.standings import by_contender, tables
from flows.workspace.comparisons import Comparison, Standing


def compare(args: Namespace) -> Report:
    from flows.comparing.experiment_file import among, read_experiment
    from flows.comparing.launch import launch

    experiment, defaults = read_experiment(args.experiment or "objectives")
    if args.objectives is not None:
        experiment = among(experiment, args.objectives.lower().replace(",", " ").split())
    texts, queries = [*dict.fromkeys(args.also_on)], args.query or experiment.queries
    experiment = replace(experiment, equal=args.equal or experiment.equal, texts=texts, queries=queries)
    workspace, config = inputs(args, defaults=defaults, kind=Comparison)
    report = comparison_report(launch(workspace, config, experiment, args.text, args.name, args.note))
    return Report(report.fields, f"{report.text}\n\nNext: {next_command(args, 'dashboard')}")


def comparison_report(comparison: Comparison) -> Report:
    experiment, standings, trials = comparison.experiment, comparison.standings, comparison.trials()
    decoders = [
        {"contender": name, "decode": trial.decoded.decode, **figures(trial)}
        for name, own in by_contender(experiment, trials).items()
        for trial in own
    ]
    fields = {"comparison": comparison.name, "status": comparison.status, "equal": experiment.equal}
    state = f" It is {fields['status']}. {comparison.error or ''}".rstrip() * (not standings)
    paragraphs = [f"Comparison {comparison.name}, on the corpus {comparison.plan.corpus_label}.{state}"]
    for each in tables(experiment, standings, trials):
        cells = table(list(each.rows[0]), (list(row.values()) for row in each.rows), each.names)
        paragraphs.append(f"{each.title}:\n{cells}\n{each.caption}")
    paragraphs += [f"Models: {', '.join(each.run for each in standings)}."] * bool(standings)
    found = {"rows": [*map(_row, standings)], "decoders": decoders}
    return Report(fields | found, printable("\n\n".join(paragraphs)))


def _row(standing: Standing) -> dict[str, Any]:
    """Means over the seeds, whose own figures are in `by_seed`."""
    by_seed = {key: value for key, value in asdict(standing).items() if isinstance(value, list | dict)}
    means = {
        key: {name: mean(each) for name, each in value.items()} if isinstance(value, dict) else mean(value)
        for key, value in by_seed.items()
    }
    return asdict(standing) | means | {"by_seed": by_seed}
