"""Carrying out a run in this process, which is a Ray Train worker or a trial's actor."""

import errno
import shutil
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from card.data.bulk import Tokens
from card.data.corpus import Corpus
from card.data.queries import Query
from card.errors import UserError
from card.language_model import LanguageModel
from card.metrics.likelihood import Score
from card.models.bundle import Bundle
from card.objectives import OBJECTIVES
from card.training import jobs
from flows.sweeping.scoring import scores
from flows.workspace.runs import Run
from sweeps.short_trainings import is_poor
from sweeps.trial import Scores, Trained

# Enough for a standard error well under 1%, and a bound on the time that a huge split takes.
_REPORTED_TOKENS, _FEWEST_TOKENS, _CPU_WORK = 262_144, 16_384, 3 * 10**12
_EARLY_SHARE = 0.25


class _Pruned(Exception):
    pass


def execute(run: Run, device: torch.device) -> None:
    """Train and score. With several workers, the first does the storing."""
    corpus = Corpus(run.workspace.root / run.plan.corpus)
    with run.training() if _is_first_worker() else nullcontext():
        try:
            result = (_short_training if run.plan.short else _full_training)(run, corpus, device)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            raise UserError(f"The disk of {run.folder} is full. Free some, and repeat the command.") from None
        except torch.OutOfMemoryError:
            raise UserError(
                "The GPU's memory is full. Lower train.micro_batch, or set train.recompute=true; "
                "neither changes the result."
            ) from None
        if _is_first_worker():
            run.finish(result | {"fingerprint": run.fingerprint})
            run.checkpoints.remove()


def reported_score(model: LanguageModel, tokens: Tokens, query: Query | None = None, **decode: Any) -> Score:
    """On a sample, if the text is long."""
    on_cpu, weights = model.engine.kernels.device.type == "cpu", model.config.architecture.weights
    most = min(_REPORTED_TOKENS, max(_FEWEST_TOKENS, _CPU_WORK // weights)) if on_cpu else _REPORTED_TOKENS
    return model.score_tokens(tokens, most, None, query, **decode)


def _is_first_worker() -> bool:
    return not dist.is_initialized() or dist.get_rank() == 0


def _full_training(run: Run, corpus: Corpus, device: torch.device) -> dict[str, Any]:
    plan = run.plan
    if plan.base is None:
        bundle, summary = jobs.pretrain(
            plan.settings, corpus, run.folder, device, None, _initial_model(run), run.should_stop
        )
    else:
        base = Bundle.load(run.workspace.root / plan.base, device)
        bundle, summary = jobs.adapt(base, plan.settings, corpus, run.folder, run.should_stop)
    if not _is_first_worker():
        return {}
    # A model without a result is from an attempt that died between the two.
    shutil.rmtree(run.model, ignore_errors=True)
    bundle.save(run.model)
    model = LanguageModel(run.model, str(device), compile=False, precision="auto")
    mode = OBJECTIVES[model.config.objective].modes[0]
    found = reported_score(model, corpus.tokens("test", model.tokenizer), mode=mode)
    return asdict(summary) | {"bits_per_byte": found.bits_per_byte, "bound": found.bound}


def _initial_model(run: Run) -> Path | None:
    return run.workspace.root / init if (init := run.plan.settings.train.init) else None


def _short_training(run: Run, corpus: Corpus, device: torch.device) -> dict[str, Any]:
    """Only its scores are kept, so a study's disk use does not grow with the models that it tries."""
    settings = run.plan.settings
    early: Scores | None = None

    def scored(bundle: Bundle, share: float) -> Scores:
        passages = corpus.passages("validation", round(share * settings.sweep.scored_tokens), bundle.tokenizer)
        return scores(bundle, passages)

    def review(bundle: Bundle) -> None:
        nonlocal early
        if is_poor(early := scored(bundle, _EARLY_SHARE), run.plan.bar):
            raise _Pruned

    try:
        bundle, summary = jobs.pretrain(
            settings, corpus, run.folder, device, review, _initial_model(run), run.should_stop
        )
    except _Pruned:
        return {"trial": asdict(Trained(run.name, run.plan.flops_per_token, early, None))}
    return asdict(summary) | {"trial": asdict(Trained(run.name, run.plan.flops_per_token, early, scored(bundle, 1)))}
