"""A comparison's tables, as the command and the dashboard both show them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import mean

from card.objectives import OBJECTIVES
from flows.workspace.comparisons import Experiment, Standing
from sweeps import selection
from sweeps.trial import CHECKPOINT, Trial, label


@dataclass(frozen=True)
class Table:
    """The first `names` columns say what a row is, and the rest are figures."""

    title: str
    rows: list[dict[str, str]]
    caption: str
    names: int = 1


def by_contender(experiment: Experiment, trials: Sequence[Trial]) -> dict[str, list[Trial]]:
    """Those that were timed on the latest hardware."""
    timed = selection.comparable(trials)
    return {
        name: [trial for trial in timed if trial.params[CHECKPOINT] == place]
        for place, name in enumerate(experiment.contenders)
    }


def decoder_of(trial: Trial) -> str:
    return label(trial.params | {CHECKPOINT: 0})


def tables(experiment: Experiment, standings: Sequence[Standing], trials: Sequence[Trial]) -> list[Table]:
    timed = by_contender(experiment, trials)
    found = [_overview(experiment, standings, timed)] if standings else []
    if standings and (texts := standings[0].texts):
        rows = [{"text": name} | _across(standings, lambda each: each.texts, name, 3) for name in texts]
        found.append(Table("Other texts", rows, "Bits per byte, on the same windows of each text."))
    if standings and (queries := standings[0].queries):
        rows = [{"query": name} | _across(standings, lambda each: each.queries, name, 1) for name in queries]
        caption = "Perplexity of the unknown tokens, on the same windows of the test split."
        if blind := [each.contender for each in standings if not OBJECTIVES[each.objective].infills]:
            caption += f" Little or none of the text after a gap is seen by: {', '.join(blind)}."
        found.append(Table("Queries", rows, caption))
    if first := next((trial for own in timed.values() for trial in own), None):
        rows = [_decoder(name, trial) for name, own in timed.items() for trial in own]
        caption = (
            f"{first.decoded.timing.hardware}; batch size {first.decoded.timing.batch_size}, temperature 1, the first "
            "seed's models. Bits per byte are each decoder's own exact likelihood, on validation passages. "
            "A model with blocks of its own cuts K to their size."
        )
        found.append(Table("Decoders", rows, caption, names=2))
    return found


def _overview(experiment: Experiment, standings: Sequence[Standing], timed: dict[str, list[Trial]]) -> Table:
    rows, renamed = [], any(each.contender != each.objective for each in standings)
    for each in standings:
        row = {
            "contender": each.contender,
            **({"objective": each.objective} if renamed else {}),
            "weights": f"{each.weights:,}",
            "tokens": f"{mean(each.tokens):,.0f}",
            "training, s": _seeds(each.train_seconds, 1),
            "activations, MB": f"{each.activation_bytes / 1e6:,.1f}",
            "test bits/byte": _seeds(each.bits_per_byte, 3, each.bound),
        }
        lossless = [
            t.decoded.tokens_per_second for t in timed[each.contender] if t.params["decode.mode"] != "threshold"
        ]
        rows.append(row | ({"tokens/s": f"{max(lossless):,.0f}" if lossless else ""} if any(timed.values()) else {}))
    seeds = len(standings[0].tokens)
    notes = [
        f"Means of {seeds} seeds, with their range."
        if seeds > 1
        else "One seed; `--seeds 3` shows how much that matters.",
        *["≤ marks a bound."] * any(each.bound for each in standings),
        *["Tokens/s is the faster of single and exact decoding."] * ("tokens/s" in rows[0]),
    ]
    own_budgets = experiment.equal == "tokens" and max(s.tokens[0] for s in standings) > 1.01 * min(
        s.tokens[0] for s in standings
    )
    title = "On budgets of their own" if own_budgets else f"At equal {experiment.equal}"
    return Table(title, rows, " ".join(notes), names=1 + renamed)


def _across(
    standings: Sequence[Standing], figures: Callable[[Standing], dict[str, list[float]]], name: str, digits: int
) -> dict[str, str]:
    return {each.contender: _seeds(figures(each)[name], digits, each.bound) for each in standings}


def _decoder(contender: str, trial: Trial) -> dict[str, str]:
    found = trial.decoded
    return {
        "contender": contender,
        "decoder": decoder_of(trial) + " (loops)" * found.samples.loops,
        "bits/byte": f"{found.bits_per_byte:.3f}",
        "tokens/s": f"{found.tokens_per_second:,.0f}",
        "tokens/forward": f"{found.timing.tokens_per_forward:.2f}",
    }


def _seeds(values: Sequence[float], digits: int, bound: bool = False) -> str:
    spread = f" ({min(values):,.{digits}f}–{max(values):,.{digits}f})" * (len(values) > 1)
    return f"{'≤' * bound}{mean(values):,.{digits}f}{spread}"
