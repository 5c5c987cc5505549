"""Carrying out a run in this process, which is a Ray Train worker or a trial's actor."""

import shutil
from dataclasses import asdict

import torch
import torch.distributed as dist

from card.data.corpus import Corpus
from card.language_model import LanguageModel
from card.models.bundle import Bundle
from card.training import jobs
from card.training.state import CHECKPOINT
from flows.workspace.runs import Run

# Enough for a standard error well under 1%, and a bound on the time that a huge split takes.
REPORTED_TOKENS = 262_144


def execute(
    run: Run, device: torch.device, reported_split: str = "test", reported_tokens: int = REPORTED_TOKENS
) -> None:
    """Train, store the model and score it. With several workers, the first does the storing."""
    plan, root = run.plan, run.workspace.root
    corpus = Corpus(root / plan.corpus)
    if plan.base is None:
        bundle, summary = jobs.pretrain(plan.settings, corpus, run.folder, device)
    else:
        bundle, summary = jobs.adapt(Bundle.load(root / plan.base, device), plan.settings, corpus, run.folder)
    if dist.is_initialized() and dist.get_rank() > 0:
        return
    # A model without a result is from an attempt that died between the two.
    shutil.rmtree(run.model, ignore_errors=True)
    bundle.save(run.model)
    model = LanguageModel(run.model, str(device))
    score = model.score_tokens(corpus.tokens(reported_split, model.tokenizer), reported_tokens, mode="single")
    run.finish(asdict(summary) | {"bits_per_byte": score.bits_per_byte, "split": reported_split})
    (run.folder / CHECKPOINT).unlink(missing_ok=True)
