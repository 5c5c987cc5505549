import math
import resource
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from card.data.batches import Batches
from card.decoding.engine import Engine
from card.errors import UserError
from card.metrics.likelihood import score
from card.metrics.speed import Contender, Workload, measure
from card.models.bundle import Bundle
from card.presets import PRESETS
from card.settings import DecodeSettings, Settings
from card.training import jobs, recorder
from card.training.metrics_log import MetricsLog
from card.training.optimizer import Optimizer, orthogonalize
from card.training.schedule import Schedule
from tests.models import prepared_corpus

SMOKE = Settings.from_dict(PRESETS["smoke"])
CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return prepared_corpus(tmp_path_factory.mktemp("data"), SMOKE.data)


@pytest.fixture
def pretrain(corpus, tmp_path):
    def run(folder, settings=SMOKE):
        (tmp_path / folder).mkdir(exist_ok=True)
        return jobs.pretrain(settings, corpus, tmp_path / folder, CPU)

    return run


def same_weights(first, second):
    return all(map(torch.equal, first.transformer.parameters(), second.transformer.parameters()))


@pytest.mark.parametrize(
    "objective", [{"objective.name": "ar"}, {"objective.recipe": "paper"}, {"objective.recipe": "branch"}]
)
@pytest.mark.parametrize("precision", ["fp32", "auto"])
def test_training_beats_token_frequencies_on_held_out_text(pretrain, corpus, tmp_path, objective, precision):
    bundle, _ = pretrain("run", SMOKE.changed(objective | {"train.precision": precision, "train.steps": 80}))
    bundle.save(tmp_path / "model")
    loaded, held_out = Bundle.load(tmp_path / "model", CPU), corpus.tokens("test")
    counts = np.bincount(corpus.tokens("train"), minlength=corpus.tokenizer.vocab_size) + 1
    by_frequency = -np.log(counts / counts.sum())[held_out].mean()
    assert (
        math.log(score(loaded.transformer, loaded.tokenizer, held_out, DecodeSettings()).perplexity)
        < by_frequency - 0.5
    )


