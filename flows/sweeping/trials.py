"""What a short training and a decoding trial do. They run in Ray's reused actors."""

import hashlib
import time
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from card import devices, hardware
from card.data.bulk import Tokens
from card.data.corpus import Corpus
from card.data.tokenizer import Tokenizer
from card.language_model import LanguageModel
from card.metrics.samples import variety
from card.metrics.speed import Contender, Workload, measure
from card.models.config import ModelConfig
from card.settings import DecodeSettings
from card.training import Stopped
from flows.sweeping.checkpoints import plan_with
from flows.sweeping.scoring import quality
from flows.sweeping.spaces import front_modes
from flows.train import train
from flows.worker import execute
from flows.workspace.jobs import Plan
from flows.workspace.runs import Run
from flows.workspace.studies import Confirmation, Study
from flows.workspace.typed import typed
from sweeps.short_trainings import bar_for, is_poor
from sweeps.trial import CHECKPOINT, Decoded, Params, Quality, Samples, Timing, Trained, Trial

_PROMPTS, _SAMPLES, _KEPT_SAMPLES = 64, 16, 3
_CONFIRMING_FACTOR, _SIZED_TOKENS = 2, 2**20
# A killed attempt's actor holds its run's lock until it notices that its cluster is gone.
_PATIENCE_SECONDS = 30


@dataclass(frozen=True)
class ShortTraining:
    """The points in `spared` are never pruned."""

    study: Study
    plan: Plan
    spared: list[Params]
    nested: bool

    def __call__(self, params: Params) -> Trained:
        study, sweep = self.study, self.plan.settings.sweep
        plan = plan_with(self.plan, params)
        bar = bar_for(study.trials(), plan.flops_per_token) if sweep.prune and params not in self.spared else None
        plan = replace(plan, settings=plan.settings.scaled(sweep.trial_share), short=True, bar=bar)
        for twin in Run.twins(study.workspace, plan):
            if (found := _outcome_of(twin)).final or is_poor(found.early, bar):
                return found
        digest = hashlib.sha256(repr(sorted(params.items())).encode()).hexdigest()[:10]
        run = Run(study.workspace, f"{study.name}-short-{digest}")
        if self.nested:
            train([(run, plan)], study.provenance.note)
            return _outcome_of(run)
        with run.claimed(plan, study.provenance.note, _PATIENCE_SECONDS):
            try:
                if not run.complete:
                    execute(run, hardware.default_device())
            except Stopped:
                raise
            except Exception as error:
                run.fail(str(error))
                raise
        return _outcome_of(run)


def _outcome_of(run: Run) -> Trained:
    return typed(Trained, run.finished_result["trial"])


