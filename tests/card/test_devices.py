import contextlib
import threading
import time

import pytest
import torch

from card import devices
from flows.gpus import claimed

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def own_locks(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))


def steps_during_timings(meet):
    """Two workers count steps, and `meet` in each. Returns how many they took during each of three timings."""
    steps, done = [], threading.Event()

    def work():
        with devices.working(CPU) as give_way:
            while not done.is_set():
                give_way()
                meet()
                steps.append(time.sleep(0.001))

    workers, during = [threading.Thread(target=work) for _ in range(2)], []
    for worker in workers:
        worker.start()
    for _ in range(3):
        known = len(steps)
        while len(steps) < known + 4:
            time.sleep(0.001)
        with devices.alone(CPU):
            before = len(steps)
            time.sleep(0.03)
            during.append(len(steps) - before)
    done.set()
    return during


def test_work_pauses_for_a_timing_and_goes_on_after_it():
    assert steps_during_timings(lambda: None) == [0, 0, 0]


def test_workers_that_wait_for_each_other_do_not_lock_a_timing_out(monkeypatch):
    monkeypatch.setattr(devices, "_FIRST_WAIT_SECONDS", 0.02)
    barrier = threading.Barrier(2)

    def meet():
        with contextlib.suppress(threading.BrokenBarrierError):
            barrier.wait(5)

    assert steps_during_timings(meet) == [0, 0, 0]
    barrier.abort()


def test_commands_spread_over_the_gpus_and_share_only_when_they_must():
    gpus = {"4": "a", "5": "b", "7": "c"}
    with claimed(gpus, 1) as first, claimed(gpus, None) as second, claimed(gpus, None) as third:
        assert (first, second, third) == (["4"], ["5", "7"], ["7"])
    with claimed({"0": "c"}, None), claimed(gpus, 3) as all_three, claimed(gpus, 1) as shared:
        assert (all_three, shared) == (["4", "5", "7"], ["7"])
