"""`card prepare`: from text to a versioned corpus."""

import os
import shutil
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from card.data.corpus import RECORD, Corpus, identifying
from card.data.pools import Pool
from card.data.reading.files import Listing
from card.data.shards import write_corpus
from card.data.survey import Survey
from card.errors import UserError
from card.settings import DataSettings
from flows import cluster, default_text, sources, stored_corpora
from flows.config import Config
from flows.console import say
from flows.ray_pool import RayPool
from flows.workspace import Workspace, corpora
from flows.workspace.locks import is_locked, locked
from flows.workspace.provenance import reading_code_hash
from flows.workspace.stamps import Stamp

_SCRATCH, _ABANDONED_SECONDS = ".card-prepare-", 5


def prepare(workspace: Workspace, texts: Sequence[str], config: Config, context: int = 0) -> Corpus:
    """The corpus that TEXT means, prepared if need be. With `context`, it must fill one such window."""
    if not texts:
        default_text.check_place(workspace)
        with stored_corpora.sole_writer(workspace):
            default_text.build(workspace)
        return _from_files(workspace, [str(workspace.default_text)], "default", config.settings.data, context)
    if not (corpus := stored_corpora.prepared(workspace, texts)):
        return _from_files(workspace, texts, sources.corpus_name(texts), config.settings.data, context)
    for name, stored in identifying(corpus.settings).items():
        if config.given.get(f"data.{name}", stored) != stored:
            raise UserError(f"The corpus {texts[0]} has data.{name}={stored}. To change that, give its text instead.")
    corpus.require_window(context)
    return corpus


def _from_files(workspace: Workspace, texts: Sequence[str], name: str, settings: DataSettings, context: int) -> Corpus:
    home = workspace.corpora / name
    if not corpora.is_ours(home) and any(home.glob("*")):
        raise UserError(f"{home} exists and is not a corpus of cardlab's. Choose another --workspace.")
    # A cluster's tasks start in other folders.
    paths = texts if cluster.is_embedded() else [os.path.abspath(os.path.expanduser(text)) for text in texts]
    listing = sources.listing_of(workspace, paths)
    tokenizer_files = sorted(Path(settings.tokenizer).glob("*.json"))
    stamp = Stamp(home, (os.getcwd(), paths, settings, reading_code_hash()), [*listing.files, *tokenizer_files])
    if (known := stamp.recall()) and (folder := home / known["version"]).exists():
        sources.tell(known["remarks"])
        stored_corpora.opened(folder).require_window(context)
    else:
        folder, remarks = _built(workspace, home, texts, listing, settings, context)
        stamp.remember({"version": folder.name, "remarks": remarks})
    with stored_corpora.sole_writer(workspace):
        corpora.make_current(folder)
    return Corpus(folder)


def _built(
    workspace: Workspace, home: Path, texts: Sequence[str], listing: Listing, settings: DataSettings, context: int
) -> tuple[Path, list[str]]:
    """The version's folder, and what was said about the files."""
    pool = Pool() if cluster.is_embedded() else RayPool()
    # Built outside its place, so that a refusal leaves the workspace as it was.
    with _scratch(workspace) as scratch:
        # Only files on the workspace's file system are sure to be on every node.
        shared = all(path.exists() and path.stat().st_dev == scratch.stat().st_dev for path in listing.files)
        survey = Survey(listing, settings, scratch, pool if shared else Pool())
        sources.tell(remarks := sources.remarks(survey.findings, settings, survey.dropped))
        if not (corpus := _same_text(home, survey, settings)):
            say(f"Tokenizing {survey.documents:,} document(s), {survey.bytes.sum() / 1e6:,.1f} MB")
            corpus = write_corpus(scratch / "corpus", survey, settings, pool)
        corpus.require_window(context)
        folder = corpus.folder if corpus.folder.parent == home else home / corpora.version_of(corpus.folder)
        with stored_corpora.sole_writer(workspace):
            if not corpora.is_ours(home):
                corpora.make_current(folder)
            if not folder.exists():
                corpus.folder.rename(folder)
            corpora.keep_sources(folder, sources.account(texts, survey.findings, settings))
    return stored_corpora.opened(folder).folder, remarks


def _same_text(home: Path, survey: Survey, settings: DataSettings) -> Corpus | None:
    """A tokenizer's name may since have come to mean another tokenizer."""
    if settings.tokenizer in ("bpe", "bytes"):
        for record in sorted(home.glob(f"[!.]*/{RECORD}")):
            with suppress(UserError, KeyError):
                corpus = Corpus(record.parent)
                if (corpus.content_hash, identifying(corpus.settings)) == (survey.content_hash, identifying(settings)):
                    return corpus
    return None


@contextmanager
def _scratch(workspace: Workspace) -> Iterator[Path]:
    """It holds a copy of the text, so any that a killed command left is removed."""
    for left in workspace.nearest_folder.glob(f"{_SCRATCH}*"):
        with suppress(OSError):
            if not is_locked(left) and time.time() - left.stat().st_mtime > _ABANDONED_SECONDS:
                shutil.rmtree(left)
    with tempfile.TemporaryDirectory(prefix=_SCRATCH, dir=workspace.nearest_folder) as folder, locked(Path(folder)):
        yield Path(folder)
