"""Neither workers, nor shards, nor micro-batches, nor pieces of the loss change what is learnt."""

import pytest
import torch
import torch.distributed as dist
import torch.multiprocessing

from card.data.corpus import Corpus
from card.models import output_loss
from card.objectives import OBJECTIVES, shape_for
from card.presets import PRESETS
from card.settings import ObjectiveSettings, Settings
from card.training import Stopped, jobs
from card.training.memory import saved_bytes
from card.training.metrics_log import MetricsLog
from tests.models import prepared_corpus, random_transformer

# Five windows do not divide among two workers, nor three into passes of two.
SHORT = Settings.from_dict(PRESETS["smoke"]).changed(
    {"train.steps": 6, "train.batch_size": 5, "train.precision": "fp32", "train.compile": False, "model.context": 32}
)
CASES = {
    "paper ddp": {"objective.recipe": "paper", "train.micro_batch": 2},
    "branch ddp": {"train.micro_batch": 1},
    "paper fsdp": {"objective.recipe": "paper", "train.parallelism": "fsdp", "train.recompute": True},
    "bd3lm fsdp": {"objective.name": "bd3lm", "train.parallelism": "fsdp", "train.averaging": 0.5, "model.layers": 3},
    "tracformer fsdp": {"objective.name": "tracformer", "train.parallelism": "fsdp", "train.micro_batch": 1},
}
gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return prepared_corpus(tmp_path_factory.mktemp("data"), SHORT.data)


def trained(settings, corpus, folder, device="cpu", **options):
    folder.mkdir(exist_ok=True)
    bundle, _ = jobs.pretrain(settings, corpus, folder, torch.device(device), **options)
    return torch.cat([weight.detach().flatten().cpu() for weight in bundle.transformer.parameters()])


def stop_after(steps):
    answers = iter([*[False] * (steps - 1), True])
    return lambda: next(answers)


def work(rank, corpus, folder):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", store=dist.FileStore(str(folder / "meeting"), 2), rank=rank, world_size=2)
    for name, changes in CASES.items():
        settings = SHORT.changed(changes)
        found = [trained(settings, Corpus(corpus), folder / name)]
        for place in "resumed", "stopped":
            with pytest.raises(Stopped):
                trained(settings, Corpus(corpus), folder / f"{name} {place}", should_stop=stop_after(3))
        found.append(trained(settings, Corpus(corpus), folder / f"{name} resumed"))
        torch.save(found, folder / f"{name} {rank}.pt")


@pytest.fixture(scope="module")
def by_two(corpus, tmp_path_factory):
    folder, context = tmp_path_factory.mktemp("two"), torch.multiprocessing.get_context("spawn")
    workers = [context.Process(target=work, args=(rank, corpus.folder, folder), daemon=True) for rank in range(2)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLOO_SOCKET_IFNAME", "lo")
        for worker in workers:
            worker.start()
    for worker in workers:
        worker.join(300)
    assert [worker.exitcode for worker in workers] == [0, 0]
    return folder


@pytest.mark.parametrize("name", CASES)
def test_two_workers_match_one_and_either_goes_on_from_their_checkpoint(by_two, corpus, tmp_path, name):
    plain = SHORT.changed(CASES[name] | {"train.micro_batch": None, "train.recompute": False})
    alone = trained(plain, corpus, tmp_path)
    (unbroken, resumed), (other, _) = (torch.load(by_two / f"{name} {rank}.pt") for rank in range(2))
    assert torch.equal(unbroken, other)
    assert torch.equal(unbroken, resumed)
    torch.testing.assert_close(unbroken, alone, atol=2e-4, rtol=0)
    torch.testing.assert_close(trained(plain, corpus, by_two / f"{name} stopped"), alone, atol=2e-4, rtol=0)
    assert (trained(plain.changed({"train.batch_size": 4}), corpus, tmp_path / "other") - alone).abs().max() > 0.02


def test_the_logged_loss_is_the_whole_batchs(by_two, corpus, tmp_path):
    def first_loss(folder):
        return torch.load(folder / "checkpoint.pt")["first_loss"]

    with pytest.raises(Stopped):
        trained(SHORT, corpus, tmp_path, should_stop=stop_after(1))
    assert MetricsLog(tmp_path).latest().loss == first_loss(tmp_path)
    assert first_loss(by_two / "branch ddp stopped") == pytest.approx(first_loss(tmp_path), rel=1e-6)


@pytest.mark.parametrize("name", OBJECTIVES)
def test_a_loss_in_pieces_has_the_same_gradients_and_keeps_no_logits(name, monkeypatch):
    settings = ObjectiveSettings(name=name, block_size=4)
    model = random_transformer(vocab_size=2000, context=16)
    model = jobs.network_of(shape := shape_for(settings, model.shape))
    for weight in model.parameters():
        torch.nn.init.normal_(weight, std=0.3)
    task, generator = OBJECTIVES[name].task(settings, shape), torch.Generator().manual_seed(0)
    rows = task.examples(torch.randint(2000, (15, 17), generator=generator), generator)

    def outcome():
        loss = 3 * task.loss(model, *rows)
        kept = saved_bytes(lambda: task.loss(model, *rows))
        return (loss, *torch.autograd.grad(loss, [*model.parameters()])), kept

    at_once, kept_at_once = outcome()
    monkeypatch.setitem(output_loss.MOST_LOGITS, "cpu", 40_000)
    in_pieces, kept = outcome()
    torch.testing.assert_close(in_pieces, at_once, atol=1e-4, rtol=1e-4)
    assert kept_at_once - kept > 0.8 * 4 * 15 * 16 * 2000


@gpu
@pytest.mark.parametrize("name", OBJECTIVES)
def test_a_cuda_graph_of_the_step_learns_what_plain_steps_do(corpus, tmp_path, name):
    settings = SHORT.changed({"objective.name": name, "train.batch_size": 4, "train.micro_batch": 2})
    graphed = trained(settings.changed({"train.compile": True}), corpus, tmp_path / "graphed", "cuda")
    torch.testing.assert_close(graphed, trained(settings, corpus, tmp_path / "plain"), atol=2e-3, rtol=0)


@gpu
@pytest.mark.parametrize("parallelism", ["ddp", "fsdp"])
def test_a_group_on_nccl_goes_on_from_its_checkpoint(corpus, tmp_path, monkeypatch, parallelism):
    settings = SHORT.changed({"train.parallelism": parallelism, "train.recompute": True, "train.compile": True})
    expected = trained(SHORT, corpus, tmp_path / "plain")
    monkeypatch.setitem(output_loss.MOST_LOGITS, "cuda", 20_000)
    dist.init_process_group("cpu:gloo,cuda:nccl", store=dist.HashStore(), rank=0, world_size=1)
    try:
        with pytest.raises(Stopped):
            trained(settings, corpus, tmp_path, "cuda", should_stop=stop_after(3))
        found = trained(settings, corpus, tmp_path, "cuda")
    finally:
        dist.destroy_process_group()
    torch.testing.assert_close(found, expected, atol=2e-3, rtol=0)
