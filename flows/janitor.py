"""A process that outlives its command, even one that is killed, and removes what a private Ray leaves behind.

Without it Ray's agents stay for a minute, an actor that hangs while exiting stays for good, and so do the logs.
"""

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

_MARK = "CARD_RAY_SCRATCH"


def marking(folder: str) -> dict[str, str]:
    """The environment of the processes to end. Without SPT_NOENV, setting a title would overwrite the mark."""
    return {_MARK: folder, "SPT_NOENV": "1"}


@contextmanager
def scratch_folder() -> Iterator[str]:
    # Socket paths are limited in length, so TMPDIR may be too deep for Ray.
    folder = tempfile.mkdtemp(prefix="card-ray-", dir="/tmp")
    with subprocess.Popen([sys.executable, "-P", __file__, folder], stdin=subprocess.PIPE, start_new_session=True):
        yield folder


def _tidy(folder: str) -> None:
    marked = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get(_MARK) == folder:
                process.kill()
                marked.append(process)
    psutil.wait_procs(marked, timeout=1)
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    # The pipe closes when the command is done with Ray, or dies.
    sys.stdin.read()
    _tidy(sys.argv[1])
