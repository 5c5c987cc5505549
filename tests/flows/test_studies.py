"""Studies on a real Ray: reuse, pruning, faults, seeds and scale."""

import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import optuna
import psutil
import pytest
import torch
from optuna.storages.journal import JournalFileBackend, JournalStorage
from safetensors.torch import load_file

from card.errors import UserError
from flows.sweeping.checkpoints import Trainings
from flows.sweeping.sweep import Sweep
from flows.workspace import Workspace
from flows.workspace.runs import Run
from flows.workspace.studies import Study
from tests.commands import (
    AS_IN_A_TERMINAL,
    CARD,
    SHORT,
    SMOKE,
    beyond_loopback,
    call,
    can_isolate,
    eventually,
    is_titled,
    isolated,
    result,
    winner_of,
)


def trials_of(workspace, name, stage=None):
    return [trial for trial in Study(Workspace(workspace), name).trials() if stage in (None, trial.stage)]


def optuna_trials(storage):
    return [
        trial
        for study in optuna.get_all_study_names(storage)
        for trial in optuna.load_study(study_name=study, storage=storage).trials
    ]


def space_file(folder, text):
    (folder / "space.yaml").write_text(text)
    return ["--space", folder / "space.yaml"]


def test_every_trial_scores_the_same_passages_and_finalists_the_test_split_too(finished_run):
    trainings, decodings = (trials_of(finished_run.workspace, "first", stage) for stage in ("training", "decoding"))
    assert [trial.label for trial in trainings if trial.number in (0, 2)] == ["paper λ 1.5 p 0.5 β 1", "ar"]
    passages = [trial.final.single.bytes for trial in trainings if trial.state == "complete"]
    assert len({tuple(each) for each in (*passages, *(trial.decoded.quality.bytes for trial in decodings))}) == 1
    for point in finished_run.result["front"]:
        assert point["test_bits_per_byte"] not in (None, point["bits_per_byte"])


def test_optuna_holds_the_same_trials(workspace):
    study = Study(Workspace(workspace), "first")
    stored = optuna_trials(JournalStorage(JournalFileBackend(str(study.optuna_file))))
    assert [trial.user_attrs["trial"] for trial in stored] == list(range(10))
    assert [trial.values[0] for trial in stored[4:]] == [trial.decoded.bits_per_byte for trial in study.trials()[4:]]
    assert stored[3].params == study.trials()[3].params


def end(process, ending):
    """As `kill -9` or a terminal's Ctrl-C would, and see every process that it started go too."""
    children = psutil.Process(process.pid).children(recursive=True)
    (os.kill if ending == signal.SIGKILL else os.killpg)(process.pid, ending)
    process.communicate(timeout=60)
    assert (process.returncode, len(children) > 2) == (-9 if ending == signal.SIGKILL else 130, True)
    deadline = time.monotonic() + 30
    while alive := [child for child in children if child.is_running() and child.status() != psutil.STATUS_ZOMBIE]:
        assert time.monotonic() < deadline, alive
        time.sleep(0.2)


def test_a_study_killed_in_a_full_training_keeps_its_checkpoint(workspace):
    words = ["sweep", "sample", *SMOKE, "--space", "decoding", "train.steps=99999", "train.checkpoint_every=5"]
    process = subprocess.Popen([*CARD, *words, "--name", "long", "--workspace", workspace], **AS_IN_A_TERMINAL)
    run = Run(Workspace(workspace), "long-card")
    while not run.checkpoints.exists:
        assert process.poll() is None
        time.sleep(0.2)
    end(process, signal.SIGKILL)
    assert (run.status, run.checkpoints.exists) == ("interrupted", True)


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT], ids=["kill -9", "Ctrl-C"])
def test_a_killed_study_leaves_no_process_and_the_same_command_continues_it(shared_ray, workspace, short_model, ending):
    words = ["sweep", "sample", "--model", short_model, *SMOKE, "--trials", "9", "--workspace", workspace]
    process = subprocess.Popen([*CARD, *words], stderr=subprocess.PIPE, text=True, **AS_IN_A_TERMINAL)
    next(line for line in process.stderr if line.startswith("  trial 2 "))
    end(process, ending)
    study = Study.all(Workspace(workspace))[-1]
    before = study.trials()
    assert (study.status, 3 <= len(before) < 9) == ("interrupted", True)
    again = result(*words)
    assert (again["study"], again["trials"]) == (study.name, 9)
    assert [trial.ended for trial in study.trials()[: len(before)]] == [trial.ended for trial in before]


