"""The engine's loop and its bound on memory, without Ray."""

import contextlib
import threading
from collections import defaultdict
from multiprocessing import Pipe

import pytest

import card
from card.decoding import single
from card.decoding.request import Request
from card.errors import UserError
from card.settings import DecodeSettings, ServeSettings
from flows.serving.engine_process import EngineLoop
from flows.serving.errors import ApiError
from flows.serving.messages import Cancel, Job, Setup, Source
from flows.serving.residency import NoRoom, Residency
from tests.commands import eventually
from tests.models import endless_model

GREEDY = DecodeSettings(mode="single", temperature=0)


def setup(**settings):
    return Setup(ServeSettings(**settings), compile=False, threads=1, host_bytes=10**9)


@pytest.fixture
def sources(tmp_path):
    return [Source.of(endless_model(tmp_path / str(n), sharpness=n + 1.0, context=1024)) for n in range(3)]


def outcomes(messages, wanted, **settings):
    """The text or the error of each of the first `wanted` jobs to end."""
    ours, theirs = Pipe()
    for message in messages:
        ours.send(message)

    def run():
        with contextlib.suppress(EOFError, ConnectionError):
            EngineLoop(theirs, setup(**settings)).run()

    (thread := threading.Thread(target=run)).start()
    texts, ended = defaultdict(str), {}
    with ours:
        while len(ended) < wanted:
            assert ours.poll(60)
            for number, updates in ours.recv().updates.items():
                if isinstance(updates, ApiError):
                    ended[number] = updates
                    continue
                texts[number] += updates[0].text
                if updates[0].finish_reason:
                    ended[number] = texts[number]
    thread.join()
    return ended


def job(number, source, max_tokens=20, settings=GREEDY):
    return Job(number, source, [Request((0, number + 1), max_tokens, settings)], streamed=True)


def alone(job):
    return card.load(job.source.folder).engine.run(job.requests)[0].text.take(final=True)


def test_a_request_that_makes_a_pass_raise_fails_alone(sources, monkeypatch):
    jobs, advance = [job(number, sources[0]) for number in range(4)], single.advance
    expected = {each.number: alone(each) for each in jobs}

    def poisoned(batch):
        if any(each.tokens[1] == 2 and len(each.tokens) > 6 for each in batch.sequences):
            raise MemoryError
        return advance(batch)

    monkeypatch.setattr(single, "advance", poisoned)
    ended = outcomes(jobs, 4)
    assert (ended.pop(1).status, ended) == (500, {number: expected[number] for number in (0, 2, 3)})


def test_a_cancelled_job_never_runs(sources):
    assert list(outcomes([job(0, sources[0], 1000), job(1, sources[0]), Cancel(0)], 1, batch_size=1)) == [1]


def test_models_take_turns_when_only_one_fits(sources):
    jobs = [job(number, sources[number % 3]) for number in range(7)]
    assert outcomes(jobs, 7, memory_gb=0.003) == {each.number: alone(each) for each in jobs}


def test_idle_models_make_room_and_busy_ones_do_not(sources):
    models = Residency(setup(memory_gb=0.02))
    first, second = (eventually(lambda source=source: models.engine(source, ())) for source in sources[:2])
    requests = [Request((0,) * 1000, 24, DecodeSettings(mode=mode)) for mode in ("single", "exact", "threshold")]
    for request in requests:
        first.run([request] * 40)
    assert 0.004e9 < sum(lane._store.nbytes for lane in first._lanes.values()) < 0.01e9
    with pytest.raises(NoRoom):
        models.engine(sources[2], busy=sources[:2])
    assert models.engine(sources[2], busy=sources[:1]) is not second
    assert models.sources == [sources[0], sources[2]]
    with pytest.raises(UserError, match=r"serve\.memory_gb"):
        Residency(setup(memory_gb=0.0001)).engine(sources[0], ())


def test_files_that_changed_are_not_served_under_the_old_fingerprint(sources):
    (sources[1].folder / "model.safetensors").replace(sources[0].folder / "model.safetensors")
    assert "changed" in outcomes([job(0, sources[0])], 1)[0].message