@pytest.mark.parametrize("own", [{"objective.recipe": "paper"}, {"objective.name": "bd3lm", "train.averaging": 0.9}])
def test_an_interrupted_run_ends_with_the_same_weights(pretrain, tmp_path, monkeypatch, own):
    settings = SMOKE.changed({"train.checkpoint_every": 7, **own})
    unbroken, _ = pretrain("unbroken", settings)
    step, calls = Optimizer.step, []

    def dying_step(self):
        calls.append(self)
        if len(calls) == 19:
            raise KeyboardInterrupt
        step(self)

    monkeypatch.setattr(Optimizer, "step", dying_step)
    monkeypatch.setattr(recorder, "_LOG_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        pretrain("broken", settings)
    resumed, _ = pretrain("broken", settings)
    assert len(calls) == 19 + 40 - 14
    assert same_weights(unbroken, resumed)
    assert [progress.step for progress in MetricsLog(tmp_path / "broken").read()] == list(range(1, 41))
    assert not same_weights(unbroken, pretrain("other seed", settings.changed({"train.seed": 1}))[0])


def test_a_run_in_seconds_repeats_from_its_steps(pretrain):
    timed, summary = pretrain("timed", SMOKE.changed({"train.steps": None, "train.max_seconds": 1.0}))
    assert same_weights(timed, pretrain("counted", SMOKE.with_budget(steps=summary.steps))[0])


@given(st.floats(0.005, 2), st.floats(0, 15), st.none() | st.integers(1, 3000))
def test_seconds_become_steps_that_give_the_same_rates(pace, compile_seconds, cap):
    schedule, rates = Schedule(cap, max_seconds=10.0), []
    while not schedule.finished(len(rates)):
        rates.append(schedule.rate_scale(len(rates)))
        schedule.observe(len(rates), compile_seconds + pace * len(rates))
    assert compile_seconds + pace * (len(rates) - 1) <= 10 or len(rates) == 1
    assert len(rates) == cap or compile_seconds + pace * (len(rates) + 1) > 9.7
    assert rates == [Schedule(len(rates), None).rate_scale(step) for step in range(len(rates))]


@pytest.mark.parametrize(("factor", "cause"), [(math.nan, "no longer finite"), (30.0, "far above its start")])
def test_divergence_stops_the_run_and_keeps_the_last_good_checkpoint(pretrain, tmp_path, monkeypatch, factor, cause):
    step, calls = Optimizer.step, []

    def wild_step(self):
        step(self)
        calls.append(self)
        if len(calls) == 10:
            torch._foreach_mul_([weight.data for group in self._groups for weight in group.weights], factor)

    monkeypatch.setattr(Optimizer, "step", wild_step)
    kept = 5 if math.isnan(factor) else 10
    with pytest.raises(UserError, match=f"diverged.*{cause}.*checkpoint of step {kept} is kept.*learning_rate"):
        pretrain("run", SMOKE.changed({"train.checkpoint_every": 5}))
    assert torch.load(tmp_path / "run" / "checkpoint.pt")["step"] == kept


def test_a_full_disk_leaves_the_last_checkpoint_whole(pretrain, corpus, tmp_path):
    settings, limits = SMOKE.changed({"train.checkpoint_every": 5}), resource.getrlimit(resource.RLIMIT_FSIZE)
    (folder := tmp_path / "full").mkdir()

    def fill_the_disk():
        if (folder / "checkpoint.pt").exists():
            resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
        return False

    try:
        with pytest.raises(UserError, match=r"could not be written.*too large.*last one is whole"):
            jobs.pretrain(settings, corpus, folder, CPU, should_stop=fill_the_disk)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert sorted(path.name for path in folder.iterdir()) == ["checkpoint.pt", "metrics.jsonl"]
    with (folder / "metrics.jsonl").open("a") as log:
        log.write('{"format": 1, "st')
    assert same_weights(pretrain("full", settings)[0], pretrain("unbroken", settings)[0])
    steps = [progress.step for progress in MetricsLog(folder).read()]
    assert steps == sorted(set(steps))


@pytest.mark.parametrize("shape", [(2, 16, 48), (2, 48, 16)])
def test_orthogonalize_keeps_directions_and_levels_the_spectrum(shape):
    matrices = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    spectrum = left.mT @ orthogonalize(matrices, torch.float32) @ right.mT
    assert (spectrum - torch.eye(16)).abs().max() < 0.35


@pytest.mark.parametrize(("large", "precision"), [(False, "auto"), (True, "fp32"), (True, "bf16")])
def test_adapting_teaches_the_head_and_leaves_the_model_alone(
    pretrain, corpus, tmp_path, monkeypatch, large, precision
):
    base, _ = pretrain("base")
    if large:
        monkeypatch.setattr(jobs, "_SHORTLIST", 200)
        monkeypatch.setattr("card.models.config._SMALL_WEIGHTS", 0)
    base.transformer.requires_grad_(False)
    before = [weight.clone() for weight in base.transformer.parameters()]
    workload = Workload.of(corpus.tokens("test"), base.tokenizer, 128, 16)

    def acceptance(steps):
        settings = SMOKE.with_budget(steps=steps).changed({"train.precision": precision})
        adapted, _ = jobs.adapt(base, settings, corpus, tmp_path)
        engine = Engine(replace(adapted, head=adapted.head.requires_grad_(False)), compile=False)
        (speed,) = measure([Contender(engine, DecodeSettings(draft_length=2, seed=0), workload)], 1e-9, 4)
        return speed.acceptance[0]

    assert acceptance(1) + 0.15 < acceptance(80)
    assert all(map(torch.equal, before, base.transformer.parameters()))


@given(st.integers(1, 9), st.integers(0, 99))
def test_echoed_windows_keep_their_row_and_are_new_at_a_steady_pace(batch_size, seed):
    batches = Batches(np.arange(10**5), 8, batch_size, seed, echoes=3)
    firsts = np.array([batches[step][:, 0] for step in range(420)])
    for start in firsts[210:270].ravel():
        steps, rows = np.nonzero(firsts == start)
        assert (len(steps), len(set(rows))) == (3, 1) or steps[0] < 200
    assert batch_size * 140 <= len(np.unique(firsts)) <= batch_size * 141


def test_the_frozen_model_reads_each_window_once(pretrain, corpus, tmp_path, monkeypatch):
    base, read = pretrain("base", SMOKE.with_budget(steps=1))[0], []
    monkeypatch.setattr("card.models.config._SMALL_WEIGHTS", 0)
    base.transformer.requires_grad_(False).register_forward_pre_hook(lambda _, given: read.extend(given[0].tolist()))
    jobs.adapt(
        base, SMOKE.with_budget(steps=300).changed({"model.context": 16, "train.batch_size": 3}), corpus, tmp_path
    )
    assert 300 <= len(read) <= 303


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("recipe", ["paper", "branch"])
def test_a_gpu_learns_what_the_cpu_does(pretrain, corpus, tmp_path, recipe):
    settings = SMOKE.changed({"objective.recipe": recipe})
    on_gpu, summary = jobs.pretrain(settings, corpus, tmp_path, torch.device("cuda"))
    ours, reference = (
        score(each.transformer, each.tokenizer, corpus.tokens("test"), DecodeSettings()).bits_per_byte
        for each in (on_gpu, pretrain("cpu", settings)[0])
    )
    assert summary.compiled
    assert ours == pytest.approx(reference, rel=0.03)
    assert jobs.adapt(on_gpu, settings, corpus, tmp_path)[1].steps == summary.steps


def test_averaging_ends_on_the_weighted_mean_of_the_steps_weights():
    model = torch.nn.ModuleDict({"output": torch.nn.Linear(3, 2, bias=False)})
    optimizer, seen = Optimizer(model, replace(SMOKE.train, averaging=0.5), torch.float32), []
    for _ in range(3):
        model.output.weight.grad = torch.randn(2, 3)
        optimizer.set_rate(1.0)
        optimizer.step()
        seen.append(model.output.weight.detach().clone())
    optimizer.finish()
    torch.testing.assert_close(model.output.weight.detach(), (seen[0] + 2 * seen[1] + 4 * seen[2]) / 7)
