"""The two things that are trained: a model, and a draft head for a frozen one."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from card.data.batches import Batches
from card.data.bulk import Tokens
from card.data.corpus import Corpus, require_window
from card.models.bundle import Bundle
from card.models.config import Architecture, HeadShape, ModelConfig
from card.models.draft_head import DraftHead, Head, ShortlistHead
from card.models.tracformer import network_of
from card.models.transformer import Transformer
from card.objectives import OBJECTIVES, draft, shape_for
from card.settings import Settings
from card.training.loop import TrainingSummary, train

_PAIRS = 16_381
_SHORTLIST, _COUNTED_TOKENS, _SURVEYED_WINDOWS = 4096, 2**25, 8
# A larger model's hidden states cost more than the head's step on them, so they serve several steps.
_ECHOES = 3
_UNROLLED_STEPS = {DraftHead: 3, ShortlistHead: 2}


def pretrain(
    settings: Settings,
    corpus: Corpus,
    folder: Path,
    device: torch.device,
    review: Callable[[Bundle], None] | None = None,
    init: Path | None = None,
    should_stop: Callable[[], bool] = lambda: False,
) -> tuple[Bundle, TrainingSummary]:
    """From random weights, or from the model in `init`, which keeps its context whatever the windows' length."""
    torch.manual_seed(settings.train.seed)
    bundle = _continued(Bundle.load(init, device), settings) if init else _new(settings, corpus, device)
    shape = replace(bundle.config.architecture, context=settings.model.context)
    tokens = corpus.tokens("train", bundle.tokenizer)
    require_window(len(tokens), shape.context)
    task = OBJECTIVES[settings.objective.name].task(settings.objective, shape)
    reviewed = partial(review, bundle) if review else None
    return bundle, train(bundle.transformer, task, tokens, shape, settings.train, folder, reviewed, should_stop)


def _new(settings: Settings, corpus: Corpus, device: torch.device) -> Bundle:
    tokenizer = corpus.tokenizer_for(settings.data)
    shape = shape_for(settings.objective, Architecture.of(settings.model, tokenizer.vocab_size))
    config = ModelConfig(shape, settings.objective.name, tokenizer.start, tokenizer.hash, _stored_decode(settings))
    return Bundle(config, tokenizer, network_of(shape).to(device))


def _continued(init: Bundle, settings: Settings) -> Bundle:
    """A tied output matrix goes its own way from here, and a draft head would no longer fit."""
    shape = init.transformer.shape = shape_for(settings.objective, replace(init.config.architecture, tied=False))
    changes: dict[str, Any] = {"objective": settings.objective.name, "decode": _stored_decode(settings)}
    config = replace(init.config, architecture=shape, draft_head=None, **changes)
    return Bundle(config, init.tokenizer, init.transformer.requires_grad_())


def _stored_decode(settings: Settings) -> dict[str, Any]:
    mode = OBJECTIVES[settings.objective.name].mode_or_default(settings.decode.mode)
    return settings.decode.without_sampling() | {"mode": mode}


def adapt(
    base: Bundle, settings: Settings, corpus: Corpus, folder: Path, should_stop: Callable[[], bool] = lambda: False
) -> tuple[Bundle, TrainingSummary]:
    """`base` with a new draft head. Its own weights do not change."""
    shape = base.config.architecture
    windows = replace(shape, context=min(shape.context, settings.model.context))
    tokens = corpus.tokens("train", base.tokenizer)
    require_window(len(tokens), windows.context)
    torch.manual_seed(settings.train.seed)
    head = _new_head(base.transformer, tokens, windows.context)
    depth, echoes = _UNROLLED_STEPS[type(head)], 1 if shape.small else _ECHOES
    task = draft.task(base.transformer, depth, settings.train.batch_size, echoes)
    # A head is too small to shard, and has no blocks to recompute.
    how = replace(settings.train, init=None, parallelism="ddp", recompute=False)
    summary = train(head, task, tokens, windows, how, folder, should_stop=should_stop)
    return replace(base, config=replace(base.config, draft_head=head.shape), head=head), summary


def _new_head(model: Transformer, tokens: Tokens, window: int) -> Head:
    shape, device = model.shape, model.norm.weight.device
    if shape.vocab_size <= _SHORTLIST:
        # A draft must cost a small part of a pass, so a shallow model gets a narrow head.
        hidden = shape.width * max(1, min(3, shape.layers // 4))
        whole = DraftHead(HeadShape(shape.vocab_size, shape.width, hidden, _PAIRS)).to(device)
        whole.norm.load_state_dict(model.norm.state_dict())
        return whole
    head = ShortlistHead(HeadShape(shape.vocab_size, shape.width, shape.width, 0, _SHORTLIST)).to(device)
    counts = np.bincount(tokens[:: 1 + len(tokens) // _COUNTED_TOKENS], minlength=shape.vocab_size)
    sample = Batches(tokens, window, _SURVEYED_WINDOWS, seed=0)[0][:, :-1].to(device)
    # A model parks its attention on the first position, whose state is like no other.
    head.fit_to(model, torch.from_numpy(counts), model(sample)[:, 1:].flatten(0, 1))
    return head
