"""Where prepared corpora lie, and which version of each is current."""

from pathlib import Path

from card.records import read_record, write_record
from flows.workspace import Workspace, is_name

_CURRENT = "current.json"


def find_corpus(workspace: Workspace, label: str) -> Path | None:
    """The folder of `name/version`, or of the version of `name` that was prepared last."""
    name, _, version = label.partition("/")
    pointer = workspace.corpora / name / _CURRENT
    if not (is_name(name) and pointer.exists()) or (version and not is_name(version)):
        return None
    folder = workspace.corpora / name / (version or read_record(pointer)["version"])
    return folder if folder.is_dir() else None


def corpus_names(workspace: Workspace) -> list[str]:
    return sorted(path.parent.name for path in workspace.corpora.glob(f"*/{_CURRENT}"))


def is_ours(folder: Path) -> bool:
    """Whether `folder` is the one that holds a corpus's versions."""
    return (folder / _CURRENT).is_file() and (folder / ".gitignore").is_file()


def make_current(folder: Path) -> None:
    # Git takes the .dvc files; DVC takes the folders.
    write_record(folder.parent / _CURRENT, {"version": folder.name})
    (folder.parent / ".gitignore").write_text("/*/\n")
