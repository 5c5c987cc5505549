"""What earlier versions wrote still opens whole. An archive here is never written again."""

import json
import shutil
import tarfile
from pathlib import Path

import pytest

from card.records import FORMAT
from flows.workspace import Workspace
from flows.workspace.runs import Run
from tests.commands import result
from tests.stored.make import UNFINISHED


@pytest.fixture(params=range(1, FORMAT + 1))
def stored(request, tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).with_name(f"format-{request.param}.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return json.loads((tmp_path / "expected.json").read_text())


def test_every_record_opens_and_every_model_scores_as_it_did(stored):
    listed = result("list")
    assert all(listed.values())
    for kind, key in ("runs", "run"), ("comparisons", "comparison"), ("aliases", "alias"), ("corpora", "corpus"):
        for name in (row[key] for row in listed[kind]):
            assert result("show", name)[key] == name
    for then, now in zip(stored["front"], result("show", "study")["front"], strict=True):
        assert {key: now[key] for key in then} == then
    assert result("promote", "study", "--alias", "again")["model"].endswith(listed["aliases"][0]["model"])
    shutil.rmtree(next(Path("corpora/manual").glob("[!.]*/")))
    for model, bits_per_byte in stored["bits_per_byte"].items():
        assert result("eval", model, "manual")["bits_per_byte"] == pytest.approx(bits_per_byte, rel=1e-4)


@pytest.mark.usefixtures("shared_ray")
def test_a_run_goes_on_from_its_checkpoint(stored):
    run = Run(Workspace(Path.cwd()), "unfinished")
    logged = run.metrics.read()
    assert (run.status, result(*UNFINISHED)["steps"]) == ("interrupted", 600)
    assert run.metrics.read()[: len(logged)] == logged
    assert run.metrics.latest().loss < logged[-1].loss
