"""What to tell someone who has a quality budget. The choice is `card promote`'s own."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from flows.workspace.studies import Study
from sweeps import selection
from sweeps.comparison import Difference, held_out_difference, speed_difference
from sweeps.selection import Rule
from sweeps.trial import Params, Trial, label

_NAMED_TIES = 3
_VERDICTS = {
    "real": "beyond noise",
    "tie": "within noise",
    "unconfirmed": "unconfirmed, as each side was trained once",
    "too few passages to tell": "on too little text to tell from noise",
}


@dataclass(frozen=True)
class Recommendation:
    """The baseline wins if it leads beyond noise on one count, and trails on neither or `--any-objective` takes it."""

    trial: Trial
    sentence: str
    ties: list[Trial]
    baseline_wins: bool
    baseline_note: str


def recommend(trials: Sequence[Trial], rule: Rule) -> Recommendation:
    chosen, tried = rule.choose(trials), selection.comparable(trials)
    best = min(tried, key=lambda trial: trial.decoded.bits_per_byte)
    one_token = one_token_trials(trials)
    plain = min(one_token, key=lambda trial: trial.decoded.bits_per_byte, default=best)
    reference = "one token a pass" if one_token else f"trial {best.number}"
    gain = f"{_speed(chosen, plain, reference)}, {_cost(chosen, plain)}"
    sentence = (
        f"Within {100 * rule.budget:g}% of the best quality, choose trial {chosen.number} ({chosen.label}): "
        f"{'nothing faster keeps within the budget' if chosen is plain else gain}."
    )
    return Recommendation(chosen, sentence, rule.ties(trials), *_against_baseline(trials, rule, chosen))


def one_token_trials(trials: Sequence[Trial]) -> list[Trial]:
    return [trial for trial in selection.comparable(trials) if trial.decoded.decode["mode"] == "single"]


def _against_baseline(trials: Sequence[Trial], rule: Rule, chosen: Trial) -> tuple[bool, str]:
    baselines = selection.comparable_baselines(trials)
    if not baselines:
        return False, ""
    first = next(iter(replace(rule, any_objective=True).candidates(trials)), chosen)
    rival = first if first.baseline else max(baselines, key=lambda trial: trial.decoded.bytes_per_second)
    faster = _sign(speed_difference(rival.decoded, chosen.decoded))
    better = -_sign(quality := held_out_difference(rival.decoded, chosen.decoded))
    wins = max(faster, better) > 0 and (first.baseline or min(faster, better) == 0)
    victory = "wins" if faster > 0 or quality.confirmed else "may win"
    outcome = victory if wins else "ties" if faster == better == 0 else "is not chosen"
    return wins, (
        f"The autoregressive baseline, an ordinary language model, {outcome}: trial {rival.number} ({rival.label}) has "
        f"{_speed(rival, chosen, f'trial {chosen.number}')}, {_cost(rival, chosen)}."
    )


def tie_note(ties: Sequence[Trial]) -> str:
    more = f" and {len(ties) - _NAMED_TIES} more" * (len(ties) > _NAMED_TIES)
    named = ", ".join(f"trial {trial.number} ({trial.label})" for trial in ties[:_NAMED_TIES])
    return f" It is tied with {named}{more}." if ties else ""


def recipe_note(trained: Params) -> str:
    plain = trained.get("objective.recipe") == "branch"
    return label(trained) + ", our recipe, which has no λ, p or β" * plain


def conditions(study: Study, trial: Trial) -> str:
    timing = trial.decoded.timing
    trained = f" Trained as {recipe_note(trial.decoded.trained)}." if trial.decoded.trained else ""
    return (
        f"Quality on a sample of the validation split of {study.plan.corpus_label}. "
        f"Speed at batch size {timing.batch_size} and temperature 1, on {timing.hardware}.{trained}"
    )


def is_provisional(study: Study, front: Sequence[Trial]) -> bool:
    """Until a study ends, its front has been timed only once, and not scored on the test split."""
    return study.status != "finished" or not all(trial.decoded.tests for trial in front)


def _speed(own: Trial, other: Trial, name: str) -> str:
    difference = speed_difference(own.decoded, other.decoded)
    return f"{1 + difference.change:.2f}× the bytes/s of {name} ({_verdict(difference)})"


def _cost(own: Trial, other: Trial) -> str:
    if own.decoded.quality == other.decoded.quality:
        return "at no cost in quality"
    difference = held_out_difference(own.decoded, other.decoded)
    split = "test" if own.decoded.tests and other.decoded.tests else "validation"
    return (
        f"for {abs(difference.change):.1%} {'more' if difference.change > 0 else 'fewer'} bits per byte "
        f"on the {split} split ({_verdict(difference)})"
    )


def _sign(difference: Difference) -> int:
    """0 if it cannot be told from noise."""
    return 0 if difference.tie or not difference.enough_text else 1 if difference.change > 0 else -1


def _verdict(difference: Difference) -> str:
    return _VERDICTS[difference.verdict]
