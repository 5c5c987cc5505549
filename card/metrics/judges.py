"""BLEU-4, BERTScore and MAUVE, from their usual libraries. Those are the optional extra `metrics`."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

import torch

from card.errors import UserError, first_line, nearest
from card.metrics.generated import Pairs

_LIBRARIES = {"bleu": "sacrebleu", "bertscore": "bert_score", "mauve": "mauve"}
_FEWEST_SAMPLES = 10


def require(metric: str) -> None:
    if metric not in _LIBRARIES:
        raise UserError(f"There is no metric {metric!r}. {nearest(metric, _LIBRARIES)}")
    if find_spec(_LIBRARIES[metric]) is None:
        raise UserError(
            f"{metric} needs a library that is not installed. In cardlab's clone, run: pip install '.[metrics]'"
        )


def require_samples(count: int, fix: str) -> None:
    if count < _FEWEST_SAMPLES:
        raise UserError(f"MAUVE needs {_FEWEST_SAMPLES} or more samples, and there are {count}. {fix}.")


def bleu(pairs: Pairs) -> float:
    """Of the corpus, from 0 to 100."""
    from sacrebleu.metrics import BLEU

    return float(BLEU(force=True).corpus_score(pairs[0], [pairs[1]]).score)


def bertscore(pairs: Pairs, judge: str) -> float:
    """The mean F1, from the layer that the library's authors chose for `judge`, or else its last."""
    import bert_score
    from transformers import AutoConfig

    # The library gives a blank text 0, by a call that transformers no longer has.
    written = [(own, real) for own, real in zip(*pairs, strict=True) if own.strip() and real.strip()]
    with _judging(judge, "--bertscore-model"):
        layer = (
            bert_score.utils.model2layers.get(Path(judge).name) or AutoConfig.from_pretrained(judge).num_hidden_layers
        )
        scores = (
            bert_score.score(*map(list, zip(*written, strict=True)), model_type=judge, num_layers=layer)
            if written
            else None
        )
    return float(scores[2].sum()) / len(pairs[0]) if scores else 0.0


def mauve(pairs: Pairs, judge: str) -> float:
    import mauve as library

    require_samples(len(pairs[0]), "Give more text")
    with _judging(judge, "--mauve-model"):
        device = 0 if torch.cuda.is_available() else -1
        found = library.compute_mauve(
            p_text=pairs[1], q_text=pairs[0], featurize_model_name=judge, device_id=device, batch_size=8
        )
    # Its area under a curve can pass 1 by a rounding error.
    return min(1.0, float(found.mauve))


@contextmanager
def _judging(judge: str, option: str) -> Iterator[None]:
    from transformers import logging

    # It would report the layers that no judge uses as missing.
    logging.set_verbosity_error()
    try:
        yield
    except (OSError, ValueError) as error:
        raise UserError(
            f"The judge {judge} cannot be used: {first_line(error).rstrip('.')}. Give another with {option}."
        ) from None
