import json
import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from flows import cluster
from tests.commands import CARD, beyond_loopback, can_isolate, isolated, result
from tests.models import real_text

cluster.configure()
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def text_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("text") / "sample.txt"
    path.write_text(real_text())
    return path


@dataclass
class FinishedRun:
    workspace: Path
    result: dict
    home: Path | None = None
    trace: Path | None = None


@pytest.fixture(scope="session")
def finished_run(tmp_path_factory, text_file):
    """One real `card run`. It is the first start of Ray, so it is cut off from the network where that can be done."""
    folder = tmp_path_factory.mktemp("run")
    workspace, home, trace = folder / "work space", folder / "home", folder / "trace" if can_isolate() else None
    home.mkdir()
    command = [*CARD, "run", text_file, "--preset", "smoke", "--name", "first", "--workspace", workspace, "--json"]
    environment = {key: value for key, value in os.environ.items() if not key.startswith("RAY_")} | {"HOME": str(home)}
    done = subprocess.run(
        isolated(command, trace) if trace else command, capture_output=True, text=True, env=environment
    )
    assert done.returncode == 0, done.stderr
    assert not (trace and beyond_loopback(trace)), "the guard is broken, so no other test may start Ray"
    return FinishedRun(workspace, json.loads(done.stdout), home, trace)


@pytest.fixture(scope="session")
def shared_ray(finished_run):
    with cluster.connected():
        yield


@pytest.fixture(scope="session")
def compared(shared_ray, tmp_path_factory, text_file):
    """One real `card compare` of every objective."""
    workspace = tmp_path_factory.mktemp("compared")
    extras = ["--also-on", text_file, "--query", "spans:10:0.5", "--name", "five", "--workspace", workspace]
    return FinishedRun(workspace, result("compare", text_file, "--preset", "smoke", *extras))


@pytest.fixture(scope="session")
def tiny_judge(tmp_path_factory):
    """The folder of a random RoBERTa, in the place of the large models that judge texts."""
    from transformers import RobertaConfig, RobertaModel, RobertaTokenizer

    folder = str(tmp_path_factory.mktemp("judges") / "roberta-tiny")
    RobertaTokenizer(model_max_length=500).train_new_from_iterator([real_text()], 400).save_pretrained(folder)
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    RobertaModel(RobertaConfig(vocab_size=400, max_position_embeddings=1030, **sizes)).save_pretrained(folder)
    return folder


@pytest.fixture
def workspace(finished_run, tmp_path):
    """A copy of the finished run's workspace, somewhere else."""
    return shutil.copytree(finished_run.workspace, tmp_path / "moved")


@pytest.fixture
def kernel_cache(tmp_path_factory, monkeypatch):
    """Empty at first, and shared by the tests that compile, which saves them the builds that they have in common."""
    monkeypatch.setenv("CARD_CACHE", str(tmp_path_factory.getbasetemp() / "kernels"))


@pytest.fixture(scope="session", autouse=True)
def private_caches(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DVC_SITE_CACHE_DIR", str(tmp_path_factory.mktemp("dvc")))
        patch.setenv("HF_HUB_OFFLINE", "1")
        patch.setenv("HF_ASSETS_CACHE", assets := str(tmp_path_factory.mktemp("assets")))
        patch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
        patch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", assets)
        patch.delenv("RAY_ADDRESS", raising=False)
        patch.delenv("CARD_WORKSPACE", raising=False)
        yield
