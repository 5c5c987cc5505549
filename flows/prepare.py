"""`card prepare`: from text to a versioned corpus."""

import hashlib
import re
import tempfile
from pathlib import Path

from card.data.corpus import Corpus
from card.data.documents import Documents
from card.data.splits import SplitPlan
from card.errors import UserError
from card.records import FORMAT
from card.settings import DataSettings
from flows import default_text, versioning
from flows.config import Config
from flows.console import say
from flows.workspace import Workspace, corpora
from flows.workspace.locks import locked

_NAMED_SKIPS = 10
# DVC allows one writer in a project, so preparations queue for their last step.
_PATIENCE_SECONDS = 3600


def prepare(workspace: Workspace, text: str | None, config: Config, context: int = 0) -> Corpus:
    """The corpus that TEXT means, prepared if need be. With `context`, it must fill one such window."""
    if text is None:
        default_text.check_place(workspace)
        with locked(workspace.corpora, _PATIENCE_SECONDS):
            default_text.build(workspace)
        return _from_files(workspace, workspace.default_text, "default", config, context)
    if corpus := prepared(workspace, text):
        for name, value in config.given_in("data").items():
            if (stored := getattr(corpus.settings, name)) != value:
                raise UserError(f"The corpus {text} has data.{name}={stored}. To change that, give its text instead.")
        corpus.require_window(context)
        return corpus
    source = Path(text).resolve()
    name = re.sub(r"[^\w-]+", "-", source.name if source.is_dir() else source.stem).strip("-")[:50] or "text"
    return _from_files(workspace, Path(text), name, config, context)


def prepared(workspace: Workspace, text: str) -> Corpus | None:
    """The prepared corpus that TEXT names, or None if it names files."""
    path = Path(text)
    if text and path.exists():
        return Corpus(path.resolve()) if path.is_dir() and corpora.is_ours(path.resolve().parent) else None
    if folder := corpora.find_corpus(workspace, text):
        return Corpus(folder)
    names = corpora.corpus_names(workspace)
    advice = f" or a prepared corpus ({', '.join(names)})" if names else ""
    raise UserError(f"{text or 'An empty path'} does not exist. Give a text file or a folder of them{advice}.")


def documents_of(workspace: Workspace, source: Path, settings: DataSettings) -> Documents:
    outputs = {workspace.runs, workspace.studies, workspace.comparisons, workspace.models, workspace.registry}

    def is_output(path: Path) -> bool:
        if path.suffix == ".dvc" or (real := path.resolve()) in outputs:
            return True
        return path.is_dir() and (
            corpora.is_ours(path) or (real == workspace.default_text and default_text.is_default_text(path))
        )

    return Documents(source, settings.encoding, is_output, settings.field)


def report_skipped(documents: Documents) -> None:
    if causes := list(documents.skipped.values()):
        say(f"Skipped {len(causes)} file(s):", *causes[:_NAMED_SKIPS], *(["…"] * (len(causes) > _NAMED_SKIPS)))


def _from_files(workspace: Workspace, source: Path, name: str, config: Config, context: int) -> Corpus:
    settings = config.settings.data
    documents = documents_of(workspace, source, settings)
    plan = SplitPlan.survey(documents)
    report_skipped(documents)
    identity = f"{FORMAT} {plan.content_hash} {settings.tokenizer} {settings.vocab_size}"
    folder = workspace.corpora / name / hashlib.sha256(identity.encode()).hexdigest()[:12]
    if not corpora.is_ours(folder.parent) and any(folder.parent.glob("*")):
        raise UserError(f"{folder.parent} exists and is not a corpus of cardlab's. Choose another --workspace.")
    # Built outside its place, so that a refusal leaves the workspace as it was.
    with tempfile.TemporaryDirectory(prefix=".card-", dir=workspace.nearest_folder) as scratch:
        if not folder.exists():
            say(f"Tokenizing {plan.documents:,} document(s)")
        corpus = Corpus(folder) if folder.exists() else Corpus.write(Path(scratch, name), documents, plan, settings)
        corpus.require_window(context)
        with locked(workspace.corpora, _PATIENCE_SECONDS):
            corpora.make_current(folder)
            if not folder.exists():
                corpus.folder.rename(folder)
            if not versioning.pointer_of(folder).exists():
                versioning.track(workspace, folder)
    return Corpus(folder)
