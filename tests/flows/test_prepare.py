import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.commands import call, result
from tests.models import real_text

PROJECT = Path(__file__).parents[2]


def dvc(workspace, *words):
    environment = os.environ | {"DVC_NO_ANALYTICS": "1"}
    return subprocess.run([sys.executable, "-m", "dvc", *words], cwd=workspace, env=environment).returncode


def test_a_fresh_clone_rebuilds_the_default_text_to_the_committed_hash(tmp_path):
    shutil.copy(PROJECT / "data.dvc", tmp_path)
    prepared = result("prepare", "--workspace", tmp_path)
    assert prepared["corpus"] == "default"
    assert (tmp_path / "data.dvc").read_bytes() == (PROJECT / "data.dvc").read_bytes()
    assert sum(path.stat().st_size for path in (tmp_path / "data").rglob("*.txt")) > 5_000_000
    assert dvc(tmp_path, "status", "-q") == 0


def test_a_pin_of_other_data_is_refused_and_kept(tmp_path):
    pin = (PROJECT / "data.dvc").read_text().replace("md5: ", "md5: 0", 1)
    (tmp_path / "data.dvc").write_text(pin)
    status, _, message = call("prepare", "--workspace", tmp_path)
    assert (status, "pins" in message) == (2, True)
    assert (tmp_path / "data.dvc").read_text() == pin
    assert not (tmp_path / "data").exists()


def test_versions_follow_content_and_dvc_restores_them(tmp_path):
    text, arguments = tmp_path / "my notes.txt", ["--workspace", tmp_path, "--preset", "smoke"]
    text.write_text(real_text())
    first = result("prepare", text, *arguments)
    text.write_bytes(real_text().replace("\n", "\r\n").encode("utf-16"))
    assert result("prepare", text, *arguments) == first
    text.write_text(real_text()[:60_000])
    second = result("prepare", text, *arguments)
    assert second["version"] != first["version"]
    assert result("prepare", "my-notes", *arguments) == second
    shard = Path(first["path"], "train.bin")
    content = shard.read_bytes()
    shutil.rmtree(first["path"])
    assert dvc(tmp_path, "checkout") == 0
    assert shard.read_bytes() == content
    assert result("prepare", f"my-notes/{first['version']}", *arguments) == first


def test_a_folder_that_holds_the_workspace_gives_only_the_users_text(workspace):
    (workspace / "mine.txt").write_text(real_text())
    first = result("prepare", workspace, "--workspace", workspace)
    assert first["documents"] == 1
    assert result("prepare", workspace, "--workspace", workspace) == first


@pytest.mark.parametrize("folder", ["data", "corpora/sample"])
def test_a_users_folder_is_not_adopted(tmp_path, text_file, folder):
    (tmp_path / folder).mkdir(parents=True)
    (tmp_path / folder / "mine.txt").write_text("mine")
    before = sorted(tmp_path.rglob("*"))
    status, _, message = call("prepare", *([] if folder == "data" else [text_file]), "--workspace", tmp_path)
    assert (status, "--workspace" in message) == (2, True)
    assert sorted(tmp_path.rglob("*")) == before