@dataclass(frozen=True)
class DecodingTrial:
    """Tries decoding settings on one of `models`; a trial whose params name an objective, on `baseline`."""

    study: Study
    plan: Plan
    models: list[Path]
    baseline: Path | None

    def __call__(self, params: Params) -> Decoded:
        place = params.get(CHECKPOINT, 0)
        folder = self.baseline if self.baseline and "objective.name" in params else self.models[place]
        checkpoints = self.study.kept.checkpoints if folder == self.models[place] else []
        settings = self.settings_of(params)
        model = _loaded(folder, settings.compile)
        model.engine_for(settings).check(settings)
        return Decoded(
            model=self.study.workspace.stored_path(folder),
            objective=model.config.objective,
            trained=checkpoints[place].params if checkpoints else {},
            decode=settings.without_sampling(),
            quality=self._quality(folder, settings, "validation"),
            samples=self._samples(model, settings),
            timing=self._timing(model, settings, self.plan.settings.sweep.timing_seconds),
        )

    def settings_of(self, params: Params) -> DecodeSettings:
        """Loops are easy to guess and would flatter a decoder, so samples are plain draws at temperature 1."""
        chosen = self.plan.settings.changed({key: value for key, value in params.items() if key.startswith("decode.")})
        modes = front_modes(ModelConfig.read(self.models[params.get(CHECKPOINT, 0)]).objective)
        mode = params.get("decode.mode", chosen.decode.mode if chosen.decode.mode in modes else modes[0])
        return DecodeSettings(**chosen.decode.without_sampling() | {"mode": mode}, temperature=1.0)

    def hardware(self) -> str:
        return hardware.describe(hardware.default_device())

    def confirm(self, trial: Trial, seeds: list[Path]) -> Confirmation:
        """Time it again, and score it on the test split with the model of each seed; the first is its own."""
        settings = self.settings_of(trial.params)
        seconds = _CONFIRMING_FACTOR * self.plan.settings.sweep.timing_seconds
        timing = self._timing(_loaded(seeds[0], settings.compile), settings, seconds)
        return Confirmation(trial.number, timing, [self._quality(folder, settings, "test") for folder in seeds])

    @property
    def _corpus(self) -> Path:
        return self.study.workspace.root / self.plan.corpus

    def _quality(self, folder: Path, settings: DecodeSettings, split: str) -> Quality:
        # Both lossless modes have one likelihood, which is then worked out once.
        scored_as = (
            settings
            if settings.mode == "threshold"
            else DecodeSettings(mode="single", compile=settings.compile, precision=settings.precision)
        )
        return _scored(folder, scored_as, self._corpus, split, self.plan.settings.sweep.scored_tokens)

    def _workload(self, model: LanguageModel) -> Workload:
        reference = _loaded(self.models[0], self.plan.settings.decode.compile)
        context = min(each.config.architecture.context for each in (model, reference))
        return Workload.of(_validation(self._corpus, model.tokenizer), model.tokenizer, context, _PROMPTS)

    def _timing(self, model: LanguageModel, settings: DecodeSettings, seconds: float) -> Timing:
        reference, batch_size = (
            _loaded(self.models[0], self.plan.settings.decode.compile),
            self.plan.settings.sweep.batch_size,
        )
        contenders = [
            Contender(reference.engine, DecodeSettings(mode="single", temperature=1.0), self._workload(reference)),
            Contender(model.engine_for(settings), settings, self._workload(model)),
        ]
        base, own = measure(contenders, seconds, batch_size)
        return Timing(
            hardware=self.hardware(),
            batch_size=batch_size,
            speedups=[round(ratio, 4) for ratio in own.speedups],
            raw_tokens_per_second=own.tokens_per_second,
            reference_tokens_per_second=base.tokens_per_second,
            tokens_per_forward=own.tokens_per_forward,
            time=time.time(),
        )

    def _samples(self, model: LanguageModel, settings: DecodeSettings) -> Samples:
        """Seeded, so that decoders with the same distribution get the same figures."""
        workload = self._workload(model)
        requests = [workload.requests(replace(settings, seed=seed), [seed])[0] for seed in range(_SAMPLES)]
        with devices.working(model.engine.kernels.device):
            sequences = model.engine_for(settings).run(requests)
        drawn, size = [sequence.generated for sequence in sequences], workload.max_tokens
        text = _validation(self._corpus, model.tokenizer)
        stride = max(1, (len(text) - size) // _PROMPTS)
        own = variety(drawn)
        real = variety([text[start : start + size].tolist() for start in range(0, max(1, len(text) - size), stride)])
        return Samples(
            texts=[model.tokenizer.decode(tokens) for tokens in drawn[:_KEPT_SAMPLES]],
            bytes_per_token=sum(len(sequence.text.data) for sequence in sequences) / sum(map(len, drawn)),
            entropy=own.entropy,
            repetition=own.repetition,
            real_entropy=real.entropy,
            real_repetition=real.repetition,
            real_bytes_per_token=float(model.tokenizer.byte_counts[text[:_SIZED_TOKENS]].mean()),
        )


@lru_cache(maxsize=16)
def _scored(folder: Path, settings: DecodeSettings, corpus: Path, split: str, tokens: int) -> Quality:
    model = _loaded(folder, settings.compile)
    passages = Corpus(corpus).passages(split, tokens, model.tokenizer)
    return quality(model.engine_for(settings).kernels.model, model.tokenizer, passages, settings)


@lru_cache(maxsize=3)
def _validation(corpus: Path, tokenizer: Tokenizer) -> Tokens:
    return Corpus(corpus).tokens("validation", tokenizer)


@lru_cache(maxsize=3)
def _loaded(folder: Path, compile: bool | None) -> LanguageModel:
    return LanguageModel(folder, compile=compile is not False, precision="auto")