def test_a_study_runs_on_two_nodes_with_a_database_and_beside_another(workspace, short_model, tmp_path):
    script = """
import os, subprocess, sys
from unittest.mock import patch
from flows import cluster
cluster.configure()
from ray._private.node import Node
from ray.cluster_utils import Cluster
with patch.object(Node, "start_api_server"):
    nodes = Cluster(True, head_node_args={"num_cpus": 1, "include_dashboard": False, "object_store_memory": 10**8})
    nodes.add_node(num_cpus=1, object_store_memory=10**8)
try:
    environment = os.environ | {"RAY_ADDRESS": nodes.address}
    model, *command = sys.argv[1:]
    refused = subprocess.run([*command, "train.workers=3"], env=environment, capture_output=True, text=True)
    assert (refused.returncode, "there are 2 CPUs" in refused.stderr) == (2, True), refused.stderr
    left = ["sweep.head_share=0", "model.context=16", "sweep.training_trials=1", "--name", "left"]
    own = left, ["--model", model, "--name", "right"]
    both = [subprocess.Popen([*command, *words], env=environment) for words in own]
    assert [each.wait() for each in both] == [0, 0]
finally:
    nodes.shutdown()
"""
    url = f"sqlite:///{tmp_path}/optuna.db"
    optuna.storages.RDBStorage(url)
    command = [*CARD, "sweep", "sample", *SMOKE, "--trials", "2", "--workspace", workspace]
    command, trace = [sys.executable, "-c", script, short_model, *command], tmp_path / "trace"
    environment = os.environ | {"CARD_OPTUNA_URL": url}
    subprocess.run(isolated(command, trace, sends=False) if can_isolate() else command, check=True, env=environment)
    assert not (can_isolate() and beyond_loopback(trace))
    for name, trials in ("left", 6), ("right", 2):
        assert Study(Workspace(workspace), name).status == "finished"
        assert [trial.error for trial in trials_of(workspace, name)] == [None] * trials
    assert len(optuna_trials(url)) == 8
    assert not [path for path in workspace.rglob("*.json*") if "optuna.db" in path.read_text()]


@pytest.fixture
def trained_only(monkeypatch):
    """Runs a sweep, and interrupts it once it has chosen its checkpoints."""

    def interrupt(self):
        raise KeyboardInterrupt

    def sweep(*words):
        status, _, message = call("sweep", *words)
        assert status == 130, message

    monkeypatch.setattr(Sweep, "_models", interrupt)
    return sweep


