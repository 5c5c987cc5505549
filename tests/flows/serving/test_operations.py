"""Promotions, faults, overload and stopping, on a real Ray Serve."""

import contextlib
import http.client
import json
import os
import signal
import urllib.request
from dataclasses import replace
from pathlib import Path

import openai
import psutil
import pytest
import torch

import card
from card import devices
from flows.workspace import Workspace
from flows.workspace.registry import Registry
from tests.commands import call, eventually, fetch, serving
from tests.flows.serving.endpoint import described, engines_of, figures, promote_endless

SECRET_PROMPT = "a prompt for nobody's log"
ENDLESS = {"model": "best", "prompt": SECRET_PROMPT, "max_tokens": 30_000, "temperature": 0, "stream": True}


class Server:
    def __init__(self, root, address, process):
        self.root, self.address, self.process = root, address, process
        self.client = openai.OpenAI(base_url=f"{address}/v1", api_key="unused", max_retries=0)

    def stream(self, **changes):
        stream = self.client.completions.create(**ENDLESS | changes)
        return next(stream), stream

    def short(self, **changes):
        return self.client.completions.create(**ENDLESS | {"max_tokens": 4, "stream": False} | changes)

    def said(self, words):
        return eventually(lambda: words in (self.root / "log").read_text())

    def health(self):
        return json.loads(fetch(f"{self.address}/health")[2])["status"]


@contextlib.contextmanager
def started(root, *settings):
    promote_endless(root, 2.0)
    with (
        (root / "log").open("w") as log,
        serving(["serve", "--workspace", root, *settings], "/health", stderr=log) as running,
    ):
        yield Server(root, *running)


@pytest.fixture(scope="module")
def running(finished_run, tmp_path_factory):
    with started(
        tmp_path_factory.mktemp("ops"), "serve.batch_size=2", "serve.queue=1", "serve.stall_seconds=4"
    ) as server:
        yield server


@pytest.fixture
def server(running):
    eventually(lambda: figures(running.address, "card_running") == figures(running.address, "card_queue") == [0])
    return running


def test_health_says_starting_until_it_is_ready(server):
    replies = [(status, json.loads(body)["status"]) for status, body in server.process.health_replies if status]
    assert list(dict.fromkeys(replies)) == [(503, "starting"), (200, "ready")]


def test_metrics_count_what_was_delivered(server):
    names = "requests_total", "generated_tokens_total", "forwards_total", "time_to_first_token_seconds_count"
    before = [sum(figures(server.address, f"card_{name}", model="best")) for name in names]
    server.short(max_tokens=12, extra_body={"block_size": 4, "max_steps": 1})
    after = [sum(figures(server.address, f"card_{name}", model="best")) for name in names]
    assert [new - old for new, old in zip(after, before, strict=True)] == [1, 12, 3, 1]
    assert figures(server.address, "card_tokens_per_forward") > [1]
    assert figures(server.address, "card_tokens_per_second") > [0]


def test_requests_and_replies_far_larger_than_a_pipe_holds(server):
    assert server.short(prompt=[[7] * 2000] * 128, max_tokens=0).usage.prompt_tokens == 128 * 2001
    (choice,) = server.short(prompt="a" * 4000, echo=True, logprobs=20, max_tokens=0).choices
    assert len(choice.logprobs.top_logprobs) == 4000


def test_a_full_queue_gives_429_and_a_client_that_leaves_makes_room(server):
    _, stream = server.stream(n=3)
    eventually(lambda: (figures(server.address, "card_running"), figures(server.address, "card_queue")) == ([2], [1]))
    with pytest.raises(openai.RateLimitError, match="queue is full") as refusal:
        server.short()
    assert (refusal.value.response.headers["retry-after"], server.health()) == ("1", "ready")
    stream.close()
    eventually(lambda: figures(server.address, "card_running") == [0], seconds=10)
    assert server.short().usage.completion_tokens == 4


def test_a_client_that_gives_up_on_a_whole_reply_frees_its_place_too(server):
    before = sum(figures(server.address, "card_requests_total", status="499"))
    with pytest.raises(openai.APITimeoutError):
        server.short(max_tokens=30_000, timeout=0.5)
    eventually(lambda: figures(server.address, "card_running") == [0], seconds=10)
    assert sum(figures(server.address, "card_requests_total", status="499")) == before + 1


