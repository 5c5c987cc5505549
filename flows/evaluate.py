"""`card eval`: a model's figures on held-out tokens."""

from dataclasses import dataclass
from typing import Any

from card.data.bulk import Tokens
from card.data.queries import STANDARD, Query
from card.decoding.engine import check_infills
from card.language_model import LanguageModel
from card.metrics import generated, judges
from card.metrics.likelihood import Score
from card.objectives import OBJECTIVES


@dataclass(frozen=True)
class Extras:
    """What is wanted beside the likelihood. Infills fill the first of `queries`, or the middle half."""

    queries: list[Query]
    metrics: list[str]
    samples: int
    last_word: bool
    bertscore_model: str
    mauve_model: str

    def check(self, model: LanguageModel) -> None:
        for metric in self.metrics:
            judges.require(metric)
        if "mauve" in self.metrics:
            judges.require_samples(self.samples, "Raise --samples")
        if self.of_infills:
            check_infills(model.config)

    @property
    def of_infills(self) -> list[str]:
        return [metric for metric in self.metrics if metric != "mauve"]


def figures_of(score: Score) -> dict[str, Any]:
    names = "bits_per_byte", "perplexity", "tokens", "bound"
    return {name: getattr(score, name) for name in names} | {"bytes": int(score.bytes.sum())}


def evaluate(
    model: LanguageModel, tokens: Tokens, decode: dict[str, Any], window: int, extras: Extras
) -> dict[str, Any]:
    extras.check(model)
    settings, engine = model.settings(**decode), model.engine
    answers = [(query.name, model.score_tokens(tokens, None, window, query, **decode)) for query in extras.queries]
    found = figures_of(model.score_tokens(tokens, window=window, **decode))
    found |= {"mode": settings.mode, "precision": engine.kernels.precision, "window": window}
    if answers:
        found["queries"] = [{"query": name, **figures_of(score)} for name, score in answers]
        found["sees_right_side"] = OBJECTIVES[model.config.objective].infills
    if extras.last_word:
        found["accuracy"], found["passages"] = generated.last_word_accuracy(engine, tokens, settings)
    if extras.of_infills:
        query = next(iter(extras.queries), Query.parse(STANDARD[0]))
        pairs = generated.infills(engine, tokens, settings, query, extras.samples, window)
        found["infills"] = len(pairs[0])
        if "bleu" in extras.metrics:
            found["bleu"] = judges.bleu(pairs)
        if "bertscore" in extras.metrics:
            found["bertscore"] = judges.bertscore(pairs, extras.bertscore_model)
    if "mauve" in extras.metrics:
        pairs = generated.continuations(engine, tokens, settings, extras.samples, window)
        found |= {"samples": len(pairs[0]), "mauve": judges.mauve(pairs, extras.mauve_model)}
    return found
