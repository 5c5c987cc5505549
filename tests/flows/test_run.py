import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import card
from flows.workspace import Workspace
from flows.workspace.locks import locked
from flows.workspace.registry import Registry
from flows.workspace.runs import Run
from flows.workspace.studies import Study
from tests.commands import SMOKE, beyond_loopback, call, can_isolate, isolated, result, winner_of
from tests.models import real_text


def best(workspace):
    return Registry(Workspace(workspace)).resolve("best")


def test_the_run_promotes_the_fastest_trial_within_one_percent(finished_run):
    found, study = finished_run.result, Study(Workspace(finished_run.workspace), "first")
    trials = study.trials()
    assert (found["study"], found["trials"], found["promoted"], study.status) == ("first", 10, True, "finished")
    assert Path(found["model"]) == best(finished_run.workspace)
    assert not [trial.error for trial in trials if trial.error]
    candidates = [trial.outcome for trial in trials if trial.stage == "decoding" and not trial.baseline]
    limit = 1.01 * min(each.bits_per_byte for each in candidates)
    fastest = max((each for each in candidates if each.bits_per_byte <= limit), key=lambda each: each.bytes_per_second)
    assert card.load(found["model"]).config.decode == fastest.decode
    assert card.load(found["model"]).bundle.head is not None
    assert {"params", "bits_per_byte", "bytes_per_second", "tokens_per_second"} <= found["front"][0].keys()


def test_the_baseline_has_the_winners_budget(finished_run):
    workspace, found = Workspace(finished_run.workspace), finished_run.result
    winner, baseline = Run(workspace, winner_of(workspace.root)), Run(workspace, "first-ar")
    assert (winner.plan.settings.objective.name, baseline.plan.settings.objective.name) == ("card", "ar")
    assert winner.result["tokens"] == baseline.result["tokens"]
    ours, theirs = (found[side][0]["test_bits_per_byte"] for side in ("front", "baselines"))
    assert found["gap_to_baseline"] == pytest.approx(ours / theirs - 1)


def test_a_run_leaves_the_users_home_alone(finished_run):
    assert [path for path in finished_run.home.rglob("*") if path.is_file()] == []


@pytest.mark.skipif(not can_isolate(), reason="needs unshare, ip and strace")
class TestNetwork:
    def test_a_run_touches_nothing_beyond_loopback(self, finished_run):
        assert beyond_loopback(finished_run.trace) == []

    @pytest.mark.parametrize(("command", "path"), [("serve", "/health"), ("dashboard", "/_stcore/health")])
    def test_nor_does_a_server(self, workspace, tmp_path, command, path):
        script = f"""
import http.client
from tests.commands import serving
with serving([{command!r}, "--workspace", {str(workspace)!r}], {path!r}) as (address, _):
    connection = http.client.HTTPConnection(address.removeprefix("http://"))
    upgrade = {{"Upgrade": "websocket", "Connection": "Upgrade", "Sec-WebSocket-Version": "13"}}
    foreign = {{"Origin": "http://foreign.invalid", "Sec-WebSocket-Key": "A" * 22 + "=="}}
    connection.request("GET", "/_stcore/stream", headers=upgrade | foreign)
    assert connection.getresponse().status >= 400
"""
        subprocess.run(
            isolated([sys.executable, "-c", script], tmp_path / "trace"), check=True, cwd=Path(__file__).parents[2]
        )
        assert beyond_loopback(tmp_path / "trace") == []

    def test_the_trace_would_show_it(self, tmp_path):
        script = "import socket; socket.create_server(('0.0.0.0', 0))"
        subprocess.run(isolated([sys.executable, "-c", script], tmp_path / "trace"), check=True)
        assert len(beyond_loopback(tmp_path / "trace")) == 1


