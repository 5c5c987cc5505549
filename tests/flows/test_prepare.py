import gzip
import json
import os
import shutil
from pathlib import Path

import pytest

from card.data import shards, survey
from flows import cluster, prepare
from flows.workspace import stamps
from tests.commands import call, dvc, result
from tests.models import real_text

PROJECT = Path(__file__).parents[2]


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


def test_unchanged_files_are_not_read_again_and_a_change_in_disguise_is(tmp_path, monkeypatch):
    monkeypatch.setattr(stamps, "_SETTLED_NANOSECONDS", 0)
    (text := tmp_path / "a.txt").write_text(real_text())
    words = ["prepare", text, "--workspace", tmp_path, "--preset", "smoke"]
    first = result(*words)
    with monkeypatch.context() as patch:
        patch.delattr(prepare, "Survey")
        assert result(*words) == first
    before = text.stat()
    text.write_text(real_text().replace("graph", "grape"))
    os.utime(text, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert result(*words)["version"] != first["version"]


def test_a_corpus_changed_behind_dvcs_back_is_refused_and_can_be_brought_back(workspace, text_file):
    here = ["--workspace", workspace, "--preset", "smoke"]
    first = result("prepare", "sample", *here)
    content = (shard := Path(first["path"], "train.bin")).read_bytes()
    shard.write_bytes(content[:-2] + bytes([content[-2] ^ 1, 0]))
    for words in ["train", "sample"], ["train", text_file], ["reproduce", "first-ar"]:
        status, _, message = call(*words, *here[: 2 if "reproduce" in words else 4])
        assert (status, "have changed since" in message) == (2, True)
    shutil.rmtree(first["path"])
    assert result("prepare", "sample", *here) == first
    assert shard.read_bytes() == content


def test_the_files_of_a_glob_make_one_corpus_that_says_what_it_was_made_from(tmp_path):
    (folder := tmp_path / "mes données").mkdir()
    for number in range(3):
        records = ({"id": place, "body": real_text()[place : place + 900]} for place in range(number, 60_000, 2500))
        (folder / f"{number}.jsonl.gz").write_bytes(gzip.compress("\n".join(map(json.dumps, records)).encode()))
    (folder / "9.jsonl.gz").write_bytes(gzip.compress(b""))
    here = ["--workspace", tmp_path]
    status, _, told = call("prepare", folder / "*.gz", *here)
    assert (status, "3 file(s) is in 'body'" in told, "Skipped 1 file(s)" in told) == (0, True, True)
    shown = result("show", "mes-données", *here)
    assert [(each["documents"], each["field"]) for each in shown["files"]] == [(24, "body")] * 3
    assert result("prepare", *sorted(folder.glob("[0-2]*")), *here)["version"] == shown["version"]
    assert "data.group_field=None" in call("prepare", "mes-données", "data.group_field=id", *here)[2]


@pytest.mark.usefixtures("shared_ray")
def test_ray_tasks_make_the_same_corpus_and_pass_a_refusal_on(tmp_path, monkeypatch):
    (folder := tmp_path / "parts").mkdir()
    for start in range(0, 120_000, 20_000):
        (folder / f"{start:06}.txt").write_text(real_text()[start : start + 20_000])
    here = result("prepare", folder, "--workspace", tmp_path / "here")
    monkeypatch.setattr(cluster, "is_embedded", lambda: False)
    monkeypatch.delattr("card.data.pools.Pool.map")
    monkeypatch.setattr(survey, "_SPOOL_BYTES", 30_000)
    monkeypatch.setattr(shards, "_TASK_BYTES", 10_000)
    monkeypatch.setattr(shards, "_FEW_BYTES", 0)
    assert result("prepare", folder, "--workspace", tmp_path / "there")["version"] == here["version"]
    (folder / "broken.jsonl").write_text('{"text": "a"}\n{')
    status, _, message = call("prepare", folder, "--workspace", tmp_path / "there")
    assert (status, message.count("\n"), "broken.jsonl, line 2" in message) == (2, 1, True)
