"""DVC, through its command line, with nothing sent anywhere."""

import os
import subprocess
import sys
from pathlib import Path

import yaml

from card.errors import UserError
from flows.workspace import Workspace

_CONFIG = "[core]\n    no_scm = true\n    analytics = false\n    check_update = false\n"


def pointer_of(path: Path) -> Path:
    return path.with_name(f"{path.name}.dvc")


def recorded_hash(path: Path) -> str | None:
    """The hash that `path` had when it was last tracked."""
    pointer = pointer_of(path)
    return yaml.safe_load(pointer.read_bytes())["outs"][0]["md5"] if pointer.exists() else None


def track(workspace: Workspace, path: Path) -> None:
    """Put `path` in DVC's cache and write its .dvc file. A DVC project that is already there keeps its settings."""
    project = workspace.root / ".dvc"
    if not project.exists():
        # All that `dvc init --no-scm` leaves, but with the update check off before DVC first runs.
        project.mkdir()
        (project / "config").write_text(_CONFIG)
        (project / ".gitignore").write_text("/config.local\n/tmp\n/cache\n")
    # DVC_TEST is the one switch that stops the update check in a project whose settings are not ours.
    environment = os.environ | {"DVC_NO_ANALYTICS": "1", "DVC_TEST": "1"}
    command = [sys.executable, "-P", "-m", "dvc", "add", "--", workspace.stored_path(path)]
    done = subprocess.run(command, cwd=workspace.root, env=environment, capture_output=True, text=True, check=False)
    if done.returncode:
        raise UserError(f"DVC could not track {path}: {' '.join(done.stderr.split())}")