def test_eval_generate_and_bench_agree_with_python(workspace, finished_run, tmp_path):
    here, model = ["--workspace", workspace], card.load(best(workspace))
    assert result("eval", "best", "sample", *here)["bits_per_byte"] == pytest.approx(
        finished_run.result["bits_per_byte"]
    )
    (file := tmp_path / "short.txt").write_text("def naïve(): pass\n")
    forced = result("eval", "best", file, "decode.max_steps=1", *here)
    assert (forced["mode"], forced["bytes"]) == ("threshold", 19)
    assert forced["bits_per_byte"] == pytest.approx(model.score(file.read_text(), max_steps=1).bits_per_byte)

    words = ["generate", "best", "--prompt", "x=1", "--max-tokens", 20, "decode.seed=4", *here]
    assert result(*words)["text"] == call(*words)[1].removesuffix("\n") == model.generate("x=1", 20, seed=4).text

    rows = {
        row["mode"]: row for row in result("bench", "best", "--seconds", 0.1, "decode.draft_length=3", *here)["rows"]
    }
    assert list(rows) == ["single", "exact", "threshold"]
    assert (rows["single"]["tokens_per_forward"], rows["single"]["speedup"]) == (1, 1)
    assert 1 < rows["exact"]["tokens_per_forward"] <= 4
    assert len(rows["exact"]["acceptance"]) == 3


def test_promoting_again_mends_a_damaged_copy(workspace):
    weights = best(workspace) / "model.safetensors"
    whole = weights.read_bytes()
    weights.write_bytes(whole[:99])
    assert result("promote", "first", "--workspace", workspace)["model"] == str(weights.parent)
    assert weights.read_bytes() == whole


def test_promote_follows_the_budget_and_the_model_stands_alone(workspace, tmp_path):
    before = best(workspace)
    promoted = result("promote", "first", "--budget", "500%", "--alias", "fast", "--workspace", workspace)
    trials = [trial for trial in Study(Workspace(workspace), "first").trials() if trial.stage == "decoding"]
    trials = [trial for trial in trials if not trial.baseline and not trial.outcome.samples.loops]
    assert promoted["trial"] == max(trials, key=lambda trial: trial.outcome.bytes_per_second).number
    assert best(workspace) == before
    assert {row["alias"] for row in result("list", "--workspace", workspace)["aliases"]} == {"best", "fast"}
    alone = shutil.copytree(promoted["model"], tmp_path / "alone")
    shutil.rmtree(workspace)
    assert card.load(alone).config.decode == promoted["decode"]


@pytest.mark.usefixtures("shared_ray")
class TestWithRay:
    def test_best_is_replaced_only_by_a_better_model_of_its_corpus(self, workspace):
        again = ["run", "sample", *SMOKE, "--name", "first", "--workspace", workspace]
        registry, chosen = Registry(Workspace(workspace)), best(workspace)
        own = registry.current("best")
        worse = registry.store(chosen, {"mode": "threshold", "max_steps": 1})
        registry.point("best", replace(own, model=worse.name, corpus_hash="another"))
        assert (result(*again)["promoted"], best(workspace)) == (False, worse)
        registry.point("best", replace(own, model=worse.name))
        assert (result(*again)["promoted"], best(workspace)) == (True, chosen)

        longer = result("train", "sample", *SMOKE, "train.steps=150", "--workspace", workspace)["model"]
        better = registry.store(Path(longer), {"mode": "single"})
        registry.point("best", replace(own, model=better.name))
        status, out, _ = call(*again)
        assert (status, best(workspace), "it is better" in out, "card promote first" in out) == (0, better, True, True)

    def test_a_name_continues_its_own_plan_only(self, workspace):
        words = ["train", "sample", *SMOKE, "--name", "mine", "--workspace", workspace]
        first = result(*words)
        assert {"run", "model", "bits_per_byte", "steps", "train_seconds", "tokens_per_second"} <= first.keys()
        assert result(*words) == first
        status, _, message = call(*words, "train.seed=1")
        assert (status, "train.seed was 0, now 1" in message) == (2, True)
        with locked(workspace / "results/runs/mine"):
            assert "in use by process" in call(*words)[2]

    def test_adapt_and_sweep_take_a_model_from_another_corpus(self, workspace, short_model, tmp_path):
        (other := tmp_path / "other.txt").write_text(real_text(200_000)[120_000:])
        adapted = result("adapt", short_model, other, *SMOKE, "decode.draft_length=3", "--workspace", workspace)
        assert adapted["tokens_per_forward"] > 1
        assert json.loads(Path(adapted["model"], "config.json").read_text())["draft_head"]
        swept = result("sweep", other, "--model", adapted["run"], *SMOKE, "--trials", 2, "--workspace", workspace)
        assert swept["trials"] == 2
