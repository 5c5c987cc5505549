"""Where a run came from, and what came of it."""

from collections.abc import Mapping, Sequence

from dashboards.records import RunRecord, StudyRecord
from flows.workspace.registry import Promotion
from flows.workspace.runs import Run

_NAMED_TRIALS = 6


def lineage(
    run: Run, runs: Sequence[RunRecord], studies: Sequence[StudyRecord], aliases: Mapping[str, Promotion]
) -> list[tuple[str, str]]:
    """Links of (kind, names), from the corpus version to the aliases. A draft head carries its model's weights on."""
    heads = [each.run.name for each in runs if Run.name_of(each.run.plan.base or "") == run.name]
    numbers = {
        record.study.name: found
        for record in studies
        if (found := sorted(trial.number for name in (run.name, *heads) for trial in record.by_run.get(name, [])))
    }
    trials = [
        f"{study}: {', '.join(map(str, each[:_NAMED_TRIALS]))}"
        + f" and {len(each) - _NAMED_TRIALS:,} more" * (len(each) > _NAMED_TRIALS)
        for study, each in numbers.items()
    ]
    links = {
        "corpus version": run.plan.corpus_label,
        "base model": run.plan.source and (Run.name_of(run.plan.source) or run.plan.source),
        "run": run.name,
        "draft head": ", ".join(heads),
        "trials": "; ".join(trials),
        "alias": ", ".join(alias for alias, entry in aliases.items() if entry.trial in numbers.get(entry.study, [])),
    }
    return [(kind, names) for kind, names in links.items() if names]
