"""Turns on a device, among all of cardlab's processes on a machine: work shares it, and a timing has it alone.

Work holds the `floor`, shared. A timing first closes the `gate`, which work notices between steps.
"""

import fcntl
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from card.errors import UserError
from card.file_locks import machine_lock, try_lock

_FIRST_WAIT_SECONDS, _LONGEST_WAIT_SECONDS, _POLL_SECONDS = 2, 600, 0.005
_thread = threading.local()


def identity(device: torch.device) -> str:
    """The same in every process, whatever its CUDA_VISIBLE_DEVICES."""
    return f"gpu-{torch.cuda.get_device_properties(device).uuid}" if device.type == "cuda" else "cpu"


@contextmanager
def working(device: torch.device, before_waiting: Callable[[], None] = lambda: None) -> Iterator[Callable[[], float]]:
    """Yields a function to call between steps. It waits out any timing, and returns the seconds that took."""
    if getattr(_thread, "has_turn", False):
        yield lambda: 0.0
        return
    with _turn(device) as (gate, floor):

        def enter() -> None:
            if not try_lock(gate, fcntl.LOCK_SH):
                before_waiting()
                fcntl.flock(gate, fcntl.LOCK_SH)
            fcntl.flock(floor, fcntl.LOCK_SH)
            fcntl.flock(gate, fcntl.LOCK_UN)

        def give_way() -> float:
            if try_lock(gate, fcntl.LOCK_SH):
                fcntl.flock(gate, fcntl.LOCK_UN)
                return 0.0
            _drain(device)
            paused = time.perf_counter()
            fcntl.flock(floor, fcntl.LOCK_UN)
            enter()
            return time.perf_counter() - paused

        enter()
        yield give_way


@contextmanager
def alone(device: torch.device) -> Iterator[None]:
    with _turn(device) as (gate, floor):
        wait = _FIRST_WAIT_SECONDS
        while not _clears(gate, floor, wait):
            # One worker of a group may hold the floor while it waits for another at the gate.
            fcntl.flock(gate, fcntl.LOCK_UN)
            time.sleep(10 * _POLL_SECONDS)
            if (wait := 2 * wait) > _LONGEST_WAIT_SECONDS:
                raise UserError("Another cardlab process holds the device and never pauses. Resume it, or end it.")
        yield


def _clears(gate: int, floor: int, seconds: float) -> bool:
    fcntl.flock(gate, fcntl.LOCK_EX)
    deadline = time.monotonic() + seconds
    while not try_lock(floor, fcntl.LOCK_EX):
        if time.monotonic() > deadline:
            return False
        time.sleep(_POLL_SECONDS)
    return True


@contextmanager
def _turn(device: torch.device) -> Iterator[tuple[int, int]]:
    name = identity(device)
    with machine_lock(f"{name}-gate") as gate, machine_lock(f"{name}-floor") as floor:
        _thread.has_turn = True
        try:
            yield gate, floor
            _drain(device)
        finally:
            _thread.has_turn = False


def _drain(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)
