"""Promotion and its history, exports, clean-up, and which runs count as the same."""

import csv
import shutil
from dataclasses import replace

import pandas
import pytest

import card
from flows.export import export
from flows.workspace import Workspace
from flows.workspace.locks import held
from flows.workspace.registry import Registry
from flows.workspace.runs import Run
from tests.commands import call, result, winner_of
from tests.trials import decoding


def test_rollback_undoes_one_change_at_a_time_and_the_history_says_why(workspace):
    here = ["--workspace", workspace, "--alias", "live"]
    models = [result("promote", "first", "--trial", number, *here)["model"] for number in (4, 6, 7, 7)]
    assert card.load(models[1]).config.decode["mode"] == "threshold"
    assert [result("promote", "--rollback", *here)["model"] for _ in range(2)] == [models[1], models[0]]
    assert str(Registry(Workspace(workspace)).resolve("live")) == models[0]
    assert "no earlier model" in call("promote", "--rollback", *here)[2]
    assert "name of a run" in call("promote", "first", "--alias", "first-ar", *here[:2])[2]
    reasons = [entry["reason"] for entry in result("show", "live", *here[:2])["history"]]
    assert reasons == ["chosen by its number"] * 4 + ["rolled back"] * 2


def test_show_prints_the_front_and_exports_every_trial(workspace, finished_run, tmp_path):
    files = [tmp_path / "t.csv", tmp_path / "t.parquet"]
    shown = result("show", "first", "--export", files[0], "--export", files[1], "--workspace", workspace)
    assert shown["front"] == finished_run.result["front"]
    for table in pandas.read_csv(files[0]), pandas.read_parquet(files[1]):
        assert list(table.trial) == list(range(10))
        assert sorted(table[table.front].bits_per_byte) == pytest.approx(
            [each["bits_per_byte"] for each in shown["front"]]
        )
    assert result("show", "first-ar", "--workspace", workspace)["settings"]["objective.name"] == "ar"


def test_a_sample_is_no_formula_in_a_spreadsheet(tmp_path):
    export([decoding(0, 1, 1)], tmp_path / "t.csv")
    assert next(csv.DictReader((tmp_path / "t.csv").open()))["sample"] == "'=1+1"


def test_clean_removes_only_what_nothing_refers_to(workspace):
    here, runs, models = ["--workspace", workspace], workspace / "results/runs", workspace / "results/models"
    for name in "orphan", "served":
        shutil.copytree(runs / "first-ar", runs / name)
    mine = shutil.copytree(runs / "first-ar", runs / "mine") / "run.json"
    mine.write_text(mine.read_text().replace('"study": "first"', '"study": null'))
    shutil.copytree(runs / "first-ar/model", models / "put here by hand")
    unaliased = Registry(Workspace(workspace)).store(runs / "first-ar/model", {"mode": "single"})
    former = Registry(Workspace(workspace)).resolve("best")
    result("promote", "first", "--trial", 7, *here)

    with held(runs / "served/model"):
        listed = result("clean", "--dry-run", *here)
        assert (runs / "orphan/model").exists()
        assert result("clean", *here) == listed | {"dry_run": False}
    removed = {workspace / path for path in listed["removed"]}
    baselines = {runs / "first-ar/model", runs / "first-ar-head/model"}
    assert removed - baselines == {runs / "orphan/model", unaliased}
    assert not any(path.exists() for path in removed)
    assert card.load(former) and card.load(result("promote", "first", "--any-objective", *here)["model"])
    assert Run(Workspace(workspace), "orphan").status == "cleaned"


def test_a_run_is_reused_only_if_all_that_shaped_it_is_the_same(workspace, monkeypatch):
    place = Workspace(workspace)
    model, head = (Run(place, winner_of(workspace) + ending) for ending in ("", "-head"))

    def twins(plan, **changes):
        return list(Run.twins(place, replace(plan, settings=plan.settings.changed(changes))))

    assert twins(model.plan, **{"decode.block_size": 2, "train.checkpoint_every": 3}) == [model]
    assert twins(head.plan) == [head]
    for change in {"train.seed": 1}, {"model.layers": 1}, {"objective.branches": 2}, {"data.vocab_size": 300}:
        assert twins(model.plan, **change) == []
    assert twins(replace(model.plan, corpus="corpora/sample/other")) == []
    assert twins(replace(head.plan, base="results/runs/first-ar/model")) == []
    monkeypatch.setattr("flows.workspace.runs.training_code_hash", lambda: "edited")
    assert twins(model.plan) == []
