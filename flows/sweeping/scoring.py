"""Quality as a study stores it."""

import math

from card.data.bulk import Tokens
from card.data.tokenizer import Tokenizer
from card.errors import UserError
from card.metrics.likelihood import default_window, score
from card.models.bundle import Bundle
from card.models.transformer import Transformer
from card.objectives import OBJECTIVES
from card.settings import DecodeSettings
from sweeps.trial import Quality, Scores

# Blocks of four with one step each: four tokens in every pass.
_PARALLEL = DecodeSettings(mode="threshold", block_size=4, max_steps=1)


def quality(model: Transformer, tokenizer: Tokenizer, passages: Tokens, settings: DecodeSettings) -> Quality:
    found = score(
        model, tokenizer, passages, settings, window=default_window(model.shape.context, settings, sampled=True)
    )
    if not math.isfinite(found.bits_per_byte):
        raise UserError("The model has diverged: its score is not a number. Lower train.learning_rate.")
    return Quality(found.nats.round(4).tolist(), found.bytes.tolist())


def scores(bundle: Bundle, passages: Tokens) -> Scores:
    model, tokenizer = bundle.transformer, bundle.tokenizer
    reads_masks = _PARALLEL.mode in (modes := OBJECTIVES[bundle.config.objective].modes)
    parallel = quality(model, tokenizer, passages, _PARALLEL) if reads_masks else None
    return Scores(quality(model, tokenizer, passages, DecodeSettings(mode=modes[0])), parallel)
