"""Runs that are killed, stopped, stored elsewhere and repeated: on a real Ray, DVC and S3 server."""

import json
import os
import random
import shutil
import signal
import subprocess
import time

import boto3
import psutil
import pytest
import torch
from moto.server import ThreadedMotoServer
from safetensors.torch import load_file

from card.models.bundle import Bundle
from flows.workspace import Workspace
from flows.workspace.runs import Run
from tests.commands import (
    AS_IN_A_TERMINAL,
    CARD,
    beyond_loopback,
    call,
    can_isolate,
    dvc,
    eventually,
    is_titled,
    isolated,
    result,
)
from tests.models import real_text

LONG = ["sample", "--preset", "smoke", "objective.recipe=paper", "model.context=32", "train.steps=250"]


def weights(run):
    return (run.model / "model.safetensors").read_bytes()


def step_of(run):
    return ((latest := run.metrics.latest()) and latest.step) or 0


def started(workspace, name, *words):
    command = [*CARD, "train", *LONG, *words, "--name", name, "--workspace", workspace]
    return subprocess.Popen(command, **AS_IN_A_TERMINAL), Run(Workspace(workspace), name)


@pytest.fixture(scope="module")
def unbroken(shared_ray, finished_run, tmp_path_factory):
    workspace = shutil.copytree(finished_run.workspace, tmp_path_factory.mktemp("unbroken") / "copy")
    result("train", *LONG, "--name", "unbroken", "--workspace", workspace)
    return Run(Workspace(workspace), "unbroken")


@pytest.fixture
def s3(monkeypatch):
    (server := ThreadedMotoServer("127.0.0.1", 0, verbose=False)).start()
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://{}:{}".format(*server.get_host_and_port()))
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY":
        monkeypatch.setenv(name, "test")
    (client := boto3.client("s3")).create_bucket(Bucket="team")
    yield lambda prefix: [each["Key"] for each in client.list_objects(Bucket="team", Prefix=prefix).get("Contents", [])]
    server.stop()


def test_a_run_killed_again_and_again_ends_with_the_same_weights(workspace, unbroken):
    chance, every = random.Random(0), "train.checkpoint_every=3"
    process, run = started(workspace, "killed", every)
    for victim in "worker", "worker", "worker", "driver":
        passed = step_of(run) + 10
        eventually(lambda passed=passed: step_of(run) > passed)
        time.sleep(chance.uniform(0, 0.1))
        children = psutil.Process(process.pid).children(recursive=True)
        (worker,) = [child for child in children if is_titled(child, "RayTrainWorker")]
        (worker if victim == "worker" else process).kill()
    assert process.wait() == -9
    assert run.status == "interrupted"
    assert (
        "train.seed was 0, now 1"
        in call("train", *LONG, "train.seed=1", "--name", "killed", "--workspace", workspace)[2]
    )
    result("train", *LONG, "--name", "killed", "--workspace", workspace)
    assert weights(run) == weights(unbroken)
    steps = [progress.step for progress in run.metrics.read()]
    assert (steps, steps[-1]) == (sorted(set(steps)), 250)
    assert not [*run.checkpoints.files, *run.folder.glob(".*.partial")]


def test_ctrl_c_and_sigterm_checkpoint_first_here_or_on_s3(workspace, unbroken, s3):
    storage = "train.storage=s3://team/checkpoints"
    process, run = started(workspace, "stopped")
    eventually(lambda: step_of(run))
    os.killpg(process.pid, signal.SIGINT)
    assert process.wait(60) == 130
    reached = step_of(run)
    assert torch.load(run.folder / "checkpoint.pt")["step"] == reached

    process, _ = started(workspace, "stopped", storage, "train.checkpoint_every=20")
    eventually(lambda: step_of(run) > reached + 40)
    os.killpg(process.pid, signal.SIGTERM)
    assert (process.wait(60), run.status) == (143, "interrupted")
    assert (len(s3("checkpoints/stopped-")), (run.folder / "checkpoint.pt").exists()) == (1, False)

    logged = run.metrics.read()
    assert started(workspace, "stopped", storage)[0].wait(300) == 0
    assert run.metrics.read()[: len(logged)] == logged
    assert weights(run) == weights(unbroken)
    assert not s3("checkpoints/stopped-")


@pytest.mark.usefixtures("shared_ray")
def test_a_teammate_reproduces_a_run_after_its_corpus_was_replaced_and_collected(workspace, tmp_path, s3):
    first, here = Run(Workspace(workspace), "first-ar"), ["--workspace", workspace]
    (tmp_path / "sample.txt").write_text(real_text()[::-1])
    current = result("prepare", tmp_path / "sample.txt", "--preset", "smoke", *here)
    assert not first.plan.corpus.endswith(current["version"])
    for words in ["remote", "add", "-d", "team", "s3://team/dvc"], ["push"], ["gc", "--workspace", "--cloud", "-f"]:
        assert dvc(workspace, *words) == 0

    clone = shutil.copytree(workspace, tmp_path / "clone", ignore=shutil.ignore_patterns("cache", "tmp", ".local"))
    for version in clone.glob("corpora/sample/*/"):
        shutil.rmtree(version)
    again = result("reproduce", "first-ar", "--workspace", clone)
    assert (again["bits_per_byte"], again["same"], again["same_weights"]) == (first.result["bits_per_byte"], True, True)
    assert again["run"] != "first-ar"
    assert json.loads((clone / "corpora/sample/current.json").read_text())["version"] == current["version"]
    assert dvc(clone, "pull") == 0
    assert result("prepare", "sample", "--workspace", clone)["train_tokens"] == current["train_tokens"]


@pytest.mark.usefixtures("shared_ray")
def test_two_ray_workers_match_one_under_ddp_and_fsdp_and_stay_on_loopback(workspace, tmp_path):
    words = ["train", "sample", "--preset", "smoke", "objective.recipe=paper", "train.steps=6", "train.batch_size=5"]
    words += ["train.precision=fp32", "--workspace", workspace]
    command, trace = [*CARD, *words, "train.workers=2", "--name", "ddp"], tmp_path / "trace"
    subprocess.run(isolated(command, trace) if can_isolate() else command, check=True)
    assert not (can_isolate() and beyond_loopback(trace))
    result(*words, "--name", "one")
    sharded = ["train.workers=2", "train.parallelism=fsdp", "train.recompute=true", "train.micro_batch=1"]
    result(*words, *sharded, "--name", "fsdp")
    one, *others = (
        load_file(Run(Workspace(workspace), name).model / "model.safetensors") for name in ("one", "ddp", "fsdp")
    )
    torch.testing.assert_close(others, [one, one], atol=2e-3, rtol=0)


def test_a_dry_run_sizes_the_training_and_writes_nothing(workspace, text_file, tmp_path):
    model = Bundle.load(Run(Workspace(workspace), "first-ar").model, torch.device("cpu")).transformer
    found = result("train", "sample", "--preset", "smoke", "--dry-run", "--workspace", workspace)
    assert (found["parameters"], found["steps"]) == (sum(each.numel() for each in model.parameters()), 40)
    words = ["train", text_file, "--preset", "large", "train.tokens=3e11", "--dry-run", "--workspace", tmp_path / "new"]
    few, many = (result(*words, "train.batch_size=512", f"train.workers={count}") for count in (1, 64))
    assert 1e9 < many["parameters"] < 1.2e9
    assert many["memory_bytes"] < few["memory_bytes"] / 3
    assert not (tmp_path / "new").exists()
