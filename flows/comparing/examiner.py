"""A contender's figures, worked out on a trial's node."""

from dataclasses import dataclass

from card import hardware
from card.data.bulk import Tokens
from card.data.corpus import Corpus
from card.data.queries import Query
from card.language_model import LanguageModel
from card.objectives import OBJECTIVES
from card.training.memory import activation_bytes
from flows.workspace.comparisons import Standing
from flows.workspace.runs import Run


@dataclass(frozen=True)
class Examiner:
    """`texts` has other texts' tokens. About `most_tokens` of each are scored, and of the test split for each query."""

    texts: dict[str, Tokens]
    queries: list[Query]
    most_tokens: int

    def standing(self, contender: str, runs: list[Run]) -> Standing:
        """`runs` has one for each seed."""
        first, results = runs[0], [run.finished_result for run in runs]
        settings, test = first.plan.settings, Corpus(first.workspace.root / first.plan.corpus).tokens("test")
        mode = OBJECTIVES[settings.objective.name].modes[0]
        texts: dict[str, list[float]] = {name: [] for name in self.texts}
        queries: dict[str, list[float]] = {query.name: [] for query in self.queries}
        for run in runs:
            model = LanguageModel(run.model, compile=False, precision="auto")
            for name, tokens in self.texts.items():
                texts[name].append(model.score_tokens(tokens, self.most_tokens, mode=mode).bits_per_byte)
            for query in self.queries:
                queries[query.name].append(
                    model.score_tokens(test, self.most_tokens, None, query, mode=mode).perplexity
                )
        shape = model.config.architecture
        return Standing(
            contender=contender,
            objective=settings.objective.name,
            run=first.name,
            weights=shape.weights,
            activation_bytes=activation_bytes(settings, shape, hardware.default_device()),
            bound=results[0]["bound"],
            texts=texts,
            queries=queries,
            **{key: [each[key] for each in results] for key in ("tokens", "train_seconds", "bits_per_byte")},
        )
