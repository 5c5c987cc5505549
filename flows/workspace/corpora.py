"""Where prepared corpora lie, which version of each is current, and what each was made from."""

from pathlib import Path
from typing import Any

from card.records import read_record, write_record
from flows.workspace import Workspace, content_hash, is_name
from flows.workspace.stamps import Stamp

_CURRENT = "current.json"


def find_corpus(workspace: Workspace, label: str) -> Path | None:
    """The folder of `name/version`, or of the version of `name` that was prepared last. DVC may have yet to fill it."""
    name, _, version = label.partition("/")
    pointer = workspace.corpora / name / _CURRENT
    if not (is_name(name) and pointer.exists()) or (version and not is_name(version)):
        return None
    folder = workspace.corpora / name / (version or read_record(pointer)["version"])
    return folder if is_version(folder) else None


def corpus_names(workspace: Workspace) -> list[str]:
    return sorted(path.parent.name for path in workspace.corpora.glob(f"*/{_CURRENT}"))


def versions(workspace: Workspace, name: str) -> list[Path]:
    folder = workspace.corpora / name
    return sorted({*folder.glob("[!.]*/"), *(pointer.with_suffix("") for pointer in folder.glob("*.dvc"))})


def is_ours(folder: Path) -> bool:
    """Whether `folder` is the one that holds a corpus's versions."""
    return (folder / _CURRENT).is_file() and (folder / ".gitignore").is_file()


def is_version(folder: Path) -> bool:
    return is_ours(folder.parent) and (folder.is_dir() or (folder.parent / f"{folder.name}.dvc").exists())


def make_current(folder: Path) -> None:
    # Git takes the .dvc files; DVC takes the folders.
    write_record(folder.parent / _CURRENT, {"version": folder.name})
    (folder.parent / ".gitignore").write_text("/*/\n")
    if not (ignored := folder.parents[1] / ".gitignore").exists():
        ignored.write_text("/.lock\n")


def version_of(folder: Path) -> str:
    """The hash of a corpus's files, which names its folder."""
    return content_hash(_files(folder))[:12]


def is_intact(folder: Path) -> bool:
    stamp = Stamp(folder.parent, folder.name, _files(folder))
    if intact := bool(stamp.recall()) or version_of(folder) == folder.name:
        stamp.remember(True)
    return intact


def _files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("[!.]*") if path.is_file())


def sources_of(folder: Path) -> dict[str, Any] | None:
    return read_record(path) if (path := _sources_path(folder)).exists() else None


def keep_sources(folder: Path, sources: dict[str, Any]) -> None:
    """The files from which a version was first made."""
    if not (path := _sources_path(folder)).exists():
        write_record(path, sources)


def _sources_path(folder: Path) -> Path:
    return folder.with_name(f"{folder.name}.sources.json")
