"""The decoding graphs as native code for this CPU: where builds are cached, and how they are called.

Weights are arguments, so one build serves every model of a shape.
"""

import hashlib
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import torch
from torch import Tensor, nn

from card import devices
from card.errors import UserError
from card.models.config import Architecture, HeadShape

Graph = Callable[..., Sequence[Tensor]]
_PACKAGE = Path(__file__).parents[1]


@dataclass(frozen=True)
class Build:
    """One graph, for the shapes that it depends on, and the type of the model's `embedding` or matrices if it does."""

    graph: str
    shape: Architecture | HeadShape | int
    embedding: torch.dtype = torch.float32
    int8: bool = False

    @property
    def path(self) -> Path:
        digest = hashlib.sha256(f"{self}{_toolchain()}".encode()).hexdigest()
        return _cache_folder() / f"{self.graph}-{digest[:24]}.pt2"

    def load(self) -> Callable[[nn.Module], Graph]:
        """Gives, for a module of this shape, the function that stands in for it."""
        # What the loader unpacks itself stays until it is collected, and so for good if the process is killed.
        with tempfile.TemporaryDirectory() as unpacked:
            shutil.unpack_archive(self.path, unpacked, "zip")
            run = torch._C._aoti.AOTIModelPackageLoader(unpacked, "model", True, 1, -1).boxed_run

        def bind(module: nn.Module) -> Graph:
            weights = list(weights_of(module).values())
            return lambda *inputs: run([*weights, *inputs])

        return bind


def weights_of(module: nn.Module) -> dict[str, Tensor]:
    return {name: tensor.detach() for name, tensor in (*module.named_parameters(), *module.named_buffers())}


def ensure_built(builds: Iterable[Build]) -> None:
    """Compile what the cache lacks, in a process for each core: the compiler is not thread-safe."""
    if missing := [build for build in builds if not build.path.exists()]:
        cores = min(len(missing), torch.get_num_threads())
        with devices.working(torch.device("cpu")), ThreadPoolExecutor(cores) as pool:
            list(pool.map(_build, (missing[first::cores] for first in range(cores))))


def _build(builds: list[Build]) -> None:
    command = [sys.executable, "-m", "card.decoding.native_compiler"]
    done = subprocess.run(command, input=pickle.dumps(builds), capture_output=True, cwd=_PACKAGE.parent, check=False)
    if done.returncode:
        cause = done.stderr.decode(errors="replace")[-1500:]
        raise UserError(f"{cause}\nThe decoder could not be compiled. Set decode.compile=false to run without.")


@cache
def _toolchain() -> str:
    sources = [*_PACKAGE.glob("models/*.py"), *(_PACKAGE / "decoding" / f"{name}.py" for name in _COMPILED_SOURCES)]
    code = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(sources))).hexdigest()
    features = sorted(name for name, present in torch.cpu.get_capabilities().items() if present is True)
    return f"{torch.__version__} {features} {code}"


_COMPILED_SOURCES = ("graphs", "stages", "sampling", "native_compiler")


def _cache_folder() -> Path:
    if chosen := os.environ.get("CARD_CACHE"):
        return Path(chosen).absolute()
    folder = Path(tempfile.gettempdir(), f"cardlab-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    # Code is loaded from here, and anyone may make a folder of this name first.
    if (status := folder.lstat()).st_uid != os.getuid() or status.st_mode & 0o022:
        raise UserError(f"Others can write to the kernel cache {folder}. Set CARD_CACHE to a folder of your own.")
    return folder
