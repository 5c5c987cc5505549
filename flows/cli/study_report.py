"""A study, as `card run`, `sweep` and `show` print it."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from flows.cli.report import Report, printable, table
from flows.export import figures
from flows.reports.recommendation import recipe_note
from flows.workspace.studies import Study
from sweeps import selection
from sweeps.comparison import held_out_difference
from sweeps.trial import Trial

_HEADERS = [
    "",
    "trial",
    "settings",
    "bits/byte",
    "test",
    "change on test (95%)",
    "tokens/s",
    "bytes/s",
    "tokens/forward",
]


def study_report(study: Study, trials: Sequence[Trial]) -> Report:
    states = [trial.state for trial in trials]
    ends = "".join(f", {states.count(state)} {state}" for state in ("pruned", "failed") if state in states)
    if copied := sum(trial.source is not None for trial in trials):
        ends += f", {copied} copied and {len(trials) - copied} new"
    front, baselines = selection.front(trials), selection.comparable_baselines(trials)
    fields: dict[str, Any] = {"study": study.name, "status": study.status, "trials": len(trials)}
    fields |= {"front": [_point(t, front[0]) for t in front], "baselines": [_point(t, t) for t in baselines]}
    unfinished = f" It is {fields['status']}." * (fields["status"] != "finished")
    paragraphs = [f"Study {study.name}: {len(trials)} trials{ends}.{unfinished}"]
    paragraphs += [_front_table(trials, hardware) for hardware in selection.hardware_of(trials)]
    if front and (trained := front[0].decoded.trained):
        paragraphs.append(f"The best trial was trained as {recipe_note(trained)}.")
    if front and baselines:
        gap = held_out_difference(front[0].decoded, baselines[0].decoded)
        fields["gap_to_baseline"] = gap.change
        seeds = min(len(each[0].decoded.tests) for each in (front, baselines))
        paragraphs.append(
            f"Bits/byte of the best trial against the autoregressive baseline's, at equal training tokens: {gap}"
            + ("; `--seeds 3` would tell." if gap.verdict == "unconfirmed" else f" ({max(1, seeds)} seed(s)).")
        )
    return Report(fields, printable("\n\n".join(paragraphs)))


def _front_table(trials: Sequence[Trial], hardware: str) -> str:
    front, timed = selection.front(trials, hardware=hardware), selection.comparable(trials, True, hardware)
    best = (front or timed)[0]
    references = [t for t in timed if (t.baseline or t.decoded.decode["mode"] != "threshold") and t not in front]
    rows = [*(_row(trial, "front", best) for trial in front), *(_row(trial, "", best) for trial in references)]
    caption = (
        f"{hardware}; batch size {best.decoded.timing.batch_size}, temperature 1; "
        "bits/byte on samples of the validation and the test split."
    )
    return f"{table(_HEADERS, rows, 3)}\n{caption}"


def _row(trial: Trial, role: str, best: Trial) -> list[object]:
    found = trial.decoded
    return [
        "baseline" if trial.baseline else role,
        trial.number,
        trial.label + " (loops)" * found.samples.loops,
        f"{found.bits_per_byte:.3f}",
        f"{found.test_bits_per_byte:.3f}" if found.tests else "",
        ""
        if trial == best
        else "equal"
        if found.quality == best.decoded.quality
        else held_out_difference(found, best.decoded),
        *(f"{rate:,.0f}" for rate in (found.tokens_per_second, found.bytes_per_second)),
        f"{found.timing.tokens_per_forward:.2f}",
    ]


def _point(trial: Trial, best: Trial) -> dict[str, Any]:
    difference = held_out_difference(trial.decoded, best.decoded)
    against = {} if trial.baseline else {"against_best": asdict(difference) | {"verdict": difference.verdict}}
    return {"trial": trial.number, "params": trial.settings, **figures(trial), **against}
