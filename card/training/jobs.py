"""The two things that are trained: a new model, and a draft head for a frozen one."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from card.data.corpus import Corpus, require_window
from card.models.bundle import Bundle
from card.models.config import Architecture, HeadShape, ModelConfig
from card.models.draft_head import DraftHead
from card.models.transformer import Transformer
from card.objectives import OBJECTIVES, draft
from card.settings import Settings
from card.training.loop import TrainingSummary, train

_PAIRS = 16_381
_UNROLLED_STEPS = 3


def pretrain(
    settings: Settings,
    corpus: Corpus,
    folder: Path,
    device: torch.device,
    review: Callable[[Bundle], None] | None = None,
) -> tuple[Bundle, TrainingSummary]:
    tokenizer = corpus.tokenizer_for(settings.data)
    shape = Architecture.of(settings.model, tokenizer.vocab_size)
    tokens = corpus.tokens("train", tokenizer)
    require_window(len(tokens), shape.context)
    torch.manual_seed(settings.train.seed)
    decode = settings.decode.without_sampling()
    config = ModelConfig(shape, settings.objective.name, tokenizer.start, tokenizer.hash, decode)
    bundle = Bundle(config, tokenizer, Transformer(shape).to(device))
    task = OBJECTIVES[settings.objective.name].task(settings.objective, shape)
    reviewed = partial(review, bundle) if review else None
    return bundle, train(bundle.transformer, task, tokens, shape, settings.train, folder, reviewed)


def adapt(base: Bundle, settings: Settings, corpus: Corpus, folder: Path) -> tuple[Bundle, TrainingSummary]:
    """`base` with a new draft head. Its own weights do not change."""
    shape = base.config.architecture
    # A draft must cost a small part of a pass, so a shallow model gets a narrow head.
    head_shape = HeadShape(shape.vocab_size, shape.width, shape.width * max(1, min(3, shape.layers // 4)), _PAIRS)
    torch.manual_seed(settings.train.seed)
    head = DraftHead(head_shape).to(base.transformer.norm.weight.device)
    head.norm.load_state_dict(base.transformer.norm.state_dict())
    task = draft.task(base.transformer, _UNROLLED_STEPS)
    tokens = corpus.tokens("train", base.tokenizer)
    require_window(len(tokens), shape.context)
    summary = train(head, task, tokens, shape, settings.train, folder)
    return replace(base, config=replace(base.config, draft_head=head_shape), head=head), summary
