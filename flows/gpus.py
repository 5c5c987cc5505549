"""Which of the machine's GPUs a command takes, so that commands spread over them."""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

from card.file_locks import machine_lock, try_lock


def count() -> int:
    """PyTorch takes seconds to import, so it is asked only where NVIDIA's driver is installed."""
    if not shutil.which("nvidia-smi"):
        return 0
    import torch

    return torch.cuda.device_count()


@contextmanager
def claimed(identities: dict[str, str], wanted: int | None) -> Iterator[list[str]]:
    """`wanted` of the GPUs, or by default all that no other command has; those of others only if too few are free."""
    with ExitStack() as stack:
        taken: list[str] = []
        for entry, identity in identities.items():
            if len(taken) != wanted and try_lock(stack.enter_context(machine_lock(f"{identity}-claim")), fcntl.LOCK_EX):
                taken.append(entry)
        shared = [entry for entry in reversed(identities) if entry not in taken]
        yield taken + shared[: max(0, (wanted or 1) - len(taken))]


@contextmanager
def visible_to_ray(wanted: int | None) -> Iterator[None]:
    """Narrow CUDA_VISIBLE_DEVICES, which Ray reads as it starts, to this command's GPUs."""
    identities = _visible() if count() else {}
    if not identities:
        yield
        return
    with claimed(identities, wanted) as entries, patch.dict(os.environ, CUDA_VISIBLE_DEVICES=",".join(entries)):
        yield


def _visible() -> dict[str, str]:
    """Each visible GPU's identity, by its entry in CUDA_VISIBLE_DEVICES."""
    import torch

    from card.devices import identity

    places, listed = range(count()), os.environ.get("CUDA_VISIBLE_DEVICES")
    entries = [entry.strip() for entry in listed.split(",")] if listed else [*map(str, places)]
    return {entries[place]: identity(torch.device("cuda", place)) for place in places}
