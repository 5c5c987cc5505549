"""`card train --dry-run`: the sizes that a training's text and settings imply. Nothing is prepared or trained."""

from collections.abc import Sequence
from dataclasses import replace

from card import hardware
from card.data.reading.text_files import is_packed
from card.data.tokenizer import Tokenizer
from card.models.config import Architecture, ModelConfig
from card.objectives import shape_for
from card.settings import Settings
from card.training.estimate import Estimate, estimate
from flows import cluster, default_text, gpus, sources, stored_corpora
from flows.workspace import Workspace

_TRAINING_SHARE, _BYTES_PER_TOKEN, _PACKING = 0.9, 3, 3


def dry_run(workspace: Workspace, texts: Sequence[str], settings: Settings) -> tuple[Estimate, bool]:
    """Also whether the text's tokens were counted. Those of files are guessed from their sizes."""
    data, train = settings.data, settings.train
    if corpus := stored_corpora.prepared(workspace, texts):
        tokens, vocab_size = corpus.token_counts["train"], corpus.tokenizer.vocab_size
    else:
        files = sources.listing_of(workspace, texts).files if texts else default_text.sources().values()
        size = sum(path.stat().st_size * (_PACKING if is_packed(path) else 1) for path in files if path.exists())
        tokens = max(1, int(_TRAINING_SHARE * size / (1 if data.tokenizer == "bytes" else _BYTES_PER_TOKEN)))
        vocab_size = data.vocab_size if data.tokenizer == "bpe" else Tokenizer.build(data, []).vocab_size
    sizes = Architecture.of(settings.model, vocab_size)
    if train.init:
        sizes = replace(ModelConfig.read(workspace.root / train.init).architecture, context=settings.model.context)
    device = hardware.default_device()
    workers = train.workers or max(1, min(gpus.count(), train.batch_size))
    devices = 1 if device.type == "cpu" and cluster.is_embedded() else workers
    return estimate(shape_for(settings.objective, sizes), train, tokens, device, workers, devices), bool(corpus)
