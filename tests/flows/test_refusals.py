import socket
import subprocess
import sys

import pytest

from flows import cluster
from tests.commands import call
from tests.models import real_text


@pytest.fixture(autouse=True)
def no_ray(monkeypatch):
    monkeypatch.setattr(cluster, "connected", lambda: pytest.fail("Ray was started"))


def assert_refused(folder, words, cause):
    before = {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}
    status, out, message = call(*words)
    assert (status, out) == (2, "")
    assert cause in message.splitlines()[-1]
    assert {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")} == before


@pytest.mark.parametrize("command", ["run", "prepare", "train", "sweep"])
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "does not exist"),
        (b"", "empty"),
        (b" \n", "empty"),
        (bytes(range(256)) * 99, "binary"),
        (b"Hello.", "too short"),
    ],
)
def test_bad_text(tmp_path, command, content, cause):
    if content is not None:
        (tmp_path / "a.txt").write_bytes(content)
    assert_refused(tmp_path, [command, tmp_path / "a.txt", "--workspace", tmp_path / "new"], cause)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["run", "objective.decay=2"], "at most 1"),
        (["run", "train.step=2"], "train.steps?"),
        (["run", "--preset", "smal"], "small?"),
        (["run", "--name", "../out"], "cannot be a name"),
        (["run", "objective.name=ar"], "card train"),
        (["run", "--trials", "0"], "sweep.trials"),
        (["train", "train.workers=5000", "train.batch_size=5000"], "Ask for fewer"),
        (["train", "train.max_seconds=null", "train.epochs=null"], "no budget"),
        (["train", "--config", "missing.yaml"], "does not exist"),
        (["trian"], "train?"),
        (["serve"], "card run"),
        (["promote", "nothing"], "no study"),
        (["promote", "nothing", "--budget", "1"], "1%"),
        (["promote", "nothing", "--budget", "1%", "--trial", "2"], "only one"),
        (["promote", "--rollback"], "no alias"),
        (["generate", "nothing"], "not a model"),
        (["generate", "best", "train.seed=1"], "no effect"),
        (["generate", "best", "--temperature", "0"], "decode.temperature=VALUE"),
        (["train", "--name", "best"], "alias"),
        (["show", "nothing"], "no study, comparison, alias, run or corpus"),
        (["sweep", "--space", "maskin"], "masking?"),
        (["sweep", "--from", "nothing"], "no study"),
        (["sweep", "sweep.trial_cpus=100000"], "Ask for fewer"),
        (["sweep", "--storage", "nonsense://me:hunter2@"], "cannot be opened"),
    ],
)
def test_bad_arguments(tmp_path, words, cause):
    assert_refused(tmp_path, [*words, "--workspace", tmp_path], cause)


def test_text_shorter_than_the_window(tmp_path):
    (tmp_path / "a.txt").write_text(real_text()[:12_000])
    assert_refused(
        tmp_path, ["train", tmp_path / "a.txt", "model.context=20000", "--workspace", tmp_path / "new"], "model.context"
    )


@pytest.mark.parametrize("command", ["serve", "dashboard"])
def test_a_port_in_use(workspace, command):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert_refused(workspace, [command, "--port", taken.getsockname()[1], "--workspace", workspace], "is in use")


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", "model.safetensors"])
def test_a_damaged_model(workspace, name):
    path = workspace / "results/runs/first-ar/model" / name
    path.write_bytes(path.read_bytes()[:100])
    assert_refused(workspace, ["generate", "first-ar", "--workspace", workspace], "Restore it")


@pytest.mark.parametrize("words", [["--help"], ["run", "--help"], ["list"], ["promote", "first"]])
def test_light_commands_import_nothing_heavy(workspace, words):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "flows.cli", *words], cwd=workspace, capture_output=True, text=True
    )
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0
    assert "flows.cli.main" in imported
    assert not imported & {"torch", "ray", "optuna", "streamlit"}
