"""DVC, through its command line. It talks to no one but the user's own remote."""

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
    """Put `path` in DVC's cache and write its .dvc file."""
    if complaint := _dvc(workspace, "add", path):
        raise UserError(f"DVC could not track {path}: {complaint}")


def restore(workspace: Workspace, path: Path) -> None:
    """Bring back `path` alone, from DVC's cache or else from its remote."""
    if _dvc(workspace, "checkout", pointer_of(path)) and (complaint := _dvc(workspace, "pull", pointer_of(path))):
        raise UserError(
            f"{path} is missing, and DVC could not bring it back: {complaint} "
            "Have it pushed with `dvc push`, or prepare its text again."
        )


def _dvc(workspace: Workspace, action: str, path: Path) -> str | None:
    """What DVC said, if it failed. A DVC project that is already there keeps its settings."""
    project = workspace.root / ".dvc"
    if not project.exists():
        # All that `dvc init --no-scm` leaves, but with the update check off before DVC first runs.
        project.mkdir()
        (project / "config").write_text(_CONFIG)
        (project / ".gitignore").write_text("/config.local\n/tmp\n/cache\n")
    # DVC_TEST is the one switch that stops the update check in a project whose settings are not ours.
    environment = os.environ | {"DVC_NO_ANALYTICS": "1", "DVC_TEST": "1"}
    command = [sys.executable, "-P", "-m", "dvc", action, "--", workspace.stored_path(path)]
    done = subprocess.run(command, cwd=workspace.root, env=environment, capture_output=True, text=True, check=False)
    return (" ".join(done.stderr.split())[:600] or f"status {done.returncode}") if done.returncode else None
