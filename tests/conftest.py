import json
import os
import shutil
import subprocess
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from card.file_locks import exclusive
from card.models.config import ModelConfig
from flows import cluster
from flows.workspace import Workspace
from flows.workspace.registry import Registry
from tests.commands import CARD, SHORT, SMOKE, beyond_loopback, can_isolate, isolated, result
from tests.models import real_text

cluster.configure()
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def once(tmp_path_factory, worker_id):
    """Gives (folder, what `make(folder)` returned), made by whichever of pytest's workers asks first."""
    shared = tmp_path_factory.getbasetemp() if worker_id == "master" else tmp_path_factory.getbasetemp().parent

    def made(name, make):
        (folder := shared / f"once-{name}").mkdir(exist_ok=True)
        with exclusive(folder):
            if not (kept := folder / "made.json").exists():
                kept.write_text(json.dumps(make(folder)))
        return folder, json.loads(kept.read_text())

    return made


@pytest.fixture(scope="session")
def text_file(once):
    return once("text", lambda folder: (folder / "sample.txt").write_text(real_text()))[0] / "sample.txt"


@dataclass
class FinishedRun:
    workspace: Path
    result: dict
    home: Path | None = None
    trace: Path | None = None


@pytest.fixture(scope="session")
def finished_run(once, text_file):
    """One real `card run`. It is the first start of Ray, so it is cut off from the network where that can be done."""

    def run(folder):
        (home := folder / "home").mkdir()
        place = ["--name", "first", "--workspace", folder / "work space"]
        command = [*CARD, "run", text_file, *SMOKE, *place, "--json"]
        environment = {key: value for key, value in os.environ.items() if not key.startswith("RAY_")}
        command = isolated(command, folder / "trace") if can_isolate() else command
        done = subprocess.run(command, capture_output=True, text=True, env=environment | {"HOME": str(home)})
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    folder, found = once("run", run)
    trace = folder / "trace" if can_isolate() else None
    assert not (trace and beyond_loopback(trace)), "the guard is broken, so no other test may start Ray"
    return FinishedRun(folder / "work space", found, folder / "home", trace)


@pytest.fixture(scope="session")
def shared_ray(finished_run):
    with cluster.connected():
        yield


@pytest.fixture(scope="session")
def compared(shared_ray, once, text_file):
    """One real `card compare` of every objective."""
    words = ["compare", text_file, *SHORT, "--also-on", text_file, "--query", "spans:10:0.5"]
    workspace, found = once("compared", lambda folder: result(*words, "--name", "five", "--workspace", folder / "work"))
    return FinishedRun(workspace / "work", found)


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
def short_model(workspace):
    """The promoted model with a short context, for quick decoding trials."""
    folder = shutil.copytree(Registry(Workspace(workspace)).resolve("best"), workspace / "short")
    config = ModelConfig.read(folder)
    replace(config, architecture=replace(config.architecture, context=16)).write(folder)
    return folder


@pytest.fixture(scope="session", autouse=True)
def private_caches(tmp_path_factory):
    """Also a temporary folder, which holds the locks that would make one of pytest's workers wait for the other."""
    tmp_path_factory.getbasetemp()
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory(prefix="card-") as temporary:
        patch.setenv("TMPDIR", temporary)
        patch.setattr(tempfile, "tempdir", temporary)
        patch.setenv("DVC_SITE_CACHE_DIR", str(tmp_path_factory.mktemp("dvc")))
        patch.setenv("HF_HUB_OFFLINE", "1")
        patch.setenv("HF_ASSETS_CACHE", assets := str(tmp_path_factory.mktemp("assets")))
        patch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
        patch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", assets)
        patch.delenv("RAY_ADDRESS", raising=False)
        patch.delenv("CARD_WORKSPACE", raising=False)
        yield