def test_a_promotion_switches_while_a_stream_stays_on_its_model(server):
    old = card.load(Registry(Workspace(server.root)).resolve("best"))
    first, stream = server.stream(logprobs=0)
    folder = promote_endless(server.root, 3.0)
    eventually(lambda: server.short().system_fingerprint != first.system_fingerprint)
    assert server.said(f"best is now the model {folder.name}")
    rated = server.short(echo=True, logprobs=0, max_tokens=0).choices[0].logprobs.token_logprobs
    assert sum(rated) == pytest.approx(card.load(folder).score(SECRET_PROMPT).log_likelihood, rel=1e-5)

    made, tokens = sum(figures(server.address, "card_generated_tokens_total")), first.choices[0].logprobs.tokens
    for chunk in stream:
        assert chunk.system_fingerprint == first.system_fingerprint
        if len(tokens := tokens + chunk.choices[0].logprobs.tokens) > made:
            break
    stream.close()
    request = old.sequence(SECRET_PROMPT, len(tokens), temperature=0).request
    (sequence,) = old.engine.run([replace(request, alternatives=0)])
    assert chunk.choices[0].logprobs.token_logprobs[-1] == pytest.approx(sequence.notes[-1].log_probability, abs=1e-3)


def test_a_stalled_engine_breaks_its_streams_fails_health_and_is_replaced(server):
    (engine,), (_, stream) = engines_of(server.process), server.stream()
    engine.suspend()
    with pytest.raises(openai.APIError, match="restarting"):
        list(stream)
    assert server.health() == "restarting"
    eventually(lambda: server.health() == "ready")
    assert (engine.is_running(), server.short().usage.completion_tokens) == (False, 4)
    assert server.said("The engine stalled")


def test_a_pause_for_a_timing_is_no_stall(server):
    (engine,), (_, stream) = engines_of(server.process), server.stream()
    with devices.alone(torch.device("cpu")), pytest.raises(psutil.TimeoutExpired):
        engine.wait(5)
    assert server.short().usage.completion_tokens == 4
    stream.close()


def test_a_model_that_does_not_load_leaves_the_old_one_serving_even_in_a_new_replica(server):
    before = server.short().system_fingerprint
    promote_endless(server.root, 4.0, lambda folder: os.truncate(folder / "model.safetensors", 1000))
    assert "damaged" in eventually(lambda: described(server.address)["load_error"])
    assert server.said("did not load")
    assert (server.short().system_fingerprint, figures(server.address, "card_model_load_failed")) == (before, [1])

    (engine,), (_, stream) = engines_of(server.process), server.stream()
    engine.parent().kill()
    with pytest.raises(openai.APIError, match="replica was lost"):
        list(stream)
    assert server.short().system_fingerprint == before
    eventually(lambda: not engine.is_running() or engine.status() == psutil.STATUS_ZOMBIE)

    assert call("promote", "--rollback", "--workspace", server.root)[0] == 0
    eventually(lambda: not described(server.address)["load_error"])


def test_no_log_has_a_prompt(server):
    server.short()
    with pytest.raises(openai.BadRequestError):
        server.short(prompt=[SECRET_PROMPT, 1])
    scratch = Path(engines_of(server.process)[0].environ()["CARD_RAY_SCRATCH"])
    logs = [server.root / "log", *(path for path in scratch.glob("session_latest/logs/**/*") if path.is_file())]
    assert len(logs) > 10
    assert [path for path in logs if b"nobody" in path.read_bytes()] == []


def test_deadlines_and_then_sigterm_drains(finished_run, tmp_path):
    with started(tmp_path, "serve.timeout_seconds=20") as server:
        children = psutil.Process(server.process.pid).children(recursive=True)
        raw = urllib.request.urlopen(f"{server.address}/v1/completions", json.dumps(ENDLESS).encode())
        # Paused, the engine meets no deadline however fast it is. The deadline leaves a busy machine time to drain.
        with devices.alone(torch.device("cpu")), pytest.raises(openai.InternalServerError, match="deadline") as refusal:
            server.short(max_tokens=30_000)
        with pytest.raises(http.client.IncompleteRead) as broken:
            raw.read()
        events = broken.value.partial
        assert (refusal.value.status_code, b"deadline" in events, b"[DONE]" in events) == (504, True, False)

        _, stream = server.stream(max_tokens=600)
        with devices.alone(torch.device("cpu")):
            server.process.send_signal(signal.SIGTERM)
            eventually(lambda: server.health() == "draining")
            with pytest.raises(openai.InternalServerError, match="draining"):
                server.short()
        assert list(stream)[-1].choices[0].finish_reason == "length"
        assert server.process.wait(60) == 0
    assert [each for each in children if each.is_running() and each.status() != psutil.STATUS_ZOMBIE] == []


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--host", "0.0.0.0"], "CARD_API_KEY"),
        (["serve.replicas=1000"], "do not fit"),
        (["serve.replicas=2", "serve.max_replicas=1"], "at least serve.replicas"),
        (["best", "bset"], "not a model folder"),
    ],
)
def test_what_cannot_start_is_refused_before_ray_does(tmp_path, monkeypatch, words, cause):
    monkeypatch.delenv("CARD_API_KEY", raising=False)
    promote_endless(tmp_path, 2.0)
    status, _, message = call("serve", *words, "--workspace", tmp_path)
    assert (status, cause in message) == (2, True), message
