"""What a training trial and a decoding trial do. They run in Ray Tune's reused actors."""

import hashlib
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from card import hardware
from card.data.corpus import Corpus
from card.decoding.sequence import Request
from card.language_model import LanguageModel
from card.metrics.samples import variety
from card.metrics.speed import Contender, held_out_prompts, measure, sample_length
from flows.worker import execute
from flows.workspace import Workspace
from flows.workspace.jobs import Plan
from flows.workspace.runs import Run
from sweeps.space import Params
from sweeps.trial import Outcome

# Blocks of four with one step each: four tokens in every pass.
_PARALLEL = {"mode": "threshold", "block_size": 4, "max_steps": 1}
_PROMPTS, _SAMPLES = 64, 8


@dataclass(frozen=True)
class TrainingTrial:
    workspace: Workspace
    study: str
    plan: Plan

    def __call__(self, params: Params) -> Outcome:
        plan = replace(self.plan, settings=self.plan.settings.changed(params))
        scored_tokens = plan.settings.sweep.scored_tokens
        name = f"{self.study}-short-{hashlib.sha256(repr(sorted(params.items())).encode()).hexdigest()[:6]}"
        with Run(self.workspace, name).claimed(plan) as run:
            if run.result is None:
                execute(run, hardware.default_device(), "validation", scored_tokens)
        model = LanguageModel(run.model, compile=False)
        tokens = Corpus(self.workspace.root / plan.corpus).tokens("validation")
        return Outcome(
            model=self.workspace.stored_path(run.model),
            objective=model.config.objective,
            bits_per_byte=run.finished_result["bits_per_byte"],
            parallel_bits_per_byte=model.score_tokens(tokens, scored_tokens, **_PARALLEL).bits_per_byte,
        )


@dataclass(frozen=True)
class DecodingTrial:
    """Tries decoding settings on `model`; a trial whose params name an objective, on `baseline`."""

    workspace: Workspace
    plan: Plan
    model: Path
    baseline: Path | None
    given: Params

    def __call__(self, params: Params) -> Outcome:
        sweep, compile = self.plan.settings.sweep, self.given.get("compile")
        folder = self.baseline if self.baseline and "objective.name" in params else self.model
        model, reference = _loaded(folder, compile), _loaded(self.model, compile)
        chosen = self.given | {
            key.removeprefix("decode."): value for key, value in params.items() if key.startswith("decode.")
        }
        # Loops are easy to guess and would flatter a decoder, so samples are plain draws of a fixed length.
        decode = model.settings(**chosen).without_sampling()
        settings = model.settings(**decode, temperature=1.0)
        tokens = Corpus(self.workspace.root / self.plan.corpus).tokens("validation", model.tokenizer)
        context = model.config.architecture.context
        prompts, length = held_out_prompts(tokens, model.tokenizer.start, context, _PROMPTS), sample_length(context)

        contenders = [
            Contender(reference.engine, replace(settings, mode="single", drafts="auto")),
            Contender(model.engine, settings),
        ]
        _, speed = measure(contenders, prompts, length, sweep.timing_seconds)
        requests = [
            Request(prompt, length, replace(settings, seed=seed), fixed_length=True)
            for seed, prompt in enumerate(prompts[:: _PROMPTS // _SAMPLES])
        ]
        samples = [sequence.generated for sequence in model.engine.run(requests)]
        diagnostics = variety(samples)
        return Outcome(
            model=self.workspace.stored_path(folder),
            objective=model.config.objective,
            bits_per_byte=model.score_tokens(tokens, sweep.scored_tokens, **decode).bits_per_byte,
            tokens_per_second=speed.tokens_per_second,
            bytes_per_second=speed.bytes_per_second,
            tokens_per_forward=speed.tokens_per_forward,
            speedup=speed.speedup,
            hardware=hardware.describe(model.engine.kernels.device),
            decode=decode,
            sample=model.tokenizer.decode(samples[0]),
            entropy=diagnostics.entropy,
            repetition=diagnostics.repetition,
        )


@lru_cache(maxsize=2)
def _loaded(folder: Path, compile: bool | None) -> LanguageModel:
    model = LanguageModel(folder, compile=compile)
    model.engine.kernels.compile()
    return model
