import json
import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

from flows import cluster
from tests.commands import CARD, beyond_loopback, can_isolate, isolated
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
    home: Path
    trace: Path | None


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
