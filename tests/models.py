"""Small models with every weight random, so that no test passes because a projection is zero."""

from dataclasses import replace
from functools import cache
from importlib.metadata import distribution

import torch

from card.data.pools import Pool
from card.data.reading.files import Listing
from card.data.shards import write_corpus
from card.data.survey import Survey
from card.data.tokenizer import Tokenizer
from card.models.bundle import Bundle
from card.models.config import Architecture, HeadShape, ModelConfig
from card.models.draft_head import DraftHead, ShortlistHead
from card.models.tracformer import network_of
from card.models.transformer import Transformer
from card.objectives import OBJECTIVES, shape_for
from card.settings import DataSettings, ObjectiveSettings


@cache
def real_text(size=120_000):
    files = sorted(file for file in distribution("networkx").files if file.match("algorithms/*.py"))
    return "".join(file.read_text() for file in files)[:size]


def prepared_corpus(folder, settings, files=None):
    """Of `files`, or by default of the real text."""
    folder.mkdir(exist_ok=True)
    if files is None:
        (files := folder / "real.txt").write_text(real_text())
    return write_corpus(folder / "corpus", Survey(Listing([str(files)]), settings, folder, Pool()), settings, Pool())


@cache
def byte_tokenizer():
    return Tokenizer.build(DataSettings(tokenizer="bytes"), [])


def randomized(module, seed=0):
    generator = torch.Generator().manual_seed(seed)
    for weight in module.parameters():
        noise = torch.randn(weight.shape, generator=generator)
        weight.data = (1 + 0.2 * noise if weight.ndim == 1 else noise / weight.size(1) ** 0.5).half().float()
    return module.requires_grad_(False)


def random_transformer(vocab_size=11, context=24, sharpness=2.0, seed=0):
    shape = Architecture(vocab_size, layers=2, width=32, heads=4, kv_heads=2, feed_forward=48, context=context)
    model = randomized(Transformer(shape), seed)
    model.embedding.weight *= 8
    model.output.weight *= sharpness
    return model


class Letters:
    """Stands in for a tokenizer with a vocabulary small enough to enumerate."""

    start, hash, ends = 0, "letters", frozenset([0])

    def __init__(self, size):
        self.pieces = [bytes([97 + token]) for token in range(size)]


def random_bundle(vocab_size=None, context=64, sharpness=2.0, head=True, objective="card"):
    """On the byte tokenizer, or with `vocab_size` on that many letters."""
    tokenizer = Letters(vocab_size) if vocab_size else byte_tokenizer()
    model = random_transformer(len(tokenizer.pieces), context, sharpness)
    head_shape = HeadShape(model.shape.vocab_size, model.shape.width, 48, 101) if head else None
    config = ModelConfig(model.shape, objective, tokenizer.start, tokenizer.hash, {}, head_shape)
    return Bundle(config, tokenizer, model, randomized(DraftHead(head_shape), 1) if head else None)


def random_rival(objective, vocab_size=11, context=24, sharpness=2.0, **settings):
    """A bundle, on the byte tokenizer if it has no `vocab_size`."""
    tokenizer = Letters(vocab_size) if vocab_size else byte_tokenizer()
    sizes = Architecture(len(tokenizer.pieces), 2, width=32, heads=4, kv_heads=2, feed_forward=48, context=context)
    model = randomized(network_of(shape_for(ObjectiveSettings(objective, **settings), sizes)))
    model.output.weight *= sharpness
    decode = {"mode": OBJECTIVES[objective].modes[0]}
    return Bundle(ModelConfig(model.shape, objective, tokenizer.start, tokenizer.hash, decode), tokenizer, model)


def with_shortlist_head(bundle, size):
    shape, generator = bundle.config.architecture, torch.Generator().manual_seed(0)
    head = randomized(ShortlistHead(HeadShape(shape.vocab_size, shape.width, 48, 0, size)), 1)
    states = torch.randn(9, shape.width, generator=generator)
    head.fit_to(bundle.transformer, torch.randperm(shape.vocab_size, generator=generator), states)
    head.output.weight.copy_(head.output.weight.half())
    return replace(bundle, config=replace(bundle.config, draft_head=head.shape), head=head)


CHAT_TEMPLATE = (
    "{% for each in messages %}{{ bos_token }}{{ each.role }}: {{ each.content }}\n{% endfor %}<|start|>assistant:"
)


def endless_model(folder, sharpness=2.0, context=32_768):
    """Its greedy text never ends, so a stream stays under way for as long as a test needs."""
    bundle = random_bundle(context=context, sharpness=sharpness, head=False)
    bundle.transformer.output.weight[bundle.tokenizer.start] = 0
    replace(bundle, config=replace(bundle.config, decode={"mode": "single", "compile": False})).save(folder)
    return folder
