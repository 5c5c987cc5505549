"""Opening a prepared corpus: brought back by DVC if it is missing, and refused if it has been changed."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from card.data.corpus import Corpus
from card.data.reading.files import matches
from card.errors import UserError
from flows import versioning
from flows.console import say
from flows.workspace import Workspace, corpora
from flows.workspace.locks import locked

_PATIENCE_SECONDS = 3600


def sole_writer(workspace: Workspace) -> AbstractContextManager[None]:
    """DVC allows one writer in a project, so commands queue for it."""
    return locked(workspace.corpora, _PATIENCE_SECONDS)


def prepared(workspace: Workspace, texts: Sequence[str]) -> Corpus | None:
    """The prepared corpus that TEXT names, or None if it names files."""
    if not (folders := [folder for text in texts if (folder := _named(workspace, text))]):
        return None
    if len(texts) > 1:
        raise UserError(f"{folders[0]} is a prepared corpus, which cannot be joined to other text. Give its files.")
    return opened(folders[0])


def _named(workspace: Workspace, text: str) -> Path | None:
    if text and corpora.is_version(folder := Path(text).resolve()):
        return folder
    if text and matches(text):
        return None
    if found := corpora.find_corpus(workspace, text):
        return found
    names = corpora.corpus_names(workspace)
    advice = f", or a prepared corpus ({', '.join(names)})" if names else ""
    raise UserError(f"{text or 'An empty path'} does not exist. Give files, folders or a glob{advice}.")


def opened(folder: Path) -> Corpus:
    workspace, pointer = Workspace(folder.parents[2]), versioning.pointer_of(folder)
    if not folder.exists():
        say(f"Restoring {workspace.stored_path(folder)} with DVC.")
        with sole_writer(workspace):
            versioning.restore(workspace, folder)
    if not corpora.is_intact(folder):
        raise UserError(
            f"The files in {folder} have changed since they were prepared, so they are not that version. "
            f"Delete that folder, and repeat the command: DVC then brings the version back."
        )
    if not pointer.exists():
        # Without one, `dvc push` would pass the version over, and `dvc gc` remove it.
        with sole_writer(workspace):
            versioning.track(workspace, folder)
    return Corpus(folder)
