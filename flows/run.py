"""The end of `card run`: promote the study's choice, unless that would make `best` worse."""

from pathlib import Path

from card.data.corpus import Corpus
from card.language_model import LanguageModel
from flows.promote import Choice, promote
from flows.worker import reported_score
from flows.workspace.registry import BEST, Promotion
from flows.workspace.studies import Study
from sweeps.selection import Rule


def bits_per_byte(folder: Path, corpus: Corpus, split: str) -> float:
    """Under the model's own decoding settings."""
    model = LanguageModel(folder, compile=False)
    return reported_score(model, corpus.tokens(split, model.tokenizer)).bits_per_byte


def promote_if_better(study: Study, corpus: Corpus) -> Choice:
    def objection(current: Promotion, candidate: Path) -> str | None:
        if current.corpus_hash != corpus.content_hash:
            return "it comes from another corpus"
        # Studies may have scored different passages, so both models are scored afresh.
        old, new = (
            bits_per_byte(each, corpus, "validation") for each in (study.workspace.models / current.model, candidate)
        )
        return f"it is better on the validation split ({old:.3f} against {new:.3f} bits/byte)" if new > old else None

    return promote(study, Rule(), BEST, objection)
