"""The default text: the source of NetworkX, which the install puts on disk in one pinned version."""

import shutil
from importlib.metadata import distribution
from pathlib import Path

from card.errors import UserError
from card.records import staged
from flows import versioning
from flows.workspace import Workspace


def sources() -> dict[str, Path]:
    """Installed files by their name in `data/`. The suffix keeps tools from taking them for our code."""
    package = distribution("networkx")
    files = [file for file in package.files or [] if file.size]
    sources = {f"{file}.txt": Path(file.locate()) for file in files if file.suffix == ".py"}
    return sources | {file.name: Path(file.locate()) for file in files if file.name == "LICENSE.txt"}


def is_default_text(folder: Path) -> bool:
    if not (folder / "networkx").is_dir():
        return False
    wanted = sources()
    found = {path.relative_to(folder).as_posix(): path for path in folder.rglob("[!.]*") if path.is_file()}
    return found.keys() == wanted.keys() and all(
        found[name].read_bytes() == wanted[name].read_bytes() for name in found
    )


def check_place(workspace: Workspace) -> None:
    folder = workspace.default_text
    if folder.exists() and not is_default_text(folder):
        raise UserError(
            f"{folder} is not cardlab's default text, and is left alone. "
            "To use it, give it as TEXT; for the default text, choose another --workspace."
        )


def build(workspace: Workspace) -> None:
    """Write `data/` if it is missing, and hold it to `data.dvc` if there is one."""
    folder, pointer = workspace.default_text, versioning.pointer_of(workspace.default_text)
    if folder.exists() and pointer.exists():
        return
    if not folder.exists():
        with staged(folder) as draft:
            for name, source in sources().items():
                (draft / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(source, draft / name)
    pinned, pin = versioning.recorded_hash(folder), pointer.read_bytes() if pointer.exists() else b""
    versioning.track(workspace, folder)
    rebuilt = versioning.recorded_hash(folder)
    if pinned:
        pointer.write_bytes(pin)
    if pinned and rebuilt != pinned:
        shutil.rmtree(folder)
        raise UserError(
            f"{pointer} pins {pinned}, but the default text is {rebuilt}. If the file is for data of your own, "
            "choose another --workspace; otherwise reinstall cardlab."
        )