@pytest.mark.usefixtures("shared_ray")
class TestWithRay:
    def test_a_second_study_reuses_every_run_and_further_seeds_train_only_the_finalists(self, workspace):
        before = {run.name for run in Run.all(Workspace(workspace))}
        found = result("sweep", "sample", *SMOKE, "--name", "again", "--seeds", 2, "--workspace", workspace)
        role = winner_of(workspace).removeprefix("first-")
        assert {run.name for run in Run.all(Workspace(workspace))} - before == {f"again-{role}-seed1", "again-ar-seed1"}
        assert {point["seeds"] for point in (*found["front"], *found["baselines"])} == {2}
        first, second = trials_of(workspace, "again")[-1].decoded.tests
        assert (first.bytes == second.bytes, first.nats == second.nats) == (True, False)

    def test_a_study_extends_refuses_another_space_and_seeds_a_narrower_one(self, workspace, short_model, tmp_path):
        here = ["--workspace", workspace]
        words = ["sweep", "sample", "--model", short_model, "--name", "wide", *SMOKE, "decode.block_size=9", *here]
        assert result(*words, "--trials", 3)["trials"] == 3
        assert result("sweep", "--name", "wide", "--trials", 8, *here)["trials"] == 8
        wide = trials_of(workspace, "wide")
        assert {trial.decoded.decode["block_size"] for trial in wide} == {9}
        narrow = space_file(
            tmp_path,
            "search: {decode.threshold: {range: [0.5, 1]}, "
            "decode.block_size: {choice: [9]}, decode.max_steps: {integer: [1, 9]}}",
        )
        assert "another space" in call(*words, *narrow)[2]

        result("sweep", "--from", "wide", *narrow, "--name", "narrow", "--trials", 3, *here)
        fitting = [
            t.params
            for t in wide
            if t.params.get("decode.threshold", 1) >= 0.5 and t.params.get("decode.max_steps", 1) <= 9
        ]
        trials = trials_of(workspace, "narrow")
        assert 2 < len(fitting) < 8
        assert [trial.params for trial in trials if trial.source == "wide"] == fitting
        assert len(trials) == len(fitting) + 1

    def test_poor_trainings_are_pruned_and_a_failed_one_does_not_end_the_study(self, workspace, tmp_path):
        space = space_file(tmp_path, """
always:
  - {train.learning_rate: 0.03}
  - {train.learning_rate: 0.04}
  - {model.context: 16, train.batch_size: 32, data.vocab_size: 300}
search:
  train.learning_rate: {grid: [0.00001]}
  train.precision: {choice: [fp32]}
  train.steps: {grid: [40]}
  data.tokenizer: {choice: [bpe]}
  model.context: {grid: [128, 40000]}
  data.vocab_size: {grid: [100000], when: {model.context: 40000}}
""")  # fmt: skip
        result(
            "sweep",
            "sample",
            *SMOKE,
            *space,
            "--name",
            "rough",
            "sweep.training_trials=4",
            "sweep.checkpoints=2",
            "sweep.trials=2",
            "sweep.head_share=0",
            "--workspace",
            workspace,
        )
        trainings = trials_of(workspace, "rough", "training")
        assert [trial.state for trial in trainings] == ["complete"] * 5 + ["pruned", "failed"]
        assert "too short" in trainings[-1].error
        assert trainings[3].final.single.bytes == trainings[0].final.single.bytes
        study = Study(Workspace(workspace), "rough")
        states = [
            trial.state.name for trial in optuna_trials(JournalStorage(JournalFileBackend(str(study.optuna_file))))
        ]
        assert states[5:7] == ["PRUNED", "FAIL"]
        decodings = [trial for trial in trials_of(workspace, "rough", "decoding") if not trial.baseline]
        assert len({trial.decoded.model for trial in decodings}) == len(study.kept.checkpoints) == 2

    def test_a_trial_whose_process_is_killed_fails_alone(self, workspace, short_model):
        study = Study(Workspace(workspace), "starved")

        def kill_as_the_kernel_would():
            eventually(lambda: study.exists and len(study.trials()) >= 2)
            workers = psutil.Process().children(recursive=True)
            eventually(lambda: [each for each in workers if is_titled(each, "Trainable.train")], 30)[0].kill()

        with ThreadPoolExecutor() as pool:
            killed = pool.submit(kill_as_the_kernel_would)
            words = ["sweep", "sample", "--model", short_model, *SMOKE, "sweep.timing_seconds=0.5", "--trials", 6]
            result(*words, "--name", "starved", "--workspace", workspace)
        killed.result()
        (cause,) = [trial.error for trial in study.trials() if trial.error]
        assert ("memory" in cause, len(study.trials()), study.trials()[-1].state) == (True, 6, "complete")

    def test_a_checkpoint_that_fails_at_full_length_gives_way_to_the_next_best(
        self, workspace, monkeypatch, trained_only
    ):
        train = Trainings.train

        def fail_the_first(self, jobs):
            if not self.study.kept.checkpoints and all(trial.stage != "full training" for trial in self.study.trials()):
                run, plan = jobs[0]
                with run.claimed(plan):
                    run.fail("diverged")
                raise UserError("diverged")
            train(self, jobs)

        monkeypatch.setattr(Trainings, "train", fail_the_first)
        here = ["--name", "s", "--workspace", workspace]
        trained_only("sample", *SHORT, "sweep.head_share=0", *here)
        (failed,) = trials_of(workspace, "s", "full training")
        (kept,) = Study(Workspace(workspace), "s").kept.checkpoints
        assert (failed.error, kept.params != failed.params) == ("diverged", True)

    def test_a_trial_with_several_workers_goes_through_ray_train(self, workspace, monkeypatch, trained_only):
        monkeypatch.setattr(Trainings, "train", lambda self, jobs: None)
        words = ["sample", *SHORT, "train.workers=2", "train.steps=8", "sweep.training_trials=1"]
        trained_only(*words, "--name", "pairs", "--workspace", workspace)
        trainings = trials_of(workspace, "pairs", "training")
        assert [trial.error for trial in trainings] == [None, None]
        assert [Run(Workspace(workspace), trial.outcome.run).result["workers"] for trial in trainings] == [2, 2]

    def test_continuing_a_study_trains_a_cleaned_run_again_to_the_same_weights(self, workspace):
        weights = (model := workspace / "results/runs/first-ar-head/model") / "draft_head.safetensors"
        before, here = load_file(weights), ["--workspace", workspace]
        shutil.rmtree(model)
        assert "--name first" in call("promote", "first", "--trial", 8, *here)[2]
        assert result("sweep", "--name", "first", *here)["trials"] == 10
        torch.testing.assert_close(load_file(weights), before)
